"""Shrinks the inputs of a failing case."""
