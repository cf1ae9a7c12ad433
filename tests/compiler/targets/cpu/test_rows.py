"""Slices of steps that move ahead of the layers before them, against the portable graph."""

import numpy as np
import pytest
from cpu_graphs import compare
from graph_runs import normal, random_weights

from netc.compiler import pipeline
from netc.compiler.training import graphs
from netc.spec.ir.primitives.products import Linear
from netc.spec.ir.primitives.scan import Scan
from netc.spec.loader import load_text

STEPS = """h = x -> attention(2)
  p = param([1, 6, 8], init = "normal")
  q = param([1, 1, 8], init = "normal")
  z = h + p + q * (h -> layernorm(axis = -1) -> dense(5, axis = -1) -> gelu -> dense(8, axis = -1))"""


@pytest.mark.parametrize(
    ("outputs", "rows"),
    [
        ("output y = z -> select(1, 2)", 1),
        ("output y = z -> slice(1, 1, 3) output u = h -> slice(1, 0, 2)", 2),
        ("output y = (z -> select(1, 0)) + (z -> select(1, 5))", 6),
        ("output y = z -> select(1, 0) output u = z", 6),
    ],
)
def test_only_the_steps_that_are_read_are_computed(outputs, rows):
    net = load_text(f"net n {{ input x: [3, 6, 8] {STEPS} {outputs} }}")
    feeds = {"x": normal(np.random.default_rng(0), (3, 6, 8))}
    graph = compare(pipeline.forward_graph(net), random_weights(net), feeds)
    assert (3 * rows, 5) in [node.output.shape for node in graph.nodes() if isinstance(node.op, Linear)]


def test_loops_cut_a_short_batch_by_its_rows(monkeypatch):
    monkeypatch.setattr("netc.compiler.targets.cpu.loop_fusion._LARGE", 200)
    monkeypatch.setattr("netc.compiler.targets.cpu.loop_fusion._PIECE", 50)
    layers = "layernorm(axis = -1) -> dense(16, axis = -1) -> gelu -> softmax(-1)"
    loss = "(y * y) -> flatten -> mean([0, 1])"
    net = load_text(f"net n {{ input x: [2, 5, 6, 8] output y = x -> {layers} loss {loss} }}")
    weights = random_weights(net)
    feeds = weights | {"x": normal(np.random.default_rng(0), (2, 5, 6, 8))}
    graph = compare(graphs.gradient(net, (), ["x"]), weights, feeds, threads=1)
    assert any(isinstance(node.op, Scan) and node.op.length(node) > 2 for node in graph.nodes())
