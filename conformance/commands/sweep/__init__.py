"""Runs a unary kernel on every float."""
