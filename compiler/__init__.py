"""From graph to graph (gradients, optimizers, rewrites, lowerings), and on to ONNX."""
