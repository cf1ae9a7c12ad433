"""ONNX Runtime sessions, devices, threads and ranks. Graphs and arrays go in; arrays come out."""
