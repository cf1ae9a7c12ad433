"""Trains with a compiled step on stock ONNX Runtime. It needs neither netc nor PyTorch.

netc compile examples/curve.net --step --optimizer adam -o step.onnx
python examples/step_loop.py step.onnx
"""

import sys

import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1])
random = np.random.default_rng(0)
outputs = [output.name for output in session.get_outputs()]

# Each input with a `next.` output is state. The optimizer's starts at zero, and the weights at random;
# `netc init` writes the spec's own initial weights, for a loop that may import safetensors.
state = {
    value.name: np.zeros(value.shape, np.float32)
    if value.name.startswith("opt.")
    else random.normal(0, 0.5, value.shape).astype(np.float32)
    for value in session.get_inputs()
    if f"next.{value.name}" in outputs
}

for step in range(1, 2001):
    x = random.uniform(-3, 3, (64, 1)).astype(np.float32)
    feed = {"x": x, "y": np.sin(x), "step": np.array(step, np.int64), "lr": np.array(0.01, np.float32)}
    results = dict(zip(outputs, session.run(outputs, feed | state), strict=True))
    state = {name: results[f"next.{name}"] for name in state}
    if step == 1 or step % 500 == 0:
        print(f"step {step}: loss {results['loss']:.5f}")
