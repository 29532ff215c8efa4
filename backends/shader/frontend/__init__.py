"""Tokenizes, preprocesses and parses shader text."""
