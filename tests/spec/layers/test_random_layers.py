"""The numbers that dropout and random_normal draw. The gradient of a sum shows them."""

import math

import numpy as np
import pytest
from graph_runs import Model, assert_close, every_model, model_bytes

from netc.compiler.passes.rewrite import fix_sizes
from netc.compiler.pipeline import gradient_graph, lower
from netc.compiler.training import graphs
from netc.spec.loader import load_text

BLOCKS = """
block noisy { input x  output x * (x -> random_normal) }
block each(f) { input x  output x -> f }
"""
# Short rows are hashed element by element, and long ones by row and column.
SHAPES = [(1500, 8), (100, 120), (1, 12000), (12000,), (3, 4, 25, 40)]
# An independent draw is further off than this many deviations once in two million times.
DEVIATIONS = 5


def net_of(layer, shape):
    type = ["N", *shape[1:]] if isinstance(shape[0], int) else shape
    summed = f"sum({list(range(len(shape)))})"
    return load_text(f"""{BLOCKS} net draws {{
      input a: [{", ".join(map(str, type))}]
      input b: [{", ".join(map(str, type))}]
      shared f = {layer}
      output y = (a -> f) + (b -> f)
      loss y -> {summed}
    }}""")


def drawer(layer, shape):
    """From a seed to the factors that two applications of the layer put on their inputs."""
    model = Model(model_bytes(gradient_graph(net_of(layer, shape), wrt=["a", "b"]), {}))

    def draw(seed):
        found = model(
            {"a": np.ones(shape, np.float32), "b": np.ones(shape, np.float32), "seed": np.array(seed)}
        )
        # The backward pass uses the forward pass's numbers.
        assert found["loss"] == pytest.approx(
            found["grad.a"].sum() + found["grad.b"].sum(), rel=1e-3, abs=0.1
        )
        return found["grad.a"], found["grad.b"]

    return draw


def assert_uncorrelated(a, b):
    assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < DEVIATIONS / math.sqrt(a.size)


def assert_share(events, chance):
    assert abs(events.mean() - chance) < DEVIATIONS * math.sqrt(chance * (1 - chance) / events.size)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("rate", [0.5, 0.1, 0.97])
def test_dropout_keeps_its_share_and_scales_it(rate, shape):
    masks = np.array([drawer(f"dropout({rate})", shape)(0)])
    assert np.unique(masks) == pytest.approx([0, 1 / (1 - rate)])
    assert_share(masks == 0, rate)


@pytest.mark.parametrize(("shape", "rate"), [((30000, 8), 0.0002), ((400, 600), 0.001)])
def test_small_rates(shape, rate):
    draw = drawer(f"dropout({rate})", shape)
    assert_share(np.array([draw(seed) for seed in range(4)]) == 0, rate)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("layer", ["dropout", "noisy"])
def test_draws_are_independent(layer, shape):
    draw = drawer(layer, shape)
    first, second = draw(7)
    assert np.array_equal(first, draw(7)[0])
    assert_uncorrelated(first, second)
    for seed in 8, 6, -7, 7 + 2**31 - 1, 7 + 2**32, 2**63 - 1, -(2**63):
        assert_uncorrelated(first, draw(seed)[0])
        assert_uncorrelated(second, draw(seed)[0])
    for axis, size in enumerate(shape):
        for shift in range(1, min(size // 2 + 1, 4)):
            rolled = np.moveaxis(first, axis, 0)
            assert_uncorrelated(rolled[shift:], rolled[:-shift])


def test_no_two_rows_or_columns_are_alike():
    masks = drawer("dropout", (300, 300))(0)[0] - 1
    for rows in masks, masks.T:
        assert np.abs(np.triu(rows @ rows.T / 300, 1)).max() < 5.5 / math.sqrt(300)


@pytest.mark.parametrize("shape", [(30000, 8), (400, 600)])
def test_noise_is_standard_normal(shape):
    noise = np.array(drawer("noisy", shape)(3))
    for x in -4, -3, -2, -1, -0.3, 0, 0.1, 1, 2, 3, 4:
        assert_share(noise < x, (1 + math.erf(x / math.sqrt(2))) / 2)
    assert np.abs(noise).max() < 6.5


@pytest.mark.parametrize("unroll", ["false", "true"])
def test_each_step_of_a_scan_draws_anew(unroll):
    layer = f"scan(each(scan(each(dropout), [], unroll = {unroll})), [], reverse = true)"
    masks = drawer(layer, (20, 3, 4, 100))(0)[0].transpose(1, 2, 0, 3).reshape(12, -1)
    assert_share(masks == 0, 0.5)
    for i in range(12):
        for j in range(i):
            assert_uncorrelated(masks[i], masks[j])


@pytest.mark.parametrize("layer", ["dropout(0.3)", "noisy"])
def test_every_target_and_size_draws_the_same(layer):
    ones = np.ones((5, 3, 4), np.float32)
    arrays = {"a": ones, "b": ones, "seed": np.array(11)}
    net = net_of(layer, ("N", "T", 4))
    # The trainer fixes the sizes that it sees, and a resumed run may see others first.
    specialised = lower(fix_sizes(graphs.gradient(net, (), ["a", "b"]), {"N": 5, "T": 3}), "cpu", {})
    expected = Model(model_bytes(specialised, {}))(arrays)
    for model in every_model(net, {}, ["a", "b"]).values():
        assert_close(model(arrays), expected, 1e-5)


@pytest.mark.parametrize(("layer", "factor"), [("dropout", 2), ("noisy", 0)])
def test_inference_draws_nothing(layer, factor):
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    for model in every_model(net_of(layer, x.shape), {}).values():
        assert np.array_equal(model({"a": x, "b": x})["y"], factor * x)
