"""`pytest -m cuda`: the GPU gives PyTorch's outputs and gradients, and trains as the CPU does."""

import numpy as np
import pytest
import torch_layers
from case_nets import build, draw_inputs
from graph_runs import assert_close, float_inputs, normal, random_weights, real_shape, with_cotangents
from layer_cases import CASES

from netc.compiler import pipeline
from netc.compiler.training.optimizers import Optimizer
from netc.runtime.backend.cuda import nodes_on_cpu
from netc.runtime.backend.engine import Engine
from netc.runtime.backend.executor import Executor
from netc.runtime.step.stepper import Stepper
from netc.runtime.weights.loading import load_weights
from netc.spec.loader import load

pytestmark = pytest.mark.cuda


def on_gpu(graph, weights):
    session = Engine("cuda").load(graph, weights, 1)
    assert not nodes_on_cpu(session.native)
    return session


@pytest.mark.parametrize("symbolic", [False, True], ids=["fixed", "symbolic"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.text.removeprefix("x -> f: "))
def test_layers_on_the_gpu(case, symbolic):
    net, size_sets = build(case, symbolic)
    weights, rng = random_weights(net), np.random.default_rng(1)
    forward = on_gpu(pipeline.inference_graph(net, "cuda"), weights)
    backward = on_gpu(pipeline.gradient_graph(with_cotangents(net), (), float_inputs(net), "cuda"), {})
    for sizes in size_sets:
        arrays = weights | draw_inputs(case, sizes, rng)
        outputs = torch_layers.results(case.module, net, arrays)
        assert_close(forward.run(arrays), outputs, 1e-4)
        arrays |= {f"{name}.cotangent": normal(rng, y.shape) for name, y in outputs.items()}
        arrays["seed"] = np.array(5)
        assert_close(
            backward.run(arrays), torch_layers.results(case.module, net, arrays, training=True), 1e-4
        )


def draw_batch(net, examples, rng):
    sizes = {"N": examples, "T": 6, "S": 4, "H": 32, "W": 32}
    return {
        name: normal(rng, shape) if value.dtype == "float32" else rng.integers(1, 3, shape)
        for name, value in (net.inputs | net.targets).items()
        for shape in [real_shape(value, sizes)]
    }


@pytest.mark.parametrize("name", ["lenet5", "resnet20", "lstm_classifier", "tagger"])
def test_steps_follow_the_cpus(name):
    net, rng = load(f"zoo:{name}"), np.random.default_rng(0)
    weights, optimizer = load_weights(net, None), Optimizer("momentum", clip=1, ema=0.5)
    cpu, gpu = (Stepper(net, weights, optimizer, Engine(provider)) for provider in ("cpu", "cuda"))
    # A recording must take each new batch, and be right again after another batch size has run.
    for examples in (8, 8, 8, 3, 8):
        arrays = draw_batch(net, examples, rng)
        assert gpu.step(arrays, 0.01) == pytest.approx(cpu.step(arrays, 0.01), rel=1e-3)
    assert_close(gpu.state(), cpu.state(), 1e-2)


@pytest.mark.parametrize("precision", ["tf32", "fp16"])
@pytest.mark.parametrize("name", ["resnet20", "tagger"])
def test_lower_precisions(name, precision):
    net = load(f"zoo:{name}")
    weights, arrays = load_weights(net, None), draw_batch(net, 4, np.random.default_rng(0))
    found = Executor(net, weights, Engine("cuda", precision=precision)).run(arrays)
    assert_close(found, Executor(net, weights, Engine()).run(arrays), 1e-2)
