"""The implementation of each command. Argument parsing is in `nanproof.cli`."""
