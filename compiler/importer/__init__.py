"""A decompiler: an ONNX file in, the text of a spec and its weights out. `decompile` lists the passes."""
