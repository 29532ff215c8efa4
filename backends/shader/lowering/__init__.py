"""Lowers the typed AST to the expression IR."""
