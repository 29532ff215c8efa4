"""`nanproof check`: compares a user's shader with a reference."""
