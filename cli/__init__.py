"""The `nanproof` command."""
