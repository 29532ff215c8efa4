"""Runs cases on devices, and builds their results."""
