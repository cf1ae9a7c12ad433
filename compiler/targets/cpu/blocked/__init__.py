"""The blocked layout (NCHWc). A graph goes in; one that calls ONNX Runtime's blocked kernels comes out."""
