"""The cpu target. A graph goes in; one that ONNX Runtime runs faster on a CPU comes out. See `target.py`."""
