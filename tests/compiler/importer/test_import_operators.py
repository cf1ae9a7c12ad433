"""Graphs written by hand: each comes back as the layers that it spells, with a plain session's results."""

import re
from pathlib import Path

import numpy as np
import pytest
from onnx_models import CLASSIFIER, SEQUENCES, layers_of, run_plainly, write_onnx

import netc
from netc.compiler.importer.operators import RULES
from netc.runtime.importing.model import import_model

NUMBERS = """<float half = {0.5}, float one = {1}, float two = {2}, float three = {3}, float six = {6},
  float zero = {0}, float root = {1.4142135}, float eps = {0.00001}, int64[1] last = {-1},
  int64[1] back = {-99}, int64[3] groups = {0, 2, -1}, int64[8] pads = {0, 0, 0, 1, 0, 0, 1, 2},
  float[4] scales = {1, 1, 2, 2}, float[2] ones = {1, 1}, float[2] zeros = {0, 0},
  int64[2] halves = {1, 3}>"""
ROWS, SEQUENCE, IMAGE = "[N, 6]", "[N, T, 4]", "[N, 4, H, W]"
STANDARDIZE = """m = ReduceMean<axes = [-1]>(x)  c = Sub(x, m)  s = Pow(c, two)
  v = ReduceMean<axes = [-1]>(s)
  e = Add(v, eps)  d = Sqrt(e)  n = Div(c, d)  g = Mul(n, gamma:[4])  y = Add(g, beta:[4])"""
CASES = [
    (ROWS, "a = Div(x, root) b = Erf(a) c = Add(b, one) d = Mul(x, c) y = Mul(d, half)", "gelu"),
    (ROWS, "a = Add(x, three) b = Clip(a, zero, six) c = Mul(b, x) y = Div(c, six)", "hardswish"),
    (ROWS, "a = Sigmoid(x) y = Mul(a, x)", "silu"),
    (ROWS, "a = Softplus(x) b = Tanh(a) y = Mul(x, b)", "mish"),
    (ROWS, "y = Max(x, eps)", "clamp"),
    (ROWS, "a = Add(x, two) b = Clip(a, zero, six) y = Mul(b, x)", "+ relu6 *"),
    (ROWS, "y = Slice(x, last, back, last, last)", "flip"),
    (SEQUENCE, STANDARDIZE, "layernorm"),
    (SEQUENCE, "a = MatMul(x, w:[4, 5]) y = Add(b:[5], a)", "dense"),
    (SEQUENCE, 'y = Einsum<equation = "ntd,nsd->nts">(x, x)', "transpose @"),
    (IMAGE, "a = Pad(x, pads) y = Conv(a, w:[2, 4, 3, 3])", "conv"),
    (IMAGE, 'y = Conv<auto_pad = "SAME_UPPER", strides = [2, 2]>(x, w:[2, 4, 3, 3])', "conv"),
    (IMAGE, "y = ConvTranspose<strides = [2, 2], group = 2>(x, w:[4, 3, 2, 2], b:[6])", "conv_transpose"),
    (IMAGE, 'y = Resize<mode = "linear">(x, , scales)', "upsample"),
    (IMAGE, "a = GlobalAveragePool(x) y = Flatten(a)", "global_avgpool"),
    (IMAGE, "a, b = Split<axis = 1>(x, halves) y = Mul(a, b)", "split *"),
    (
        IMAGE,
        """a = Reshape(x, groups) b = InstanceNormalization(a, ones, zeros) s = Shape(x) c = Reshape(b, s)
        d = Mul(c, gamma:[4, 1, 1]) y = Add(d, beta:[4, 1, 1])""",
        "groupnorm",
    ),
]


def draw(shape, seed=5):
    sizes = {"N": 3, "T": 9, "H": 10, "W": 14}
    shape = [sizes.get(size) or int(size) for size in shape.strip("[]").split(", ")]
    return np.random.default_rng(seed).normal(0, 2, shape).astype("float32")


def results(imported, *arrays):
    model = netc.Net(imported.net).compile(imported.weights)
    return list(model.run(**dict(zip(imported.net.inputs, arrays, strict=True))).values())


def layers(imported):
    return " ".join(layers_of(imported.net)[:-1] if imported.net.loss else layers_of(imported.net))


@pytest.mark.parametrize(("shape", "nodes", "expected"), CASES, ids=[case[2] for case in CASES])
def test_operators_become_layers(tmp_path, shape, nodes, expected):
    path = write_onnx(tmp_path / "m.onnx", f"m (float{shape} x) => (float[] y) {NUMBERS} {{ {nodes} }}")
    imported = import_model(path)
    assert layers(imported) == expected
    np.testing.assert_allclose(
        results(imported, draw(shape))[0], run_plainly(path, draw(shape))[0], atol=1e-4
    )


@pytest.mark.parametrize(
    ("op", "attributes", "layer"),
    [
        ("LSTM", 'direction = "bidirectional"', "lstm"),
        ("GRU", "linear_before_reset = 1", "gru"),
        ("RNN", 'activations = ["Relu"]', "rnn"),
        ("GRU", 'direction = "bidirectional"', "scan"),
        ("LSTM", 'direction = "reverse"', "scan"),
        ("LSTM", 'clip = 0.5, activations = ["HardSigmoid", "Tanh", "Relu"]', "scan"),
    ],
)
def test_recurrent_operators(tmp_path, op, attributes, layer):
    ways, rows = 1 + ("bidirectional" in attributes), 3 * {"RNN": 1, "GRU": 3, "LSTM": 4}[op]
    text = f"""m (float[N, T, 4] x, int32[N] lengths) => (float[] y, float[] h) {{
      t = Transpose<perm = [1, 0, 2]>(x)
      y, h = {op}<hidden_size = 3, {attributes}>(t, w:[{ways}, {rows}, 4], r:[{ways}, {rows}, 3],
        b:[{ways}, {2 * rows}], lengths)
    }}"""
    path, lengths = write_onnx(tmp_path / "m.onnx", text), np.array([9, 2, 5])
    imported = import_model(path)
    assert layer in layers_of(imported.net)
    expected = run_plainly(path, draw(SEQUENCE), lengths.astype("int32"))
    for got, wanted in zip(results(imported, draw(SEQUENCE), lengths), expected, strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-4)


def test_overlapping_windows_are_added_up(tmp_path):
    text = """m (float[N, 18, 12] x) => (float[N, 2, 6, 7] y)
      <int64[2] image = {6, 7}, int64[2] kernel = {3, 3}> {
      y = Col2Im<strides = [2, 2], pads = [1, 1, 1, 1]>(x, image, kernel)
    }"""
    path, x = write_onnx(tmp_path / "m.onnx", text, opset=18), draw("[N, 18, 12]")
    np.testing.assert_allclose(results(import_model(path), x)[0], run_plainly(path, x)[0], atol=1e-5)


def test_shape_arithmetic_is_resolved(tmp_path):
    imported = import_model(write_onnx(tmp_path / "m.onnx", SEQUENCES))
    assert layers(imported) == "embedding layernorm gru silu * dense"
    assert [str(x) for x in imported.net.inputs.values()] == ["int64[N, T]", "int64[N]"]


def test_a_batch_of_one_is_freed(tmp_path):
    path, images = write_onnx(tmp_path / "m.onnx", CLASSIFIER, opset=9), draw("[N, 3, 8, 8]")
    expected = [run_plainly(path, image[None])[0][0] for image in images]
    np.testing.assert_allclose(results(import_model(path), images)[0], expected, atol=1e-5)


def test_examples_stay_apart_where_the_file_reduces_over_its_batch_of_one(tmp_path):
    text = "m (float[1, 6] x) => (float[1, 6] y) { total = ReduceSum(x)  y = Div(x, total) }"
    imported = import_model(write_onnx(tmp_path / "m.onnx", text))
    assert imported.net.inputs["x"].shape == (1, 6)


def test_channels_last_nets_take_photos(tmp_path):
    text = """m (float[unk__1, 8, 8, 3] x) => (float[unk__2, 5] y)
      <int64[8] pads = {0, 1, 1, 0, 0, 1, 1, 0}> {
      a = Pad(x, pads)  b = Transpose<perm = [0, 3, 1, 2]>(a)  c = Conv(b, w1:[4, 3, 3, 3])
      d = Transpose<perm = [0, 2, 3, 1]>(c)  e = Add(d, b1:[4])  f = Relu(e)  g = Concat<axis = 3>(f, x)
      h = Transpose<perm = [0, 3, 1, 2]>(g)  i = Conv(h, w2:[6, 7, 1, 1])
      j = Transpose<perm = [0, 2, 3, 1]>(i)
      k = ReduceMean<axes = [1, 2], keepdims = 0>(j)  y = MatMul(k, w3:[6, 5])
    }"""
    path, images = write_onnx(tmp_path / "m.onnx", text), draw("[N, 3, 8, 8]")
    imported = import_model(path)
    assert layers(imported) == "conv relu concat conv global_avgpool dense"
    expected = run_plainly(path, images.transpose(0, 2, 3, 1))[0]
    np.testing.assert_allclose(results(imported, images)[0], expected, atol=1e-4)


def test_sizes_that_must_be_even_are_declared_so(tmp_path):
    nodes = """a = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)  b = Resize(a, , scales)
      y = Concat<axis = 1>(x, b)"""
    path = write_onnx(tmp_path / "m.onnx", f"m (float{IMAGE} x) => (float[] y) {NUMBERS} {{ {nodes} }}")
    assert "input x: [N, 4, 2 * H, 2 * W]" in import_model(path).text


def test_a_layer_that_is_applied_twice_stays_one(tmp_path):
    text = "m (float[N, 4] x) => (float[N, 4] y) { a = MatMul(x, w:[4, 4])  b = Tanh(a)  y = MatMul(b, w) }"
    assert len(import_model(write_onnx(tmp_path / "m.onnx", text)).net.weights) == 1


def test_a_softmax_stays_out_of_the_loss(tmp_path):
    imported = import_model(write_onnx(tmp_path / "m.onnx", CLASSIFIER), {"classes": 7})
    task = imported.net.task
    assert (task.kind, task.activation, task.target, task.loss) == (
        "classes",
        "softmax",
        "label",
        "cross_entropy",
    )
    assert imported.net.weight("fc.weight").shape == (7, 96) and not imported.net.warnings


def test_the_user_can_name_the_task(tmp_path):
    path = write_onnx(tmp_path / "m.onnx", "m (float[N, 4] x) => (float[N, 3] y) { y = MatMul(x, w:[4, 3]) }")
    kinds = [import_model(path, task=task).net.task.kind for task in (None, "labels", "values")]
    assert kinds == ["classes", "labels", "values"]


def test_the_manual_lists_every_operator():
    manual = (Path(__file__).parents[3] / "docs" / "import.md").read_text(encoding="utf-8")
    assert set(RULES) <= set(re.findall(r"\w+", manual))
