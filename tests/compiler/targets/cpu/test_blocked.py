"""The blocked layout against the portable graph: with this machine's kernels, and emulated at both widths."""

import itertools
import random

import numpy as np
import pytest
from blocked_kernels import emulated, forced
from cpu_graphs import assert_portable_result
from graph_runs import Model, assert_close, model_bytes, random_weights, stepped

from netc.compiler import pipeline
from netc.compiler.passes.rewrite import fix_sizes
from netc.compiler.targets.cpu.blocked.kernels import Kernel
from netc.compiler.targets.cpu.blocked.min_cut import best_choice
from netc.compiler.targets.cpu.target import Cpu
from netc.compiler.training import graphs
from netc.runtime.backend import engine
from netc.runtime.backend.probe import block_width
from netc.spec.ir.primitives.scan import all_nodes
from netc.spec.loader import load_text

EXCITE = "[identity, mean([2, 3], keep = true) -> conv(4, 1) -> silu -> conv({}, 1) -> {}] -> multiply"
CASES = [
    ("3, 3, 13, 10", "conv(20, 3, 2, pad = 1) -> batchnorm -> relu6 -> conv(20, 3, pad = 1, groups = 20)"),
    ("2, 16, 9, 8", "conv(48, 1) -> batchnorm -> hardswish -> conv(48, 5, 2, pad = 2, groups = 48) -> silu"),
    ("2, 24, 6, 7", f"conv(40, 1) -> silu -> {EXCITE.format(40, 'sigmoid')} -> conv(24, 1) -> batchnorm"),
    ("1, 32, 5, 5", f"conv(32, 1) -> {EXCITE.format(32, 'hardsigmoid')} -> conv(5, 1) -> global_avgpool"),
    ("19, 16, 6, 5", "[conv(16, 3, pad = 1) -> batchnorm, identity] -> add -> relu -> conv(32, 1, 2)"),
    ("2, 16, 8, 8", "[identity, batchnorm -> relu -> conv(16, 3, pad = 1)] -> concat -> avgpool(2) -> gelu"),
    ("2, 16, 6, 5", "for i in range(3) { [identity, batchnorm -> tanh -> conv(16, 1)] -> concat }"),
    ("2, 17, 11, 9", "conv(18, [3, 2], [2, 3], pad = [[2, 0], [0, 1]]) -> tanh -> conv(3, 2, dilation = 2)"),
    (
        "3, 9, 12, 11",
        "conv(9, 3, [3, 2], dilation = 2, pad = 1, groups = 9) -> leaky_relu -> avgpool(3, 2, 1)",
    ),
    ("2, 16, 8, 6", "conv(16, 1) -> maxpool(3, 2, 1) -> conv_transpose(20, 2, stride = 2) -> upsample(2)"),
    ("2, 5, 9, 9", "conv(16, 4, 4) -> layernorm(axis = 1) -> conv(16, 7, pad = 3, groups = 16) -> elu"),
    (
        "2, 16, 4, 4",
        "[conv(16, 1), conv(16, 3, pad = 1), identity] -> add -> dropout -> conv(16, 1, pad = 1)",
    ),
    (
        "2, 8, 40, 37",
        "conv(16, 1) -> batchnorm -> relu -> conv(16, 3, 2, groups = 16) -> silu",
    ),
    ("3, 20, 1, 1", "conv(20, 3, pad = 1, groups = 20) -> batchnorm -> sigmoid -> conv(7, 1) -> softplus"),
]


def has_kernels(graph):
    return any(isinstance(node.op, Kernel) for node in all_nodes(graph.nodes()))


@pytest.mark.parametrize("kernels", ["own", "own, in loops", "own, mixed", 8, 16])
@pytest.mark.parametrize(("shape", "chain"), CASES)
def test_blocked_forms_give_the_portable_result(shape, chain, kernels, monkeypatch):
    is_emulated = isinstance(kernels, int)
    if not is_emulated and not block_width():
        pytest.skip("this ONNX Runtime has no blocked kernels")
    if kernels == "own, in loops":
        monkeypatch.setattr("netc.compiler.targets.cpu.loop_fusion._LARGE", 300)
        monkeypatch.setattr("netc.compiler.targets.cpu.loop_fusion._PIECE", 300)
    loss = "(y * y + y) -> flatten -> mean([0, 1])"
    net = load_text(f"net n {{ input x: [{shape}] output y = x -> {chain} loss {loss} }}")
    weights = random_weights(net)
    x = np.random.default_rng(1).normal(size=net.inputs["x"].shape).astype(np.float32)
    for graph in pipeline.forward_graph(net), graphs.gradient(net, (), ["x"]):
        if kernels == "own, mixed":
            lowered = [forced(graph, block_width(), 0.6, seed) for seed in range(3)]
        else:
            lowered = [forced(graph, kernels if is_emulated else block_width())]
            assert has_kernels(lowered[0])
        lowered = list(map(emulated, lowered)) if is_emulated else lowered
        assert_portable_result(graph, lowered, weights, weights | {"x": x, "seed": np.array(1)})


def test_the_minimum_cut_is_the_best_of_all_choices():
    draw = random.Random(0)
    for _ in range(200):
        gains = {node: draw.randint(-9, 9) for node in range(6)}
        tensors = [(set(draw.sample(range(7), draw.randint(2, 3))), draw.randint(1, 6)) for _ in range(6)]

        def worth(chosen, gains=gains, tensors=tensors):
            paid = sum(price for nodes, price in tensors if nodes & chosen and nodes - chosen)
            return sum(gains[node] for node in chosen) - paid

        choices = [set(c) for count in range(7) for c in itertools.combinations(gains, count)]
        assert worth(best_choice(gains, tensors)) == max(map(worth, choices))


MOBILE = """net n {
  input x: [N, 3, 32, 32]
  target label: int64[N]
  output y = ((x -> conv(24, 1, bias = false)) + 100) -> batchnorm -> silu
    -> conv(24, 5, 2, pad = 2, groups = 24, bias = false) -> batchnorm -> tanh -> global_avgpool -> dense(3)
  loss [y, label] -> cross_entropy
}"""


@pytest.mark.parametrize("has_blocks", [True, False])
def test_threads_that_share_batch_norm_agree_with_one_portable_graph(has_blocks, monkeypatch):
    if has_blocks and not block_width():
        pytest.skip("this ONNX Runtime has no blocked kernels")
    if not has_blocks:
        monkeypatch.setattr(engine, "_block_width", lambda: 0)
    lowered, lower = [], Cpu.lower
    monkeypatch.setattr(Cpu, "lower", lambda *given: lowered.append(lower(*given)) or lowered[-1])
    net = load_text(MOBILE)
    x = np.random.default_rng(0).normal(size=(7, 3, 32, 32)).astype(np.float32)
    arrays = random_weights(net) | {"x": x, "label": np.arange(7) % 3, "seed": np.array(0)}
    expected = Model(model_bytes(pipeline.gradient_graph(net), {}))(arrays)
    assert_close(stepped(net, arrays), expected, 1e-4, floor=0.01)
    assert any(has_kernels(each.graph) for each in lowered) == has_blocks


def test_files_stay_standard_where_sessions_are_blocked():
    graph = fix_sizes(graphs.gradient(load_text(MOBILE), (), []), {"N": 4})
    cpu = engine.Engine(target="cpu")
    assert not has_kernels(cpu.file_graph(graph, {}))
    assert has_kernels(cpu.lower(graph, {}, 1).graph) == bool(block_width())


@pytest.mark.parametrize("fault", ["absent", "different"])
def test_the_probe_turns_down_kernels_that_are_not_as_expected(fault, monkeypatch):
    if fault == "absent":
        monkeypatch.setattr("netc.compiler.targets.cpu.blocked.kernels._DOMAIN", "no.such.domain")
    else:
        monkeypatch.setattr("netc.runtime.backend.probe._WIDTHS", {8, 16} - {block_width()})
    assert block_width.__wrapped__() == 0
