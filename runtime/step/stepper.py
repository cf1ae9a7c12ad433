"""One training step after another: gradients, then their reduction, then the update.

Threads and ranks share this one path. Each shard of a batch writes its gradients, already weighted by its
share of the examples, into a flat buffer; the reduction is their plain sum.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from netc.compiler.parallel import data_parallel
from netc.compiler.passes.constant_folding import ConstantFolder
from netc.compiler.passes.rewrite import fix_sizes
from netc.compiler.targets.cpu.weight_layouts import in_private_layouts, private_layouts
from netc.compiler.training import graphs
from netc.compiler.training.optimizers import Optimizer, state_name
from netc.runtime.backend.devices import CPU
from netc.runtime.backend.engine import Engine
from netc.runtime.backend.session import Buffer
from netc.runtime.backend.workers import Workers, core_count
from netc.runtime.step.flat import LINE, FlatLayout
from netc.runtime.step.shards import Sharder
from netc.runtime.step.updater import Updater
from netc.spec.ir.graph import Graph, Value
from netc.spec.ir.net import CheckedNet
from netc.spec.support.errors import NetcError

Arrays = Mapping[str, np.ndarray]


class Group(Protocol):
    """The processes that train together."""

    def sum(self, array: np.ndarray) -> None:
        """Replaces the array by its sum over all of them."""


class _Memory(NamedTuple):
    """Where the gradient graph's stored inputs and its outputs lie."""

    trained: FlatLayout
    updater: Updater
    running: FlatLayout
    statistics: Buffer
    # Each shard's share of the next statistics.
    next: list[Buffer]
    losses: Buffer

    def find(self, shard: int, name: str) -> tuple[Buffer, int]:
        if name in self.trained:
            return self.updater.weights, self.trained.offsets[name]
        if name in self.running:
            return self.statistics, self.running.offsets[name]
        kind, _, weight = name.partition(".")
        if kind == "grad":
            return self.updater.gradients(shard), self.trained.offsets[weight]
        return (self.next[shard], self.running.offsets[weight]) if weight else (self.losses, LINE * shard)


class Stepper:
    """Owns the weights and the optimizer's state, in private layouts on their device."""

    def __init__(
        self,
        net: CheckedNet,
        weights: Arrays,
        optimizer: Optimizer,
        engine: Engine,
        frozen: Collection[str] = (),
        seed: int = 0,
        group: Group | None = None,
    ) -> None:
        self.steps = 0
        self._net, self._seed, self._group = net, seed, group
        self._builder = builder = engine.builder()
        device = builder.device
        self._workers = Workers(engine.threads or core_count())

        graph = graphs.forward(net, frozen)
        self._counts: dict[str, Value] = {}
        sharded = data_parallel.loss_splits(net)
        if group is not None and not sharded:
            help = "only sums and means over the batch may join its examples"
            raise NetcError(
                f"the loss of `{net.name}` mixes the examples of a batch, so ranks cannot share one", help
            )
        if sharded:
            graph, self._counts = data_parallel.shard(graph, net)
        graph = graphs.backward(net, graph, frozen)

        trained = graphs.trained(graph)
        orders = private_layouts(graph, trained) if device == CPU else {}
        self._trained = FlatLayout({name: net.weight(name).shape for name in trained}, orders)
        self._running = FlatLayout(
            {name: net.weight(name).shape for name in net.updates if name in graph.inputs}
        )
        self._fixed = {
            name: weights[name]
            for name in net.weights
            if name not in self._trained and name not in self._running
        }
        graph.inputs = {name: value for name, value in graph.inputs.items() if name not in self._fixed}
        graph = in_private_layouts(graph, orders)

        self._updater = Updater(optimizer, self._trained.size, builder, self._workers.threads)
        self._updater.start(self._trained.pack(weights, self._updater.size))
        # Buffers keep their places, as a CUDA graph needs.
        self._statistics = Buffer(self._running.pack(weights), device)
        threads = self._workers.threads
        self._next = [Buffer(self._running.pack(weights), device) for _ in range(threads)]
        self._losses = Buffer(np.zeros(LINE * threads, np.float32), CPU)
        memory = _Memory(
            self._trained, self._updater, self._running, self._statistics, self._next, self._losses
        )
        stored = {*self._trained.offsets, *self._running.offsets}
        self._sharder = Sharder(net, graph, self._fixed, stored, memory.find, builder, threads, sharded)

    def expect_varying_sizes(self) -> None:
        """Keeps sizes symbolic, so that a step's rounding cannot depend on which of them came first."""
        self._sharder.expect_varying_sizes()

    def step(self, arrays: Arrays, lr: float, first_example: int = 0, batch: int | None = None) -> float:
        """One update; the loss from before it. If that is not finite, nothing changes.

        In a group, `arrays` are this process's examples, which may be none, of a batch of `batch`.
        """
        sizes = self._sharder.specialiser.sizes(arrays)
        shards = self._sharder.shards(sizes)
        shared = {"seed": np.array((self._seed * 1_000_003 + self.steps) % 2**62, np.int64)}
        shared |= self._whole_counts(arrays, sizes)
        jobs = []
        for shard in shards:
            _, start, stop = shard
            feeds = shared | {name: x[start:stop] if len(shards) > 1 else x for name, x in arrays.items()}
            feeds[data_parallel.SHARE] = np.array((stop - start) / (batch or shards[-1].stop), np.float32)
            feeds[data_parallel.FIRST_EXAMPLE] = np.array(first_example + start, np.int64)
            jobs.append(shard.jobs(feeds))
        stages, count = list(zip(*jobs, strict=True)), len(shards)
        if self._group is not None:
            self._workers.run(*stages)
            self._sum_over(self._group, count)
            stages, count = [], 1
        losses = self._losses.read()[: LINE * count : LINE]
        update = self._updater.stages(count, self.steps + 1, lr, lambda: math.isfinite(sum(losses.tolist())))
        self._workers.run(*stages, *update)
        if math.isfinite(loss := sum(losses.tolist())):
            if self._running.size:
                self._statistics.copy(_added_up(self._next[:count]))
            self.steps += 1
        return loss

    def _whole_counts(self, arrays: Arrays, sizes: dict[str, int]) -> dict[str, np.ndarray]:
        """What the losses divide by over the whole batch, where that depends on the targets."""
        if not self._counts:
            return {}
        graph = fix_sizes(Graph("counts", self._net.inputs | self._net.targets, self._counts), sizes)
        compute = ConstantFolder({}, {value: arrays[name] for name, value in graph.inputs.items()})
        counts = np.array([compute(value) for value in graph.outputs.values()], np.float32)
        if self._group is not None:
            self._group.sum(counts)
        return {name: np.array(count) for name, count in zip(self._counts, counts, strict=True)}

    def _sum_over(self, group: Group, shards: int) -> None:
        """Leaves the group's loss, gradients and statistics in the place of the first shard's."""
        gradients = _added_up([self._updater.gradients(shard) for shard in range(max(1, shards))]).read()
        losses = self._losses.read()
        small = np.append(_added_up(self._next[: max(1, shards)]).read(), losses[: LINE * shards].sum())
        for array in (gradients, small):
            if not shards:
                array.fill(0)
            group.sum(array)
        self._updater.gradients(0).write(gradients)
        self._next[0].write(small[:-1])
        losses[0] = small[-1]

    def weights(self, average: bool = False) -> dict[str, np.ndarray]:
        """Every weight and statistic in its documented layout; with `average`, those that `ema` keeps."""
        trained = self._updater.slots["ema"] if average else self._updater.weights
        found = (
            self._fixed | self._trained.unpack(trained.read()) | self._running.unpack(self._statistics.read())
        )
        return {name: found[name] for name in self._net.weights}

    def state(self) -> dict[str, np.ndarray]:
        """The weights, with the optimizer's state."""
        state = self.weights()
        for slot, buffer in self._updater.slots.items():
            state |= {
                state_name(slot, name): array for name, array in self._trained.unpack(buffer.read()).items()
            }
        return state

    def restore(self, state: Arrays, steps: int) -> None:
        size = self._updater.size
        self._updater.weights.write(self._trained.pack(state, size))
        self._statistics.write(self._running.pack(state))
        for slot, buffer in self._updater.slots.items():
            buffer.write(
                self._trained.pack(
                    {name: state[state_name(slot, name)] for name in self._trained.offsets}, size
                )
            )
        self.steps = steps


def _added_up(buffers: Sequence[Buffer]) -> Buffer:
    """The first, with the others added to it. There are several only on the CPU."""
    for other in buffers[1:]:
        buffers[0].read()[...] += other.read()
    return buffers[0]
