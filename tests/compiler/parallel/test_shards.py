"""Splitting a batch across threads changes nothing but the rounding."""

import numpy as np
import pytest
from graph_runs import Model, always_splitting, assert_close, model_bytes, normal, random_weights

from netc.compiler.parallel import data_parallel
from netc.compiler.parallel.collectives import collectives
from netc.compiler.pipeline import gradient_graph
from netc.compiler.training import graphs
from netc.compiler.training.optimizers import Optimizer
from netc.runtime.backend.engine import Engine
from netc.runtime.step import stepper
from netc.spec.loader import load_text

NET = """
block cell {{ input x  input h  y = [x, h] -> concat -> dropout -> dense(3) -> tanh  output y  output y }}
block each(f) {{ input x  output x -> f }}
block centred {{ input x  output x - (x -> mean(0, keep = true)) }}
net shards {{
  input x: [N, T, 4]
  target tags: int64[N, T]
  w = param([4, 3])
  output y = {}
  ce = [y, tags] -> cross_entropy(ignore = -1)
  loss {}
}}
"""
ALL = "([0, 1, 2])"
SPLIT = [
    ("x @ w", "ce"),
    ("x @ w", f"(y ** 2) -> sum{ALL}"),
    ("x @ w", f"((y ** 2) -> sum{ALL}) / N / T + ((w ** 2) -> mean([0, 1])) * N"),
    ("x @ w", "0.5 * ce + 0.1 * ((w ** 2) -> sum([0, 1])) + 2"),
    (
        "x @ w",
        "ce - ([y, y * 0.5 + 1] -> mse) / 3"
        " + ([y -> select(1, 0), tags -> select(1, 0)] -> cross_entropy(ignore = -1))",
    ),
    ("x @ w", "(y ** 2) -> mean(0) -> sum([0, 1])"),
    ("x @ w", "((y ** 2) -> sum([0, 2]) -> mean(0)) * (w -> exp -> mean([0, 1]))"),
    ("x @ w", "[y -> reshape([N * T, 3]) -> dropout, tags -> reshape([-1])] -> cross_entropy(ignore = -1)"),
    ("(x -> dropout(0.3)) @ (w -> dropout(0.3))", "ce"),
    ("(x -> dense(40) -> dropout -> dense(4)) @ w", "ce"),
    ("(x + (x -> random_normal)) @ w", "ce"),
    ("(x @ w) -> scan(cell, [3])", "ce"),
    ("(x @ w) -> attention(1) -> gru(3)", "ce"),
    ("(x @ w) / N", "ce"),
    ("x @ w", "[y, tags -> scan(each(identity), [])] -> cross_entropy(ignore = -1)"),
]
# Sums over the batch that reach the loss by other ways, which takes an all-reduce.
REDUCED = [
    ("x @ w", "ce ** 2"),
    ("x @ w", "ce -> sqrt"),
    ("x @ w", f"ce * (y -> mean{ALL})"),
    ("x @ w", f"ce / (y -> exp -> sum{ALL})"),
    ("x @ w", "(y -> mean(0) -> abs) -> sum([0, 1])"),
    ("(x @ w) -> centred", "ce"),
    ("(x @ w) -> centred -> tanh -> centred", "ce * N"),
]
WHOLE = [
    ("x @ w", "y -> select(0, 0) -> tanh -> sum([0, 1])"),
    ("(x @ w) -> softmax(0)", "ce"),
    ("(x @ w) -> scan(each(centred), [])", "ce"),
    ("(x @ w) -> reshape([T, N, 3]) -> transpose([1, 0, 2])", "ce"),
    ("(x @ w) -> transpose([1, 0, 2]) -> gru(3) -> transpose([1, 0, 2])", "ce"),
    ("(x @ w) -> transpose([1, 0, 2]) -> dropout -> transpose([1, 0, 2])", "ce"),
    ("x @ w", "((y -> mean(1)) @ (y -> mean(1) -> transpose([1, 0]))) -> tanh -> mean([0, 1])"),
]


def batches():
    """Seven examples make uneven shards, the first with no label that counts; two leave a thread idle."""
    rng = np.random.default_rng(0)
    for size in 7, 2, 7:
        tags = rng.integers(-1, 3, (size, 5))
        tags[: size // 2] = -1
        yield {"x": normal(rng, (size, 5, 4)), "tags": tags}


@always_splitting()
def trained(net, threads):
    run = stepper.Stepper(net, random_weights(net), Optimizer("momentum", clip=2), Engine(threads=threads))
    return {f"loss {i}": run.step(batch, 0.05) for i, batch in enumerate(batches())} | run.weights()


@pytest.mark.parametrize(("output", "loss"), SPLIT + REDUCED + WHOLE)
def test_threads_give_the_same_weights(output, loss):
    net = load_text(NET.format(output, loss))
    shard = data_parallel.shard_graph(graphs.forward(net, ()), net)
    assert (shard is None) == ((output, loss) in WHOLE)
    assert shard is None or bool(collectives(shard.graph, "N")) == ((output, loss) in REDUCED)
    alone = trained(net, 1)
    for threads in (2, 3) if shard else (3,):
        assert_close(trained(net, threads), alone, 1e-5, f"{threads} threads")
    # One thread also takes the loss of a shard, so the plain graph is the judge of that.
    model = Model(model_bytes(gradient_graph(net), {}))
    plain = model(next(batches()) | random_weights(net) | {"seed": np.array(0)})
    assert alone["loss 0"] == pytest.approx(plain["loss"], rel=1e-5)


def test_a_batch_norm_that_the_loss_does_not_reach_keeps_its_statistics():
    net = load_text("""net n {
      input x: [N, T, 4]
      target tags: int64[N, T]
      y = x -> dense(3)
      output z = y -> mean(1) -> batchnorm
      loss [y, tags] -> cross_entropy(ignore = -1)
    }""")
    before, after = random_weights(net), trained(net, 2)
    assert net.updates and all(np.array_equal(after[name], before[name]) for name in net.updates)


def test_batch_norm_sees_the_whole_batch():
    net = load_text(NET.format("(x @ w) -> scan(each(batchnorm(0.1)), [])", "ce"))
    assert_close(trained(net, 3), trained(net, 1), 1e-5)


@pytest.mark.parametrize(
    ("output", "splits"), [("(x @ w) -> gru(3)", True), ("(x @ w) -> centred", False), ("(x @ w) * N", False)]
)
def test_outputs_split_unless_examples_meet(output, splits):
    assert data_parallel.outputs_split(load_text(NET.format(output, "ce"))) == splits
