"""Rewrites and instruments shader text, and maps locations back to the user's file."""
