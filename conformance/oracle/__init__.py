"""Compares an output array with an op invocation's reference output, independently of shaders and drivers."""
