"""Attention by ONNX Runtime's one kernel, against the portable graph."""

import numpy as np
import pytest
from cpu_graphs import assert_portable_result
from graph_runs import normal, random_weights

from netc.compiler import pipeline
from netc.compiler.targets.cpu.attention import Attention
from netc.compiler.targets.cpu.target import Cpu
from netc.spec.loader import load_text


@pytest.mark.parametrize(
    ("chain", "fuses"),
    [
        ("x -> attention(3)", True),
        ("x -> attention(2, causal = true) -> attention(6, causal = true)", True),
        ("[x, lengths] -> attention(3)", True),
        ("[x, memory] -> attention(4, score_bias = bias)", True),
        ("[x, memory] -> attention(4, mask = bias > 1)", False),
        ("x -> attention(3, rotary = true)", False),
    ],
)
def test_fused_attention_gives_the_portable_result(chain, fuses):
    inputs = "input x: [N, T, 12] input memory: [N, 7, 12] input bias: [N, T, 7] input lengths: int64[N]"
    net = load_text(f"net n {{ {inputs} output y = {chain} }}")
    graph, random = pipeline.forward_graph(net), np.random.default_rng(0)
    lowered = pipeline.lower(graph, Cpu(block=8), {"N": 3})
    assert any(isinstance(node.op, Attention) for node in lowered.nodes()) == fuses
    shapes = {"x": (3, 5, 12), "memory": (3, 7, 12), "bias": (3, 5, 7)}
    feeds = {name: normal(random, shape) for name, shape in shapes.items()} | {"lengths": np.array([5, 1, 3])}
    assert_portable_result(graph, [lowered], random_weights(net), feeds)
