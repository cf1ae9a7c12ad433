"""One training step after another: gradients, then their reduction, then the update.

Threads and ranks share this one path. Each shard of a batch writes its gradients, already weighted by its
share of the examples, into a flat buffer; the reduction is their plain sum.
"""

import math
from collections.abc import Collection, Mapping
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from netc.compiler import pipeline, sharding, training
from netc.compiler.constants import Calculator
from netc.compiler.cpu.batches import training_shards
from netc.compiler.cpu.private import in_private_layouts, private_layouts
from netc.compiler.optimizers import Optimizer, state_name
from netc.compiler.rewrite import fix_sizes
from netc.runtime.builder import Builder
from netc.runtime.flat import LINE, FlatLayout
from netc.runtime.providers import CPU
from netc.runtime.session import Buffer, Call, Session
from netc.runtime.sizes import Sizes, Specialiser, nearby
from netc.runtime.updater import Updater
from netc.runtime.workers import Workers, core_count, even_parts
from netc.spec.errors import NetcError
from netc.spec.graph import Graph, Value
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


class _Shard(NamedTuple):
    call: Call
    # The names of its inputs, and the examples that it takes.
    names: Collection[str]
    start: int
    stop: int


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

        graph = training.forward(net, frozen)
        self._counts: dict[str, Value] = {}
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
        # A step reads the first and writes the second. They keep their places, as a CUDA graph needs.
        self._statistics = [Buffer(self._running.pack(weights), device) for _ in range(2)]
        self._losses = Buffer(np.zeros(LINE * self._workers.threads, np.float32), CPU)
        self._sessions: dict[tuple[Sizes, int, int], list[Session]] = {}
        self._calls: dict[tuple[Session, int], Call] = {}
        self._plans: dict[Sizes, list[_Shard]] = {}

    def expect_varying_sizes(self) -> None:
        """Keeps sizes symbolic, so that a step's rounding cannot depend on which of them came first."""
        self._specialiser.varying = True
        self._plans.clear()

    def step(self, arrays: Arrays, lr: float, first_example: int = 0, batch: int | None = None) -> float:
        """One update; the loss from before it. If that is not finite, nothing changes.

        In a group, `arrays` are this process's examples, which may be none, of a batch of `batch`.
        """
        sizes = self._specialiser.sizes(arrays)
        shards = self._plan(sizes)
        shared = {"seed": np.array((self._seed * 1_000_003 + self.steps) % 2**62, np.int64)}
        shared |= self._whole_counts(arrays, sizes)

        def run(shard: _Shard) -> None:
            call, names, start, stop = shard
            feeds = shared | {name: x[start:stop] if len(shards) > 1 else x for name, x in arrays.items()}
            feeds[sharding.SHARE] = np.array((stop - start) / (batch or shards[-1].stop), np.float32)
            feeds[sharding.FIRST_EXAMPLE] = np.array(first_example + start, np.int64)
            call.run({name: array for name, array in feeds.items() if name in names})

        if shards:
            self._workers.run([partial(run, shard) for shard in shards])
        count = len(shards)
        loss = float(self._losses.read()[: LINE * count : LINE].sum())
        if self._group is not None:
            loss, count = self._sum_over(self._group, loss, count), 1
        if math.isfinite(loss):
            self._updater.update(count, self.steps + 1, lr)
            self._statistics[0].copy(self._statistics[1])
            self.steps += 1
        return loss

    def _whole_counts(self, arrays: Arrays, sizes: dict[str, int]) -> dict[str, np.ndarray]:
        """What the losses divide by over the whole batch, where that depends on the targets."""
        if not self._counts:
            return {}
        graph = fix_sizes(Graph("counts", self._net.inputs | self._net.targets, self._counts), sizes)
        compute = Calculator({}, {value: arrays[name] for name, value in graph.inputs.items()})
        counts = np.array([compute(value) for value in graph.outputs.values()], np.float32)
        if self._group is not None:
            self._group.sum(counts)
        return {name: np.array(count) for name, count in zip(self._counts, counts, strict=True)}

    def _plan(self, sizes: dict[str, int]) -> list[_Shard]:
        key, batch = tuple(sizes.items()), self._net.batch or ""
        if key not in self._plans:
            count = training_shards(self._graph, sizes, batch, self._workers.threads) if self._splits else 1
            parts = even_parts(sizes.get(batch, 1), count) if sizes.get(batch, 1) else []
            shards = []
            for index, (start, stop) in enumerate(parts):
                session = self._session_copies(sizes, stop - start, count)[index]
                shards.append(_Shard(self._call(session, index), session.inputs, start, stop))
            self._plans[key] = shards
        return self._plans[key]

    def _session_copies(self, sizes: dict[str, int], examples: int, shards: int) -> list[Session]:
        """One for each shard: threads that share a session also share its memory, which slows both."""
        exact = self._specialiser.fixed(sizes)
        batch = tuple(pipeline.tuning_sizes(self._net, examples).items())
        known = (exact + batch, examples, shards) in self._sessions
        if not self._specialiser.varying and (known or len(self._sessions) < _MOST_SESSIONS):
            exact += batch
        else:
            examples = nearby(examples)
        key = (exact, examples, shards)
        if key not in self._sessions:
            graph, expected = fix_sizes(self._graph, dict(exact)), pipeline.tuning_sizes(self._net, examples)
            threads = self._workers.threads // shards
            self._sessions[key] = self._builder.sessions(graph, expected, self._fixed, threads, True, shards)
        return self._sessions[key]

    def _call(self, session: Session, shard: int) -> Call:
        key = (session, shard)
        if key not in self._calls:
            call = self._calls[key] = Call(session)
            call.bind("loss", self._losses, LINE * shard)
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
