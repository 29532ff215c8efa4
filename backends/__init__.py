"""Shader generation and the drivers that run shaders. Independent of ops and verdicts."""
