"""Threads that split a batch exchange batch norm's statistics, and so train as one thread does."""

import threading

import numpy as np
import pytest
from graph_runs import always_splitting, assert_close, normal, random_weights

from netc.compiler.parallel import shared_work, stages, tensor_parallel
from netc.compiler.targets.cpu import loop_fusion
from netc.compiler.targets.cpu.target import Cpu
from netc.compiler.training import graphs
from netc.compiler.training.optimizers import Optimizer
from netc.runtime.backend.engine import Engine
from netc.runtime.backend.workers import Workers
from netc.runtime.step.stepper import Stepper
from netc.spec.loader import load_text

NET = """
block unit(n, s) {{ input x  output x -> conv(n, 3, stride = s, pad = 1, bias = false) -> batchnorm }}
net n {{
  input x: [N, 3, 9, 8]
  target label: int64[N]
  w = param([4, 5])
  a = x -> unit(5, 1) -> relu
  output y = {} -> dense(4)
  loss [y, label] -> cross_entropy(ignore = -1)
}}
"""
BODIES = [
    "a -> flatten",
    "(a + (a -> unit(5, 1))) -> relu -> maxpool(3, stride = 2) -> unit(4, 1) -> flatten",
    "[a -> unit(2, 2), a -> dropout -> unit(3, 2)] -> concat -> flatten -> dense(6) -> batchnorm -> tanh",
    "(a -> mean(1) -> batchnorm -> gru(5) -> select(1, -1))",
    # The second batch norm sees no examples, so there is nothing to exchange for it.
    "((a -> mean([2, 3])) @ (w -> batchnorm -> transpose([1, 0])))",
]


def batch(size, offset=0):
    rng = np.random.default_rng(size)
    # Examples differ in scale and level, so that a shard's own statistics are far from the batch's.
    x = normal(rng, (size, 3, 9, 8)) * rng.uniform(0.5, 2, (size, 1, 1, 1)) + normal(rng, (size, 3, 1, 1))
    return {"x": (x + offset).astype(np.float32), "label": np.arange(size) % 5 - 1}


def shards_of(stepper, size):
    return stepper._schedule({"N": size}, size, False).shards


@always_splitting()
def trained(net, threads, batches, target=None):
    stepper = Stepper(
        net,
        random_weights(net),
        Optimizer("momentum", clip=2),
        Engine(threads=threads, target=target),
    )
    losses = {f"loss {i}": stepper.step(arrays, 0.01) for i, arrays in enumerate(batches)}
    return losses | stepper.weights(), stepper


@pytest.mark.parametrize("body", BODIES)
def test_threads_give_one_threads_weights_and_statistics(body):
    net, batches = load_text(NET.format(body)), [batch(size) for size in (7, 3, 12, 7)]
    alone, _ = trained(net, 1, batches)
    for threads in 2, 3:
        found, stepper = trained(net, threads, batches)
        assert_close(found, alone, 1e-4, f"{threads} threads")
        shards = shards_of(stepper, 7)
        assert len(shards) == threads and len(shards[0].rounds) > 2


@pytest.mark.parametrize("by_batch", [False, True])
def test_one_thread_transforms_each_kernel_for_all(by_batch, monkeypatch):
    def timer(conv, method, estimate):
        # Shards of unequal length then share their kernels with some of the others only.
        side = 2 + conv.batch % 2 * by_batch
        return float(not str(method).startswith(f"winograd {side}"))

    target = Cpu(timer=timer)
    net = load_text(NET.format("a -> unit(6, 1) -> relu -> unit(4, 1) -> flatten -> dense(6)"))
    batches = [batch(size) for size in (7, 6, 12, 7)]
    alone, _ = trained(net, 1, batches)
    monkeypatch.setattr(tensor_parallel, "_LARGE", 40)
    rounds = len(shards_of(trained(net, 3, batches, target)[1], 7)[0].rounds)
    monkeypatch.setattr(shared_work, "_LARGE", 1)
    monkeypatch.setattr(shared_work, "_WORTH_A_STAGE", 1)
    for threads in 2, 3:
        found, stepper = trained(net, threads, batches, target)
        assert_close(found, alone, 1e-4, f"{threads} threads")
    assert [len(shard.rounds) for shard in shards_of(stepper, 7)] == [rounds + 1] * 3


@pytest.mark.parametrize("body", BODIES[1:4])
def test_large_tensors_end_stages_and_are_joined_in_place(body, monkeypatch):
    # HWNC is the layout that joins rows.
    monkeypatch.setattr("netc.runtime.backend.engine._block_width", lambda: 0)
    target = Cpu(timer=lambda conv, method, estimate: 1e12 if method is None else estimate)
    net, batches = load_text(NET.format(body)), [batch(size) for size in (7, 12, 7)]
    alone, _ = trained(net, 1, batches)
    monkeypatch.setattr(loop_fusion, "_LARGE", 100)
    monkeypatch.setattr(loop_fusion, "_PIECE", 200)
    monkeypatch.setattr(stages, "_LARGE", 100)
    joins, join = [], stages._Cutter._joins_in_place
    monkeypatch.setattr(stages._Cutter, "_joins_in_place", lambda *a: joins.append(join(*a)) or joins[-1])
    found, stepper = trained(net, 2, batches, target)
    assert_close(found, alone, 1e-4)
    assert max(map(len, shards_of(stepper, 7)[0].rounds)) > 1
    assert any(joins) or "gru" in body


def test_the_variance_of_values_far_from_zero_survives():
    net, arrays = load_text(NET.format("x -> batchnorm(momentum = 1) -> flatten")), batch(7, 3000)
    found, _ = trained(net, 2, [arrays])
    expected = arrays["x"].astype(float).var((0, 2, 3), ddof=1)
    np.testing.assert_allclose(found["batchnorm1.running_var"], expected, rtol=1e-3)


def test_many_batch_sizes_go_on_without_exchanges():
    net, batches = load_text(NET.format(BODIES[0])), [batch(size) for size in range(2, 12)]
    assert_close(trained(net, 2, batches)[0], trained(net, 1, batches)[0], 1e-4)


def test_a_step_whose_loss_is_not_finite_changes_nothing():
    net, broken = load_text(NET.format(BODIES[1])), batch(6)
    broken["x"][5, 0, 0, 0] = np.inf
    found, _ = trained(net, 2, [batch(6), broken, batch(6)])
    expected, _ = trained(net, 2, [batch(6), batch(6)])
    assert not np.isfinite(found["loss 1"])
    assert all(np.array_equal(found[name], expected[name]) for name in net.weights)


def test_a_stage_starts_when_the_one_before_has_ended():
    released, seen = threading.Event(), []
    first = [released.set, lambda: (released.wait(), seen.append("first"))]
    Workers(3).run(first, [lambda: seen.append("second")] * 3)
    assert seen == ["first"] + ["second"] * 3


@pytest.mark.parametrize("failing", [0, 1])
def test_a_failure_in_one_thread_stops_the_others(failing):
    workers, seen = Workers(2), []
    first = [lambda: None, lambda: None]
    first[failing] = lambda: 1 / 0
    with pytest.raises(ZeroDivisionError):
        workers.run(first, [lambda: seen.append("second")] * 2)
    workers.run([lambda: seen.append("again")] * 2)
    assert seen == ["again"] * 2


@pytest.mark.parametrize(
    ("body", "divided"),
    [
        ("x -> flatten -> dense(12) -> tanh -> dense(6, bias = false)", ["dense1", "dense2"]),
        ("a -> flatten -> dense(6) -> batchnorm -> relu -> dropout", ["dense1"]),
        # It sees several rows of each example.
        ("a -> mean(1) -> dense(6) -> mean(1)", []),
    ],
)
def test_large_dense_layers_are_divided_by_their_outputs(body, divided, monkeypatch):
    monkeypatch.setattr(tensor_parallel, "_LARGE", 40)
    net, batches = load_text(NET.format(body)), [batch(size) for size in (7, 1, 3, 12, 7)]
    alone, _ = trained(net, 1, batches)
    for threads in 2, 3:
        found, stepper = trained(net, threads, batches)
        assert_close(found, alone, 1e-4, f"{threads} threads")
        assert list(stepper._program.shards.matrices) == [f"{layer}.weight" for layer in divided]


def test_the_batch_is_split_only_among_threads_that_divide_the_rows(monkeypatch):
    monkeypatch.setattr(tensor_parallel, "_LARGE", 40)
    net = load_text(NET.format("a -> unit(64, 1) -> unit(64, 1) -> mean([2, 3]) -> dense(5)"))
    graph = graphs.backward(net, graphs.forward(net, ()))
    assert Cpu().training_shards(graph, {"N": 600}, "N", 5) == 5
    assert Cpu().training_shards(graph, {"N": 600}, "N", 4) == 1
