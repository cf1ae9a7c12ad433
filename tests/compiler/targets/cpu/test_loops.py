"""Chains of passes that run piece by piece give what they give whole."""

import numpy as np
import pytest
from cpu_graphs import compare

from netc.compiler import pipeline
from netc.compiler.passes.rewrite import fix_sizes
from netc.compiler.targets.cpu import loop_fusion
from netc.compiler.targets.cpu.target import Cpu
from netc.compiler.training import graphs
from netc.runtime.weights.loading import load_weights
from netc.spec.ir.primitives.scan import Scan
from netc.spec.loader import load_text

NET = """
block unit(n) {{ input x  output x -> conv(n, 3, pad = 1, bias = false) -> batchnorm }}
net n {{
  input x: [N, 3, 12, 10]
  target label: int64[N]
  a = x -> unit(8) -> relu
  output y = {} -> flatten -> dense(4)
  loss [y, label] -> cross_entropy
}}
"""
BODIES = [
    "(a + (a -> unit(8))) -> relu -> maxpool(3, stride = 2, pad = 1)",
    "[a -> unit(4), a -> avgpool(3, stride = 1, pad = 1)] -> concat -> tanh -> unit(2)",
    "a -> conv(8, 3, pad = 1, groups = 8) -> batchnorm -> relu6",
    # A sum that its own chain waits for.
    "(a * (a -> mean([2, 3], keep = true) -> sigmoid))",
]


def in_hwnc(conv, method, estimate):
    return 1e12 if method is None else estimate


def scans(graph):
    return sum(isinstance(node.op, Scan) for node in graph.nodes())


@pytest.mark.parametrize("is_fixed", [True, False])
@pytest.mark.parametrize("body", BODIES)
def test_pieces_give_the_portable_gradients(body, is_fixed, monkeypatch):
    net = load_text(NET.format(body))
    weights, graph = dict(load_weights(net, None)), graphs.gradient(net, (), ["x"])
    graph = fix_sizes(graph, {"N": 5}) if is_fixed else graph
    whole = pipeline.lower(graph, Cpu(timer=in_hwnc), {"N": 5}, 1)
    monkeypatch.setattr(loop_fusion, "_LARGE", 600)
    monkeypatch.setattr(loop_fusion, "_PIECE", 1200)
    data = {
        "x": np.random.default_rng(0).standard_normal((5, 3, 12, 10), np.float32),
        "label": np.arange(5) % 4,
    }
    feeds = weights | data | {"seed": np.array(0)}
    assert scans(compare(graph, weights, feeds, in_hwnc, batch=5, threads=1)) > scans(whole)
