"""Generates shader text from expression trees, and a job's buffers and textures from tensors."""
