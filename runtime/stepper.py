"""One training step after another: gradients, then their reduction, then the update.

Threads and ranks share this one path. Each shard of a batch writes its gradients, already weighted by its
share of the examples, into a flat buffer; the reduction is their plain sum.
"""

import math
from collections.abc import Collection, Mapping
from functools import partial
from typing import Protocol

import numpy as np

from netc.compiler import pipeline, sharding, training
from netc.compiler.constants import Calculator
from netc.compiler.cpu.batches import training_shards
from netc.compiler.cpu.private import in_private_layouts, private_layouts
from netc.compiler.optimizers import Optimizer, state_name
from netc.compiler.rewrite import fix_sizes
from netc.runtime.builder import Builder
from netc.runtime.flat import FlatLayout
from netc.runtime.providers import CPU
from netc.runtime.session import Buffer, Call, Session
from netc.runtime.sizes import Sizes, Specialiser
from netc.runtime.updater import Updater
from netc.runtime.workers import Workers, core_count, even_parts
from netc.spec.errors import NetcError
from netc.spec.graph import Graph
from netc.spec.net import CheckedNet
from netc.spec.primitives.normalization import BatchStatisticsNorm
from netc.spec.primitives.scan import all_nodes

Arrays = Mapping[str, np.ndarray]
# A run sees two batch sizes, and its threads' shards up to four. Past this many, the batch stays symbolic.
_MOST_SESSIONS = 8


class Group(Protocol):
    """The processes that train together."""

    def sum(self, array: np.ndarray) -> None:
        """Replaces the array by its sum over all of them."""


class Stepper:
    """Owns the weights and the optimizer's state, in private layouts on their device."""

    def __init__(
        self,
        net: CheckedNet,
        weights: Arrays,
        optimizer: Optimizer,
        frozen: Collection[str] = (),
        seed: int = 0,
        provider: str = "cpu",
        threads: int | None = None,
        group: Group | None = None,
        builder: Builder | None = None,
    ) -> None:
        self.steps = 0
        self._net, self._seed, self._group = net, seed, group
        self._builder = builder = builder or Builder(provider)
        device = builder.device
        self._workers = Workers(threads or core_count())
        self._specialiser = Specialiser(net)

        graph, self._counts = training.forward(net, frozen), {}
        sharded = sharding.loss_splits(net)
        if group is not None and not sharded:
            help = "only sums and means over the batch may join its examples"
            raise NetcError(
                f"the loss of `{net.name}` mixes the examples of a batch, so ranks cannot share one", help
            )
        if sharded:
            graph, self._counts = sharding.shard(graph, net)
        graph = training.backward(net, graph, frozen)
        self._splits = sharded and device == CPU and not _has_batch_norm(graph)

        trained = training.trained(graph)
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
        self._graph = in_private_layouts(graph, orders)

        self._updater = Updater(optimizer, self._trained.size, builder, self._workers)
        self._updater.start(self._trained.pack(weights, self._updater.size))
        # A step reads the first and writes the second; then they trade places.
        self._statistics = [Buffer(self._running.pack(weights), device) for _ in range(2)]
        self._losses = Buffer(np.zeros(16 * self._workers.threads, np.float32), CPU)
        self._sessions: dict[tuple[Sizes, int], Session] = {}
        self._calls: dict[tuple[Session, int, Buffer], Call] = {}
        self._shard_counts: dict[Sizes, int] = {}

    def step(self, arrays: Arrays, lr: float, first_example: int = 0, batch: int | None = None) -> float:
        """One update; the loss from before it. If that is not finite, nothing changes.

        In a group, `arrays` are this process's examples, which may be none, of a batch of `batch`.
        """
        sizes = self._specialiser.sizes(arrays)
        examples = sizes.get(self._net.batch or "", 1)
        shared = {"seed": np.array((self._seed * 1_000_003 + self.steps) % 2**62, np.int64)}
        shared |= self._whole_counts(arrays, sizes)
        parts = even_parts(examples, self._shard_count(sizes)) if examples else []
        jobs = []
        for index, (start, stop) in enumerate(parts):
            feeds = (
                {name: array[start:stop] for name, array in arrays.items()}
                if len(parts) > 1
                else dict(arrays)
            )
            feeds[sharding.SHARE] = np.array((stop - start) / (batch or examples), np.float32)
            feeds[sharding.FIRST_EXAMPLE] = np.array(first_example + start, np.int64)
            session = self._session(sizes | pipeline.tuning_sizes(self._net, stop - start), len(parts))
            feeds = {name: array for name, array in (feeds | shared).items() if name in session.inputs}
            jobs.append(partial(self._call(session, index).run, feeds))
        if jobs:
            self._workers.run(jobs)
        loss = float(self._losses.read()[: 16 * len(parts) : 16].sum())
        shards = len(parts)
        if self._group is not None:
            loss, shards = self._sum_over(self._group, loss, shards), 1
        if math.isfinite(loss):
            self._updater.update(shards, self.steps + 1, lr)
            self._statistics.reverse()
            self.steps += 1
        return loss

    def _whole_counts(self, arrays: Arrays, sizes: dict[str, int]) -> dict[str, np.ndarray]:
        """What the losses divide by, where that depends on the targets. Every shard needs the whole batch's."""
        if not self._counts:
            return {}
        graph = fix_sizes(Graph("counts", self._net.inputs | self._net.targets, self._counts), sizes)
        compute = Calculator({}, {value: arrays[name] for name, value in graph.inputs.items()})
        counts = np.array([compute(value) for value in graph.outputs.values()], np.float32)
        if self._group is not None:
            self._group.sum(counts)
        return {name: np.array(count) for name, count in zip(self._counts, counts, strict=True)}

    def _shard_count(self, sizes: dict[str, int]) -> int:
        key = tuple(sizes.items())
        if self._splits and key not in self._shard_counts:
            self._shard_counts[key] = training_shards(
                self._graph, sizes, self._net.batch or "", self._workers.threads
            )
        return self._shard_counts.get(key, 1)

    def _session(self, sizes: dict[str, int], shards: int) -> Session:
        threads, others = self._workers.threads // shards, self._specialiser.fixed(sizes)
        key = (others + tuple(item for item in sizes.items() if item[0] == self._net.batch), threads)
        if key not in self._sessions and len(self._sessions) >= _MOST_SESSIONS:
            key = (others, threads)
        if key not in self._sessions:
            self._sessions[key] = self._builder.session(
                fix_sizes(self._graph, dict(key[0])), sizes, self._fixed, threads, flat=True
            )
        return self._sessions[key]

    def _call(self, session: Session, shard: int) -> Call:
        key = (session, shard, self._statistics[0])
        if key not in self._calls:
            call = self._calls[key] = Call(session)
            call.bind("loss", self._losses, 16 * shard)
            for name, offset in self._trained.offsets.items():
                call.bind(name, self._updater.weights, offset)
                call.bind(f"grad.{name}", self._updater.gradients(shard), offset)
            for name, offset in self._running.offsets.items():
                call.bind(name, self._statistics[0], offset)
                call.bind(f"next.{name}", self._statistics[1], offset)
        return self._calls[key]

    def _sum_over(self, group: Group, loss: float, shards: int) -> float:
        """Leaves the group's gradients in the first shard's buffer, and its statistics in the next ones'."""
        gradients = self._updater.gradients(0).read()
        for shard in range(1, shards):
            gradients += self._updater.gradients(shard).read()
        small = np.append(self._statistics[1].read(), np.float32(loss))
        for array in (gradients, small):
            if not shards:
                array.fill(0)
            group.sum(array)
        self._updater.gradients(0).write(gradients)
        self._statistics[1].write(small[:-1])
        return float(small[-1])

    def weights(self, average: bool = False) -> dict[str, np.ndarray]:
        """Every weight and statistic in its documented layout; with `average`, those that `ema` keeps."""
        trained = self._updater.slots["ema"] if average else self._updater.weights
        found = (
            self._fixed
            | self._trained.unpack(trained.read())
            | self._running.unpack(self._statistics[0].read())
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
        self._statistics[0].write(self._running.pack(state))
        for slot, buffer in self._updater.slots.items():
            buffer.write(
                self._trained.pack(
                    {name: state[state_name(slot, name)] for name in self._trained.offsets}, size
                )
            )
        self.steps = steps


def _has_batch_norm(graph: Graph) -> bool:
    return any(isinstance(node.op, BatchStatisticsNorm) for node in all_nodes(graph.nodes()))
