"""Wraps a user's function or entry point as a job."""
