"""Sessions, weights, data and training on ONNX Runtime."""
