"""Divides a training batch among threads, and binds each one's session to the memory that it works in."""

import math
from collections.abc import Callable, Collection, Mapping
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from netc.compiler import pipeline
from netc.compiler.parallel.collectives import Team, can_exchange, norm_exchanges
from netc.compiler.parallel.shared_work import shared_work
from netc.compiler.parallel.stages import EXCHANGED, STAGE, Sharing, Stage, Staged, in_stages
from netc.compiler.passes.rewrite import fix_sizes
from netc.compiler.targets.cpu.batches import training_shards
from netc.compiler.targets.cpu.tensor_parallel import INDEX, as_shard, large_matrices
from netc.runtime.backend.builder import Builder
from netc.runtime.backend.devices import CPU
from netc.runtime.backend.session import Buffer, Call, Session
from netc.runtime.backend.sizes import Sizes, Specialiser, nearby
from netc.runtime.backend.workers import Job, even_parts
from netc.runtime.step.flat import aligned_zeros
from netc.spec.ir.graph import Graph
from netc.spec.ir.net import CheckedNet

# For a shard and the name of a stored input or an output: its buffer, and the offset in that.
Memory = Callable[[int, str], tuple[Buffer, int]]
# A run sees two batch sizes. Past this many, the batch stays symbolic.
_MOST_FIXED = 6


# What a shard runs before it waits for the others: calls, with the inputs that each takes at every step.
Round = list[tuple[Call, list[str]]]


class Shard(NamedTuple):
    rounds: list[Round]
    # The examples that it takes.
    start: int
    stop: int

    def jobs(self, arrays: Mapping[str, np.ndarray]) -> list[Job]:
        def run(calls: Round) -> None:
            for call, names in calls:
                call.run({name: arrays[name] for name in names})

        return [partial(run, calls) for calls in self.rounds]


class Sharder:
    """The gradient graph takes the `stored` inputs from `memory`, and holds the `fixed` weights."""

    def __init__(
        self,
        net: CheckedNet,
        graph: Graph,
        fixed: Mapping[str, np.ndarray],
        stored: Collection[str],
        memory: Memory,
        builder: Builder,
        threads: int,
        splits: bool,
    ) -> None:
        self.specialiser = Specialiser(net)
        self._net, self._graph, self._fixed, self._stored = net, graph, fixed, stored
        self._memory, self._builder, self._threads = memory, builder, threads
        self._batch = net.batch or ""
        self._splits = splits and builder.device == CPU and can_exchange(graph, self._batch)
        # All shards write a large matrix's gradient into the first one's buffer. The others' stay zero there,
        # and take no memory, so no batch may be split without dividing it.
        self._matrices = large_matrices(graph, self._batch)
        self._exchanges = bool(self._matrices or norm_exchanges(graph, self._batch))
        self._plans: dict[Sizes, list[Shard]] = {}
        self._rounds: dict[object, list[Round]] = {}
        # By name and shard. Batches of several sizes use the same memory, if it is large enough.
        self._scratch: dict[tuple[str, int], list[Buffer]] = {}

    def expect_varying_sizes(self) -> None:
        self.specialiser.varying = True
        self._plans.clear()

    def shards(self, sizes: dict[str, int]) -> list[Shard]:
        key = tuple(sizes.items())
        if key not in self._plans:
            self._plans[key] = self._plan(sizes) if sizes.get(self._batch, 1) else []
        return self._plans[key]

    def _plan(self, sizes: dict[str, int]) -> list[Shard]:
        exact, whole = dict(self.specialiser.fixed(sizes)), sizes.get(self._batch, 1)
        is_fixed = not self.specialiser.varying and len(self._plans) < _MOST_FIXED
        # Stages pass tensors on in memory that is laid out beforehand, which takes fixed sizes.
        splits = self._splits and (not self._exchanges or (is_fixed and len(exact) == len(sizes) - 1))
        count = training_shards(self._graph, sizes, self._batch, self._threads) if splits else 1
        exchanges = self._exchanges and count > 1
        graph = (
            as_shard(self._graph, Team(count, self._batch, whole), self._matrices)
            if exchanges
            else self._graph
        )
        parts, threads = even_parts(whole, count), self._threads // count
        lengths = [stop - start if is_fixed else nearby(stop - start) for start, stop in parts]

        @cache
        def lowered(examples: int) -> Graph:
            expected = pipeline.tuning_sizes(self._net, examples)
            sized = fix_sizes(graph, exact | expected if is_fixed else exact)
            return pipeline.bare_outputs(self._builder.lowered(sized, expected, threads))

        sharings = [Sharing()] * count
        if exchanges:
            sharings = shared_work(list(map(lowered, lengths)), set(self._stored) - set(self._matrices))
        shards = []
        for index, examples in enumerate(lengths):
            # Each has its own session: threads that share one also share its memory, which slows both.
            key = (*exact.items(), is_fixed, examples, exchanges and whole, count, index)
            if key not in self._rounds:
                staged = in_stages(lowered(examples), self._stored, index, sharings[index])
                self._rounds[key] = self._load(staged, index, threads)
            shards.append(Shard(self._rounds[key], *parts[index]))
        return shards

    def _load(self, staged: Staged, shard: int, threads: int) -> list[Round]:
        graph, stages, count, floats = staged
        session = self._builder.load(graph, self._fixed, threads)
        scratch = {name: self._room(name, shard * (name != EXCHANGED), size) for name, size in floats.items()}
        rounds: list[Round] = [[] for _ in range(count)]
        for number, stage in enumerate(stages):
            call = Call(session)
            rounds[stage.round].append((call, [name for name in stage.feeds if name != INDEX]))
            for name, (memory, offset, shape) in stage.places.items():
                if memory in scratch:
                    buffer, start = scratch[memory], 0
                elif memory.removeprefix("grad.") in self._matrices:
                    buffer, start = self._memory(0, memory)
                    start += shard * math.prod(shape)
                else:
                    buffer, start = self._memory(shard, memory)
                call.bind(name, buffer, start + offset, shape)
            if STAGE in session.inputs:
                numbers = {STAGE: np.array(number, np.int64), INDEX: np.array(shard, np.int64)}
                call.feed(_blanks(session, stage) | numbers)
        return rounds

    def _room(self, name: str, shard: int, floats: int) -> Buffer:
        buffers = self._scratch.setdefault((name, shard), [])
        if not buffers or buffers[-1].read().size < floats:
            buffers.append(Buffer(aligned_zeros(max(1, floats)), CPU))
        return buffers[-1]


def _blanks(session: Session, stage: Stage) -> dict[str, np.ndarray]:
    """A session wants all its inputs, also those that only other stages read."""
    return {
        name: np.empty([size if isinstance(size, int) else 1 for size in shape], dtype)
        for name, (dtype, shape) in session.inputs.items()
        if name not in stage.places
    }
