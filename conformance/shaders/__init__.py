"""Builds cases from a user's WGSL or GLSL."""
