"""Small ONNX models, written in ONNX's own text form, and what a plain session makes of them."""

import re

import numpy as np
import onnx

from netc.runtime.backend.session import onnxruntime

_STORED = re.compile(r"(\w+):\[([\d, ]*)\]")


def write_onnx(path, text, opset=17, names=None):
    """`w:[4, 3]` in the text stands for a random initializer. `names` gives tensors other names."""
    random, shapes = np.random.default_rng(0), dict(_STORED.findall(text))
    header = f'<ir_version: 8, opset_import: ["" : {opset}]>\n'
    model = onnx.parser.parse_model(header + _STORED.sub(r"\1", text))
    for name, sizes in shapes.items():
        values = random.normal(0, 0.5, [int(size) for size in sizes.split(",") if size])
        values = abs(values) + 0.5 if name.startswith("var") else values
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(values, "float32"), name))
    graph, names = model.graph, names or {}
    for item in (*graph.initializer, *graph.input, *graph.output):
        item.name = names.get(item.name, item.name)
    for tensors in [side for node in graph.node for side in (node.input, node.output)]:
        tensors[:] = [names.get(name, name) for name in tensors]
    onnx.save(model, path)
    return path


def run_plainly(path, *arrays):
    session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    return session.run(None, {x.name: array for x, array in zip(session.get_inputs(), arrays, strict=True)})


def layers_of(net):
    return [step.title for step in net.root.walk() if step.kind in ("layer", "operator")]


CLASSIFIER = """tiny (float[1, 3, 8, 8] image) => (float[1, 4] scores) <int64[2] rows = {1, -1}> {
  a = Conv<pads = [1, 1, 1, 1]>(image, w1:[6, 3, 3, 3], b1:[6])
  b = BatchNormalization(a, scale:[6], shift:[6], mean:[6], var:[6])
  c = Relu(b)
  d = Conv<group = 2>(c, w2:[6, 3, 1, 1])
  e = Add(d, c)
  f = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(e)
  g = Reshape(f, rows)
  h = Gemm<transB = 1>(g, w3:[4, 96], b3:[4])
  scores = Softmax(h)
}"""

SEQUENCES = """tagger (int64[batch, steps] tokens, int32[batch] lengths) => (float[batch, 5] y)
  <int64[1] zero = {0}, int64[1] one = {1}, int64[1] rest = {-1}, float half = {0.5}> {
  a = Gather(table:[9, 4], tokens)
  b = LayerNormalization(a, gamma:[4], beta:[4])
  c = Transpose<perm = [1, 0, 2]>(b)
  d, h = GRU<hidden_size = 3, linear_before_reset = 1>(c, w:[1, 9, 4], r:[1, 9, 3], bias:[1, 18], lengths)
  size = Shape(tokens)
  count = Slice(size, zero, one)
  shape = Concat<axis = 0>(count, rest)
  e = Reshape(h, shape)
  f = Sigmoid(e)
  g = Mul(e, f)
  i = Mul(g, half)
  y = MatMul(i, head:[3, 5])
}"""
