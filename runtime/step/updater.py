"""Applies the optimizer to all weights at once, in place."""

from collections.abc import Callable
from functools import partial

import numpy as np

from netc.compiler.training.flat_update import clipping_graph, update_graph
from netc.compiler.training.optimizers import Optimizer
from netc.runtime.backend.builder import Builder
from netc.runtime.backend.devices import CPU
from netc.runtime.backend.session import Buffer, Call
from netc.runtime.backend.workers import Job
from netc.runtime.step.flat import LINE, aligned_zeros

# On a CPU the update goes row by row, so that its ten or so passes over a row stay in the cache.
_ROW = 32_768
# The fewest values that are worth a thread that is at hand, and one that has to be woken.
_PART, _WAKING = 10_000, 60_000


class Updater:
    """Holds the flat weights, the optimizer's slots, and a gradient buffer for each shard."""

    def __init__(self, optimizer: Optimizer, values: int, builder: Builder, threads: int) -> None:
        self._optimizer, self._builder = optimizer, builder
        self._device = device = builder.device
        self._parts = max(1, min(threads, values // _PART)) if device == CPU else 1
        rows = -(-values // (self._parts * _ROW))
        self._shape = (rows, -(-values // (self._parts * rows * LINE)) * LINE)
        self.size = self._parts * rows * self._shape[1]
        self._gradients: dict[int, Buffer] = {}
        self._calls: dict[int, list[Call]] = {}
        self._clipping: dict[int, Call] = {}
        self._factor = Buffer(np.ones(1, np.float32), device)

    def start(self, weights: np.ndarray) -> None:
        self.weights = Buffer(weights, self._device)
        self.slots = {slot: Buffer(aligned_zeros(self.size), self._device) for slot in self._optimizer.slots}
        if "ema" in self.slots:
            self.slots["ema"].write(weights)

    def gradients(self, shard: int) -> Buffer:
        if shard not in self._gradients:
            self._gradients[shard] = Buffer(aligned_zeros(self.size), self._device)
        return self._gradients[shard]

    def stages(self, shards: int, step: int, lr: float, wanted: Callable[[], bool]) -> list[list[Job]]:
        """One update from the sum of the first `shards` gradient buffers, if it is still `wanted` by then."""
        if shards not in self._calls:
            self._prepare(shards)
        scalars: dict[str, np.ndarray] = {"step": np.array(step, np.int64), "lr": np.array(lr, np.float32)}

        threads = min(self._parts, max(shards, self.size // _WAKING))

        def update(thread: int) -> None:
            if wanted():
                for call in self._calls[shards][thread::threads]:
                    call.run(scalars)

        updates: list[Job] = [partial(update, thread) for thread in range(threads)]
        return [[partial(self._clipping[shards].run, {})], updates] if shards in self._clipping else [updates]

    def _prepare(self, shards: int) -> None:
        optimizer, by_rows = self._optimizer, self._device == CPU
        gradients = {f"gradient{shard}": self.gradients(shard) for shard in range(shards)}
        if optimizer.clip is not None:
            graph = clipping_graph(optimizer, (self._parts * self._shape[0], self._shape[1]), shards, by_rows)
            call = self._clipping[shards] = Call(self._builder.session(graph, {}, {}, 1))
            for name, buffer in (gradients | {"factor": self._factor}).items():
                call.bind(name, buffer)
        state = {"weights": self.weights} | self.slots
        # Binding one buffer as input and output is safe here only because each new value is computed
        # from the old one, element by element, after everything else that reads it.
        buffers = gradients | state | {f"next.{name}": buffer for name, buffer in state.items()}
        session = self._builder.session(update_graph(optimizer, self._shape, shards, by_rows), {}, {}, 1)
        self._calls[shards] = [Call(session) for _ in range(self._parts)]
        for part, call in enumerate(self._calls[shards]):
            call.bind("factor", self._factor)
            for name, buffer in buffers.items():
                call.bind(name, buffer, part * self.size // self._parts)
