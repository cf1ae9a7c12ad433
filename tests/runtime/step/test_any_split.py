"""Training does not depend on the number of threads or ranks, or on how they split a batch."""

from itertools import pairwise

import hypothesis
import numpy as np
import pytest
from graph_runs import always_splitting, assert_close, normal, random_weights, seeded
from thread_ranks import on_ranks

from netc.compiler.parallel import tensor_parallel
from netc.compiler.training.optimizers import Optimizer
from netc.runtime.backend.engine import Engine
from netc.runtime.step.stepper import Stepper
from netc.spec.loader import load_text
from netc.spec.support.errors import NetcError

NET = """
block centred {{ input x  output x - (x -> mean(0, keep = true)) }}
block residual(f) {{ input x  output x + (x -> f) }}
block along_time(f) {{ input x  output x -> transpose([0, 2, 1]) -> f -> transpose([0, 2, 1]) }}
block each(f) {{ input x  output x -> f }}
net n {{
  input x: [N, {steps}, 6]
  {lengths}
  target tags: int64[N, {steps}]
  target label: int64[N]
  h = {source} -> {body}
  output y = h -> dense(3)
  output z = h -> mean(1) -> {head} -> dense(6) -> tanh -> dense(3)
  tagging = [y, tags] -> cross_entropy(ignore = -1)
  labelling = [z, label] -> cross_entropy
  loss {loss}
}}
"""
# Each takes and gives [N, T, 6].
BLOCKS = [
    "dense(6) -> tanh",
    "dropout(0.3)",
    "layernorm",
    "centred",
    "along_time(batchnorm)",
    "along_time(conv(6, 3, pad = 1, bias = false) -> batchnorm -> tanh)",
    "residual(along_time(batchnorm -> conv(6, 1)) -> tanh)",
    "residual(attention(2))",
]
HEADS = ["identity", "batchnorm(0.1)", "centred", "dropout"]
LOSSES = [
    "tagging + labelling",
    "labelling",
    "tagging * labelling",
    "labelling + ((z * z) -> sum([0, 1]) -> sqrt) / N",
]


def spec(body, head="identity", loss="tagging + labelling", steps="T", padded=False):
    lengths, source = ("input lengths: int64[N]", "[x, lengths] -> padded") if padded else ("", "x")
    return load_text(NET.format(body=body, head=head, loss=loss, steps=steps, lengths=lengths, source=source))


def batch(net, rng, examples, steps):
    # Examples differ in scale and level, so that a shard's own statistics are far from the batch's.
    x = normal(rng, (examples, steps, 6)) * (1 + normal(rng, (examples, 1, 1)) / 3) + normal(
        rng, (examples, 1, 6)
    )
    arrays = {"x": x, "tags": rng.integers(-1, 3, (examples, steps)), "label": rng.integers(0, 3, examples)}
    return arrays | ({"lengths": rng.integers(1, steps + 1, examples)} if "lengths" in net.inputs else {})


@always_splitting()
def trained(net, batches, threads, cuts=None, varying=False):
    """Each rank's losses and state. `threads` has a number for each, and `cuts` divides each batch."""

    def work(ranks):
        optimizer, engine = Optimizer("momentum", clip=2, ema=0.5), Engine(threads=threads[ranks.rank])
        stepper, losses = Stepper(net, random_weights(net), optimizer, engine, seed=3, group=ranks), {}
        if varying:
            stepper.expect_varying_sizes()
        for step, arrays in enumerate(batches):
            whole = len(arrays["x"])
            start, stop = list(pairwise([0, *(cuts[step] if cuts else []), whole]))[ranks.rank]
            mine = {name: array[start:stop] for name, array in arrays.items()}
            losses[f"loss {step}"] = stepper.step(mine, 0.02, start, whole)
        return losses | stepper.state()

    return on_ranks(len(threads), work)


def assert_as_alone(net, batches, threads, cuts, varying=False):
    (alone,), (first, *others) = trained(net, batches, [1]), trained(net, batches, threads, cuts, varying)
    assert_close(first, alone, 1e-4, f"threads {threads}, cuts {cuts}")
    for other in others:
        assert_close(other, first, 0, "the ranks have drifted apart")


@seeded(8)
@hypothesis.given(hypothesis.strategies.integers(0, 2**32))
def test_generated_nets_and_splits(seed):
    rng = np.random.default_rng(seed)
    body, is_fixed = " -> ".join(rng.choice(BLOCKS, 2)), rng.random() < 0.4
    padded = rng.random() < 0.5 and "centred" not in body
    net = spec(body, rng.choice(HEADS), rng.choice(LOSSES), 5 if is_fixed else "T", padded)
    sizes = [int(rng.integers(5, 10))] * 2 + [int(rng.integers(3, 6))]
    batches = [batch(net, rng, size, 5 if is_fixed else int(rng.integers(2, 7))) for size in sizes]
    threads = rng.integers(1, 4, rng.integers(1, 4)).tolist()
    cuts = [sorted(rng.integers(0, size + 1, len(threads) - 1).tolist()) for size in sizes]
    hypothesis.note(f"{body}, {sizes}")
    assert_as_alone(net, batches, threads, cuts, varying=rng.random() < 0.3)


def test_more_sizes_than_get_sessions_of_their_own():
    net, rng = spec(BLOCKS[5], HEADS[1]), np.random.default_rng(0)
    batches = [
        batch(net, rng, size, steps)
        for size, steps in zip(range(3, 12), [2, 9, 3, 4, 5, 6, 7, 1, 30], strict=True)
    ]
    assert_as_alone(net, batches, [1, 1], [[len(arrays["x"]) // 2] for arrays in batches])


def test_ranks_with_and_without_divided_matrices(monkeypatch):
    monkeypatch.setattr(tensor_parallel, "_LARGE", 30)
    net = spec("along_time(batchnorm)", HEADS[1], steps=4)
    batches = [batch(net, np.random.default_rng(0), 7, 4)] * 2
    assert_as_alone(net, batches, [2, 1, 3], [[3, 4], [7, 7]])


@pytest.mark.parametrize("cell", ["batchnorm", "centred"])
def test_a_scan_in_which_examples_meet_needs_a_fixed_length(cell):
    body, rng = f"dense(6) -> scan(each({cell}), [])", np.random.default_rng(0)
    net = spec(body, steps=3)
    assert_as_alone(net, [batch(net, rng, 5, 3)], [1, 2], [[1]])
    with pytest.raises(NetcError, match="ranks cannot share one"):
        trained(spec(body), [], [1, 1])
