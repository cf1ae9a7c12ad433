"""Reads ONNX files without loading their tensors. The onnx package would hold each file in memory twice."""
