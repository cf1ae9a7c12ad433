"""Layers in whole nets: their ONNX operators, split batches, buffers, and names that a spec defines too."""

import numpy as np
import onnx
import pytest
from graph_runs import (
    Model,
    assert_close,
    executed,
    model_bytes,
    normal,
    random_weights,
    real_shape,
    stepped,
    with_cotangents,
)
from marked_specs import build

from netc.compiler.pipeline import gradient_graph, inference_graph
from netc.compiler.training.optimizers import Optimizer
from netc.runtime.backend.engine import Engine
from netc.runtime.step.stepper import Stepper
from netc.spec.layers import FAMILIES, LAYERS, defined_in

OPERATORS = {
    "hardswish": "HardSwish",
    "hardsigmoid": "HardSigmoid",
    "elu": "Elu",
    "selu": "Selu",
    "prelu(true)": "PRelu",
    "softplus": "Softplus",
    "clamp(max = 1)": "Clip",
    "amin(1)": "ReduceMin",
    "argmax(1, keep = true)": "ArgMax",
    "cumsum(1)": "CumSum",
    "flip([2, 3])": "Slice",
    "slice(2, 1, step = 2)": "Slice",
    'pad(1, mode = "reflect")': "Pad",
    'resize(9, "bicubic")': "Resize",
    "pixel_shuffle(2)": "DepthToSpace",
    "dense(3, axis = 1)": "Conv",
    "layernorm(axis = -1, bias = false)": "LayerNormalization",
    "drop_path(0.5) -> detach -> relu": "Relu",
}


@pytest.mark.parametrize("layer", OPERATORS)
def test_it_exports_as_one_operator(layer):
    net = build(f"input x: [2, 4, 6, 6]\noutput y = x -> {layer}")
    model = onnx.load_from_string(model_bytes(inference_graph(net), random_weights(net)))
    assert [node.op_type for node in model.graph.node] == [OPERATORS[layer]]


def arrays_for(net, seed=0):
    rng, arrays = np.random.default_rng(seed), random_weights(net) | {"seed": np.array(0)}
    for name, x in (net.inputs | net.targets).items():
        sizes = real_shape(x, {"N": 5})
        arrays[name] = normal(rng, sizes) if x.dtype == "float32" else rng.integers(0, 3, sizes)
    return arrays


ACROSS_THE_BATCH = [
    "h -> cumsum(0)",
    "h -> flip(0)",
    "h -> roll(1, 0)",
    "h - (h -> amin(0, keep = true))",
    "h * (h -> argmax(0, keep = true))",
    "h -> l2_normalize(0)",
    "h -> layernorm(axis = 0, affine = false)",
    'h -> pad([[1, 0]], mode = "replicate", axes = 0) -> slice(0, 0, N)',
    "[h, h] -> concat(0) -> slice(0, 0, step = 2)",
    "h * (arange(N) -> reshape([N, 1, 1]))",
]
LOSSES = [
    "[h, label] -> cross_entropy(0.1, 1, [3, 1, 0.5])",
    "[h, x -> argmax(2)] -> cross_entropy(ignore = 1)",
    "[h, label] -> focal(weights = [3, 1, 0.5])",
    "[h, label] -> dice(ignore = 0)",
    "[h, x -> softmax] -> kl_divergence",
    "[h -> select(2, 0), label] -> binary_cross_entropy(2, ignore = 2)",
    "[h, x > 0] -> binary_focal(alpha = 0.3)",
    "[h, x >= 0] -> binary_dice",
    "[h, x] -> huber",
    "[h, label -> slice(1, 0, 2)] -> ctc",
    "h -> amin([0, 1, 2])",
    "[h -> drop_path(0.5), x] -> mse",
]


@pytest.mark.parametrize("text", ACROSS_THE_BATCH)
def test_threads_give_the_outputs_of_the_whole_batch(text):
    net = build(f"input x: [N, 4, 3]\nh = x -> dense(3)\noutput y = {text}")
    arrays = arrays_for(net)
    assert_close(executed(net, arrays), Model(model_bytes(inference_graph(net), arrays))(arrays), 1e-5)


@pytest.mark.parametrize("text", LOSSES)
def test_threads_give_the_gradients_of_the_whole_batch(text):
    target = "target label: int64[N, 4]\n" * ("label" in text)
    net = build(f"input x: [N, 4, 3]\n{target}output h = x -> dense(3)\nloss {text}")
    arrays = arrays_for(net)
    assert_close(stepped(net, arrays), Model(model_bytes(gradient_graph(net), {}))(arrays), 1e-5)


def test_drop_path_drops_whole_examples():
    net = with_cotangents(build("input x: [N, 3, 2, 2]\noutput y = x -> drop_path(0.25)"))
    ones = np.ones((4000, 3, 2, 2), np.float32)
    model = Model(model_bytes(gradient_graph(net, wrt=["x"]), {}))
    factors = model({"x": ones, "y.cotangent": ones, "seed": np.array(1)})["grad.x"].reshape(4000, -1)
    assert (factors == factors[:, :1]).all()
    assert np.unique(factors) == pytest.approx([0, 1 / 0.75])
    assert (factors == 0).mean() == pytest.approx(0.25, abs=0.03)


def test_labels_that_do_not_fit_make_ctc_infinite():
    net = build(
        "input x: [N, 2, 3]\ntarget text: int64[N, 2]\noutput y = x -> dense(3)\nloss [y, text] -> ctc"
    )
    model, arrays = Model(model_bytes(gradient_graph(net), {})), arrays_for(net)
    assert np.isfinite(model(arrays | {"text": np.tile([1, 2], (5, 1))})["loss"])
    # A repeated label needs a blank in between, and so a third step.
    assert model(arrays | {"text": np.tile([1, 1], (5, 1))})["loss"] == np.inf


def test_training_leaves_a_buffer_alone():
    net = build("""
        input x: [N, 3]
        table = param([1, 3], init = 0.5, trainable = false)
        scale = param([1, 3], init = 2)
        output y = x * scale + table
        loss [y, x] -> mse
    """)
    assert [net.weight(name).init[:2] for name in net.weights] == [("constant", 0.5), ("constant", 2)]
    arrays = arrays_for(net)
    stepper = Stepper(net, arrays, Optimizer("adamw", weight_decay=0.5, ema=0.5), Engine(threads=2))
    stepper.step({"x": arrays["x"]}, lr=0.1)
    state = stepper.state()
    assert (state["table"] == arrays["table"]).all()
    assert (state["scale"] != arrays["scale"]).all()


@pytest.mark.parametrize("family", FAMILIES)
def test_the_table_of_families_has_every_layer(family):
    # The checker applies `param` itself.
    assert [name for name in defined_in(family) if name != "param"] == FAMILIES[family].split()


@pytest.mark.parametrize("name", sorted(LAYERS.keys() - {"dense"}))
def test_a_spec_may_use_a_layers_name_for_its_own(name):
    net = build(f"""
        block {name}(units, axis = 3) = dense(units * axis)
        net n {{ input x: [N, 8]  output y = x -> {name}(2, axis = 5) }}
    """)
    assert {name: value.shape for name, value in net.weights.items()} == {
        f"{name}1.dense1.weight": (10, 8),
        f"{name}1.dense1.bias": (10,),
    }
    bound = build(f"input x: [N, 8]\n{name} = x -> dense(3)\noutput y = {name} * 2")
    assert repr(bound.outputs["y"]) == "[N, 3]"
    constant = build(f"const {name} = 7\nnet n {{ input x: [N, 8]  output y = x -> dense({name}) }}")
    assert repr(constant.outputs["y"]) == "[N, 7]"
