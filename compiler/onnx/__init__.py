"""The ONNX format. A lowered graph and its weights go in; a file comes out."""
