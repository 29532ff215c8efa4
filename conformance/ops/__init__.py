"""The `Op` type, the table of ops, and their shader snippets."""
