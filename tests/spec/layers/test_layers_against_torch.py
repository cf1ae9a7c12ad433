"""Every case of the table gives PyTorch's outputs and gradients, however it is compiled."""

import numpy as np
import pytest
import torch_layers
from case_nets import build, draw_inputs
from graph_runs import (
    assert_close,
    every_model,
    float_inputs,
    normal,
    random_weights,
    real_shape,
    with_cotangents,
)
from layer_cases import CASES

from netc.spec.layers import LAYERS


def compare(models, arrays, expected):
    found = {name: model(arrays) for name, model in models.items()}
    for name, results in found.items():
        if name.startswith("portable"):
            assert_close(results, expected, 1e-5, name)
        else:
            assert_close(results, found["portable, plain"], 1e-4, name)


@pytest.mark.parametrize("symbolic", [False, True], ids=["fixed", "symbolic"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.text.removeprefix("x -> f: "))
def test_outputs_and_gradients(case, symbolic):
    net, size_sets = build(case, symbolic)
    weights, rng = random_weights(net), np.random.default_rng(1)
    forward = every_model(net, weights)
    backward = every_model(with_cotangents(net), {}, float_inputs(net))
    for sizes in size_sets:
        arrays = weights | draw_inputs(case, sizes, rng)
        outputs = torch_layers.results(case.module, net, arrays)
        assert {name: y.shape for name, y in outputs.items()} == {
            name: real_shape(y, sizes) for name, y in net.outputs.items()
        }
        compare(forward, arrays, outputs)
        arrays |= {f"{name}.cotangent": normal(rng, y.shape) for name, y in outputs.items()}
        arrays["seed"] = np.array(5)
        compare(backward, arrays, torch_layers.results(case.module, net, arrays, training=True))


def test_the_table_has_every_layer_and_setting():
    # Initial weights and augmentation are random, and have tests of their own.
    wanted = {
        (name, setting)
        for name, layer in LAYERS.items()
        for setting in [None, *layer.model_fields]
        if setting != "init" and layer.__module__ != "netc.spec.layers.augment"
    }
    for case in CASES:
        for step in build(case, symbolic=False)[0].root.walk():
            if step.kind == "layer":
                wanted -= {(step.title, setting) for setting in [None, *step.settings.model_fields_set]}
    assert not wanted
