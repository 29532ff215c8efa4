"""Baselines, the differences between runs, and the verdict."""
