"""Resolves names and types, and computes reachability and a function's interface."""
