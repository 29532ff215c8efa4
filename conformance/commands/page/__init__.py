"""`nanproof page` and `nanproof judge`: test a remote device through a web page."""
