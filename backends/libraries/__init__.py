"""Third-party libraries as backends: TensorFlow.js, ONNX Runtime, PyTorch, and user-defined adapters."""
