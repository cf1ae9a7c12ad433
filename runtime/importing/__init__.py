"""An ONNX file in; a checked net and its weights out, once they have given the file's own results."""
