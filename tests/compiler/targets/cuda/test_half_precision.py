"""`--precision fp16`, on the CPU."""

import numpy as np
import onnx
import pytest
from case_nets import build, draw_inputs
from graph_runs import Model, assert_close, model_bytes, random_weights
from layer_cases import CASES

import netc
from netc.compiler import pipeline
from netc.compiler.passes.precision import in_half_precision

CONVOLUTIONS = """
net convolutions {
  input x: [N, 3, 16, 16]
  a = x -> conv(32, 3, pad = 1) -> batchnorm -> relu
  output y = (a + (a -> conv(32, 3, pad = 1))) -> relu -> maxpool(2) -> flatten -> dense(10) -> softmax
}
"""


def test_every_layer_stays_near_float32():
    changed = 0
    for case in CASES:
        net, (sizes, _) = build(case, symbolic=True)
        weights, graph = random_weights(net), pipeline.inference_graph(net, "cuda")
        half = model_bytes(in_half_precision(graph), weights)
        if half != (full := model_bytes(graph, weights)):
            changed += 1
            onnx.checker.check_model(half, full_check=True)
            arrays = draw_inputs(case, sizes, np.random.default_rng(1))
            found = Model(half)(arrays)
            assert {y.dtype for y in found.values()} == {np.dtype("float32")}
            assert_close(found, Model(full)(arrays), 1e-2, case.text)
    assert changed > 50


def test_the_file_is_half_the_size_with_a_cast_at_each_end(cli, tmp_path):
    (spec := tmp_path / "net.net").write_text(CONVOLUTIONS)
    for precision in ("fp32", "fp16"):
        words = "--target", "cuda", "--precision", precision, "-o", tmp_path / f"{precision}.onnx"
        assert cli("compile", spec, *words).status == 0
    assert (tmp_path / "fp16.onnx").stat().st_size < 0.52 * (tmp_path / "fp32.onnx").stat().st_size
    kinds = [node.op_type for node in onnx.load(tmp_path / "fp16.onnx").graph.node]
    assert (kinds[0], kinds[-2:], kinds.count("Cast")) == ("Cast", ["Cast", "Softmax"], 2)


def test_run_and_the_python_api_use_it(cli, tmp_path):
    (spec := tmp_path / "net.net").write_text(CONVOLUTIONS)
    np.save(tmp_path / "x.npy", x := np.random.default_rng(0).random((2, 3, 16, 16), np.float32))
    assert cli("run", spec, tmp_path / "x.npy", "--precision", "fp16", "-o", tmp_path / "y.npz").status == 0
    half, full = (netc.load(spec).compile(precision=p).run(x)["y"] for p in ("fp16", "fp32"))
    np.testing.assert_array_equal(np.load(tmp_path / "y.npz")["y"], half)
    assert 0 < np.abs(half - full).max() < 1e-3


def test_large_values_between_products_keep_float32s_range():
    net = netc.parse("net n { input x: [N, 4]  y = x -> dense(4)  output z = (y * y) -> layernorm }")
    x = np.random.default_rng(0).normal(0, 3000, (5, 4)).astype(np.float32)
    assert_close(net.compile(precision="fp16").run(x), net.compile().run(x), 1e-2)


@pytest.mark.parametrize(
    ("words", "says"),
    [
        ("train zoo:lenet5 --data d -o run --precision fp16", "is for inference"),
        ("compile zoo:lenet5 -o m.onnx --precision fp16 --grad", "is for inference"),
        ("compile zoo:lenet5 -o m.onnx --precision fp16 --target cpu", "--target cuda or --target portable"),
        ("compile zoo:lenet5 -o m.onnx --tune", "--tune needs --target cpu"),
        ("run zoo:lenet5 . --precision tf32", "needs --provider cuda"),
        ("run zoo:lenet5 . --provider cuda --tune", "on the CPU"),
    ],
)
def test_options_that_would_do_nothing_are_refused(cli, tmp_path, monkeypatch, words, says):
    monkeypatch.chdir(tmp_path)
    result = cli(*words.split())
    assert result.status == 2
    assert says in result.err
