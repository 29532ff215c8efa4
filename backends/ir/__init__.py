"""The expression IR that kernels are written in, and its numpy interpreter."""
