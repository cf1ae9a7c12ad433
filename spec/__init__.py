"""From text to a checked, typed graph. Nothing here imports numpy, onnx or onnxruntime."""
