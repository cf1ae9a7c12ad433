"""Lowerings that make ONNX Runtime faster on a CPU."""
