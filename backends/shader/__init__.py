"""The compiler stages for users' WGSL and GLSL."""
