"""Inference gives the same results at any batch size and on any number of threads."""

import hypothesis
import numpy as np
import pytest
from generated_nets import nets
from graph_runs import always_splitting, assert_close, normal, random_weights, real_shape, seeded

from netc.compiler.parallel.data_parallel import outputs_split
from netc.runtime.backend.engine import Engine
from netc.runtime.backend.executor import Executor
from netc.spec.ir.graph import Graph
from netc.spec.loader import load_text

EXAMPLES = 7


def in_batches(executor, arrays, batch):
    starts = range(0, len(next(iter(arrays.values()))), batch)
    return [executor.run({name: x[start : start + batch] for name, x in arrays.items()}) for start in starts]


def check_outputs(net, arrays):
    weights = random_weights(net)
    expected = Executor(net, weights, Engine(threads=1, target="portable")).run(arrays)
    for threads in (1, 3):
        executor = Executor(net, weights, Engine(threads=threads))
        for batch in (EXAMPLES, 3, 1):
            parts = in_batches(executor, arrays, batch)
            found = {name: np.concatenate([part[name] for part in parts]) for name in expected}
            assert_close(found, expected, 1e-4, f"batch {batch} on {threads} threads")


@seeded(25)
@hypothesis.given(nets())
def test_generated_nets_give_the_same_outputs(generated):
    net = load_text(generated.text, {name: size for name, size in generated.fixed.items() if name != "N"})
    hypothesis.assume(outputs_split(net))
    sizes, random, arrays = generated.sizes[-1] | {"N": EXAMPLES}, np.random.default_rng(0), {}
    for name, x in net.inputs.items():
        shape, (low, high) = real_shape(x, sizes), (1, sizes["T"]) if name == "lengths" else (0, 3)
        arrays[name] = (
            normal(random, shape) if x.dtype == "float32" else random.integers(low, high + 1, shape)
        )
    with always_splitting():
        check_outputs(net, arrays)


def test_a_net_whose_methods_change_with_the_batch_gives_the_same_outputs():
    layers = "for n in [32, 64] { conv(n, 3, pad = 1) -> batchnorm -> relu -> maxpool(2) }"
    net = load_text(f"net n {{ input x: [N, 16, 40, 40] output y = x -> {layers} -> flatten -> dense(5) }}")
    check_outputs(net, {"x": normal(np.random.default_rng(0), (EXAMPLES, 16, 40, 40))})


LOSSES = """net n {{
  input x: [N, 6]
  target a: int64[N]
  target b: int64[N]
  target w: [N, 3]
  output p = x -> dense(3)
  output q = x -> dense(4)
  first = [p, a] -> cross_entropy
  second = [q, b] -> cross_entropy(ignore = -1)
  {}
}}"""


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    "losses",
    [
        "loss second",
        "loss first\nloss second",
        "loss second * 0.3 + first",
        "loss (2 * (first - second / 4) + second + 1) / 3",
        "loss second + ((p * p) -> mean([0, 1]))",
        "loss first + ((p * w) -> sum([0, 1])) / (w -> sum([0, 1]))",
    ],
)
def test_each_term_of_a_loss_is_averaged_by_its_own_count(losses, threads):
    net, random = load_text(LOSSES.format(losses)), np.random.default_rng(0)
    weights = random_weights(net)
    arrays = {
        "x": normal(random, (EXAMPLES, 6)),
        "a": random.integers(0, 3, EXAMPLES),
        "b": np.array([-1, -1, -1, 2, -1, 0, 1]),
        "w": random.random((EXAMPLES, 3), np.float32) ** 4,
    }
    whole = Graph("loss", net.inputs | net.targets, {"loss": net.loss})
    expected = Engine().session(whole, weights).run(arrays)["loss"]
    executor = Executor(net, weights, Engine(threads=threads), with_loss=True)
    for batch in (EXAMPLES, 3, 1):
        with always_splitting():
            parts = in_batches(executor, arrays, batch)
        means, counts = (np.array([part[name] for part in parts]) for name in ("loss", "loss.count"))
        assert ((means * counts).sum(0) / counts.sum(0)).sum() == pytest.approx(expected, rel=1e-5)
