"""Large mirrored crops are sliced out, and equal those that are gathered."""

import numpy as np
import pytest

import netc
from netc.compiler.passes.modes import resolve
from netc.compiler.training.optimizers import Optimizer
from netc.runtime.backend.engine import Engine
from netc.runtime.step.stepper import Stepper
from netc.runtime.weights.loading import load_weights
from netc.spec.ir.graph import Graph
from netc.spec.ir.primitives.scan import Scan


@pytest.mark.parametrize(
    ("layers", "shape", "is_sliced"),
    [
        ("random_mirror", "[N, 2, 67, 72]", True),
        ("random_mirror -> random_crop([65, 70])", "[40, 2, 67, 72]", True),
        ("random_crop([66, 71]) -> random_mirror -> random_crop(65)", "[N, 2, H, W]", True),
        ("random_crop(66, pad = 2) -> random_mirror", "[N, 2, 67, 72]", False),
    ],
)
def test_slices_equal_gathers(layers, shape, is_sliced):
    net = netc.parse(f"net n {{ input x: {shape}  output y = x -> {layers} }}").checked
    inputs = net.inputs | {"seed": net.seed, "first": net.first_example}
    graph, engine = resolve(Graph("n", inputs, net.outputs), training=True), Engine(target="cpu")
    lowered = engine.lower(graph, {}, 2).graph
    assert any(isinstance(node.op, Scan) for node in lowered.nodes()) == is_sliced
    x = np.random.default_rng(0).random((40, 2, 67, 72), np.float32)
    arrays = {"x": x, "seed": np.array(3), "first": np.array(0)}
    found, expected = engine.load(lowered, {}, 2).run(arrays), engine.session(graph, {}).run(arrays)
    np.testing.assert_array_equal(found["y"], expected["y"])


@pytest.mark.parametrize("threads", [1, 2])
def test_a_step_on_sliced_crops_has_the_portable_loss(threads):
    net = netc.parse("""net n {
      input x: [N, 3, 70, 70]
      target label: int64[N]
      output y = x -> random_mirror -> random_crop(64) -> conv(8, 4, 4) -> batchnorm -> flatten -> dense(3)
      loss [y, label] -> cross_entropy
    }""").checked
    batch = {"x": np.random.default_rng(0).random((64, 3, 70, 70), np.float32), "label": np.arange(64) % 3}
    losses = []
    for target in ("cpu", "portable"):
        stepper = Stepper(net, load_weights(net, None), Optimizer(), Engine(threads=threads, target=target))
        losses.append([stepper.step(batch, 1e-3) for _ in range(2)])
    np.testing.assert_allclose(*losses, rtol=1e-4)
