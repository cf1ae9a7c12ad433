"""The operations that graphs are made of. Each keeps its type, gradient and ONNX form together."""
