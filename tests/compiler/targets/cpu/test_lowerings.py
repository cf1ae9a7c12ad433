"""Every method of the cpu target, forced, against the portable graph."""

import numpy as np
import pytest
from cpu_graphs import compare

from netc.compiler import pipeline
from netc.compiler.targets.cpu.conv.methods import candidates
from netc.compiler.training import graphs
from netc.runtime.weights.loading import load_weights
from netc.spec.loader import load_text

# No convolution here has more candidates.
CHOICES = 26
CASES = [
    ("5, 9, 11", "conv(7, 3, pad = 1) -> tanh -> conv(4, 3)"),
    ("5, 13, 6", "conv(6, [3, 2], pad = [[2, 0], [0, 3]]) -> batchnorm -> tanh -> conv(3, 1)"),
    ("3, 12, 10", "conv(6, 5, pad = 2) -> tanh -> avgpool(2) -> conv(5, [1, 3]) -> avgpool(3, 2, pad = 1)"),
    ("4, 11, 14", "conv(6, 3, stride = 2, pad = 1) -> maxpool(3, 2, pad = 1, ceil = true) -> conv(2, 1, 2)"),
    (
        "4, 9, 10",
        "conv(6, 3, stride = [3, 1], dilation = 2, pad = 2) -> maxpool(2) -> conv(2, 2, stride = 3, pad = 1)",
    ),
    ("6, 8, 7", "conv(4, 3, groups = 2) -> conv(4, 3, 2, pad = 1, groups = 4) -> global_avgpool"),
    (
        "4, 7, 9",
        "conv(4, 3, pad = 1, groups = 4) -> [conv(3, 1), maxpool(3, 1, 1), conv(2, 3, pad = 1)] -> concat",
    ),
    (
        "5, 23",
        "conv(6, 5, pad = 2) -> silu -> maxpool(3, 2) -> pad([[2, 0]]) -> conv(4, 2) -> slice(2, 1, 9)",
    ),
    ("3, 5, 6", "conv_transpose(4, 3, pad = 1) -> tanh -> conv_transpose(2, 4, stride = 2, output_pad = 1)"),
    (
        "6, 6, 7",
        "conv(6, 3, pad = 1) -> [identity, global_avgpool -> reshape([N, 6, 1, 1])] -> multiply -> lrn(3, 1)",
    ),
    ("6, 6, 7", "[conv(6, 3, pad = 1), identity, conv(1, 1)] -> add -> dropout -> split(2) -> multiply"),
    (
        "3, 22, 19",
        "conv(4, 7, 2, pad = 3) -> relu -> maxpool(2) -> conv(3, 3, pad = 1) -> leaky_relu(-1) -> maxpool(2)",
    ),
    ("5, 12, 9", "conv(5, 5, pad = 2, groups = 5) -> tanh -> avgpool(2) -> conv(5, [3, 2], groups = 5)"),
    ("3, 17", "conv(3, 4, pad = 1, groups = 3) -> relu -> maxpool(2)"),
    (
        "3, 9, 8",
        "conv(4, 3) -> hardswish -> maxpool(2) -> conv(3, 2, pad = 1) -> elu -> prelu -> conv(2, 1)",
    ),
    ("2, 1, 1", "conv(3, 3, pad = 1) -> tanh -> conv(2, 1, stride = 2, pad = 1)"),
]


def forcing(choice):
    """A timer under which each convolution's n-th method is far the fastest."""

    def timer(conv, method, estimate):
        methods = [candidate for candidate, _ in candidates(conv)]
        assert len(methods) <= CHOICES
        return 1e12 if method is None else float(method != methods[choice % len(methods)])

    return timer


@pytest.mark.parametrize("choice", range(CHOICES))
@pytest.mark.parametrize(("shape", "chain"), CASES)
def test_each_method_gives_the_portable_result(shape, chain, choice, monkeypatch):
    if choice % 3 == 0:
        monkeypatch.setattr("netc.compiler.targets.cpu.conv.methods._STRIP_FLOATS", 0)
        monkeypatch.setattr("netc.compiler.targets.cpu.conv.methods._FEWEST_ROWS", 3)
    net = load_text(
        f"net n {{ input x: [N, {shape}] output y = x -> {chain} loss (y * y) -> flatten -> mean([0, 1]) }}"
    )
    weights = dict(load_weights(net, None))
    x = np.random.default_rng(choice).normal(size=(3, *net.inputs["x"].shape[1:])).astype(np.float32)
    feeds = weights | {"x": x, "seed": np.array(1)}
    compare(pipeline.forward_graph(net), weights, feeds, forcing(choice))
    compare(graphs.gradient(net, (), ["x"]), weights, feeds, forcing(choice))
    if choice < 3:
        single = net.with_sizes({"N": 1})
        compare(graphs.gradient(single, (), ["x"]), weights, feeds | {"x": x[:1]}, forcing(choice))
