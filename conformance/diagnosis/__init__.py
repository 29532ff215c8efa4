"""Diagnoses why a built-in or user kernel differs from numpy, and whether the language specification allows it."""
