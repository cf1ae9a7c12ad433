"""What passes the check compiles, runs and differentiates rightly, whatever it combines.

NETC_TEST_NETS sets the number of nets, and NETC_TEST_SEED draws other ones.
"""

import dataclasses
from functools import partial

import hypothesis
import numpy as np
import torch_layers
from generated_nets import nets, torch_name
from graph_runs import (
    every_model,
    executed,
    float_inputs,
    largest,
    model_bytes,
    normal,
    random_weights,
    real_shape,
    seeded,
    stepped,
    with_cotangents,
)
from torch_layers import torch

from netc.compiler.pipeline import inference_graph
from netc.editor.formatter import format_source
from netc.spec.diagnostics.source import Source
from netc.spec.loader import load_text

# Rounding can move a value across the kink of a ReLU or a maximum, but a fault shows on any data.
DRAWS = 4


def draw_arrays(net, sizes, seed):
    rng, arrays = np.random.default_rng(seed), {"seed": np.array(0)}
    for name, x in (net.inputs | net.targets).items():
        shape, (low, high) = real_shape(x, sizes), (1, sizes["T"]) if name == "lengths" else (0, 3)
        arrays[name] = normal(rng, shape) if x.dtype == "float32" else rng.integers(low, high + 1, shape)
    return arrays


def torch_results(generated, net, arrays, training, dtype):
    names = {torch_name(name): name for name in net.weights}
    flat = dataclasses.replace(
        net, weights=dict.fromkeys(names), updates=dict.fromkeys(map(torch_name, net.updates))
    )
    arrays = arrays | {short: arrays[name] for short, name in names.items()}
    found = torch_layers.results(generated.module, flat, arrays, training, dtype)
    renamed = {
        f"{kind}.{short}": f"{kind}.{name}" for short, name in names.items() for kind in ("grad", "next")
    }
    return {renamed.get(name, name): array for name, array in found.items()}


def disagreements(generated, net, models, arrays, training):
    """What is further from PyTorch in float64 than float32 explains."""
    expected = torch_results(generated, net, arrays, training, torch.float64)
    single = torch_results(generated, net, arrays, training, torch.float32)
    rounding = {name: largest(single[name] - right) for name, right in expected.items()}
    if training and "dropout" in generated.text:
        # PyTorch cannot draw the same masks, so the targets only have to agree with each other.
        expected = models["portable, plain"](arrays)
    # A gradient that should be zero, as before a batch norm, holds the rounding of the others.
    floor = max([1.0, *[largest(y) / 10 for name, y in expected.items() if name.startswith("grad.")]])
    wrong = {}
    for title, model in models.items():
        found = model(arrays)
        assert set(found) == set(expected) - ({"grad.x"} if title == "engine" else set())
        tolerance = 2e-5 if title.startswith("portable") else 1e-4
        for name in found:
            right = expected[name]
            assert found[name].shape == right.shape
            error = largest(found[name] - right)
            if not error <= tolerance * max(floor, largest(right)) + 10 * rounding[name]:
                wrong.setdefault(title, f"{name} is off by {error:.2g} of {largest(right):.2g}")
    return wrong


def check_net(generated):
    net = load_text(generated.text, generated.fixed)
    weights, scored = random_weights(net), with_cotangents(net)
    forward = every_model(net, weights, choices=[generated.method])
    backward = every_model(scored, {}, float_inputs(net), choices=[generated.method])
    for sizes in generated.sizes:
        if sizes is generated.sizes[-1]:
            forward["engine"], backward["engine"] = partial(executed, net), partial(stepped, scored)
        arrays = weights | draw_arrays(scored, sizes, 0)
        for name, y in forward["portable, optimised"](arrays).items():
            assert y.shape == real_shape(net.outputs[name], sizes)
        assert not disagreements(generated, net, forward, arrays, training=False)
        wrong = disagreements(generated, net, backward, arrays, training=True)
        for seed in range(1, DRAWS):
            if wrong:
                arrays = random_weights(net, seed) | draw_arrays(scored, sizes, seed)
                wrong = disagreements(
                    generated, net, {t: backward[t] for t in {"portable, plain", *wrong}}, arrays, True
                )
        assert not wrong

    formatted = format_source(Source("generated.net", generated.text))
    assert format_source(Source("generated.net", formatted)) == formatted
    again = load_text(formatted, generated.fixed)
    assert model_bytes(inference_graph(again), weights) == model_bytes(inference_graph(net), weights)


@seeded(40)
@hypothesis.given(nets())
def test_generated_nets(generated):
    check_net(generated)
