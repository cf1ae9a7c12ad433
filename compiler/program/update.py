"""The optimizer's part of a training program: one update of all weights, in place, in a few long pieces."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from netc.compiler.parallel.memory_planning import aligned
from netc.compiler.program.launches import Backend, Binding, Block, Executable, Launch
from netc.compiler.training.flat_update import average_graph, clipping_graph, gradient_inputs, update_graph
from netc.compiler.training.names import next_name
from netc.compiler.training.optimizers import AVERAGE, Optimizer
from netc.spec.ir import dims
from netc.spec.ir.graph import DType, Graph

# On a CPU the update goes row by row, so that its ten or so passes over a row stay in the cache.
_ROW = 32_768
# The fewest values that are worth a thread that is at hand, and one that has to be woken.
_PART, _WAKING = 10_000, 60_000


class Update(NamedTuple):
    # Comes first, if gradients are clipped.
    clipping: Sequence[Launch]
    # For each thread. These take the scalars `step` and `lr`.
    parts: Sequence[Sequence[Launch]]


class UpdateCompiler:
    """Has blocks for `values` weights: their own, one for each of the optimizer's slots, and gradients."""

    def __init__(self, optimizer: Optimizer, dtype: DType, values: int, backend: Backend) -> None:
        self._optimizer, self._backend = optimizer, backend
        self._by_rows = backend.session_target.splits_batches
        self._parts = max(1, min(backend.thread_count, values // _PART)) if self._by_rows else 1
        self._rows = math.ceil(values / (self._parts * _ROW))
        self._width = aligned(math.ceil(values / (self._parts * self._rows)), dtype)
        self.weights = Block("weights", dtype, self._parts * self._rows * self._width)
        self.slots = {slot: self.weights._replace(name=slot) for slot in optimizer.slots}

    def gradients(self, shard: int) -> Block:
        return self.weights._replace(name="gradients", shard=shard)

    def update(self, shards: int) -> Update:
        """The update from the sum of the first `shards` blocks of gradients."""
        optimizer, dtype = self._optimizer, self.weights.dtype
        blocks = {name: self.gradients(shard) for shard, name in enumerate(gradient_inputs(shards))}
        blocks["factor"] = Block("factor", dtype, 1)
        clipping: Sequence[Launch] = []
        if optimizer.clip is not None:
            whole = (dtype, (self._parts * self._rows, self._width))
            clipping = self._launches(clipping_graph(optimizer, whole, shards, self._by_rows), blocks)
        graph = update_graph(optimizer, (dtype, (self._rows, self._width)), shards, self._by_rows)
        parts = self._launches(graph, blocks | _in_place({"weights": self.weights} | self.slots), self._parts)
        threads = min(self._parts, max(shards, self.weights.size // _WAKING))
        return Update(clipping, [parts[thread::threads] for thread in range(threads)])

    def averaging(self, statistics: Block, average: Block) -> Sequence[Launch]:
        """Brings the moving average of the running statistics up to date. It takes the scalar `step`."""
        graph = average_graph(self._optimizer, (statistics.dtype, (statistics.size,)))
        return self._launches(graph, {"statistics": statistics} | _in_place({AVERAGE: average}))

    def _launches(self, graph: Graph, blocks: Mapping[str, Block], parts: int = 1) -> Sequence[Launch]:
        """One for each of the equal parts that the blocks are cut into. All get the same scalars."""
        executable = Executable(self._backend.lower(graph, {}, 1).graph)
        feeds = [name for name in graph.inputs if name not in blocks]

        def binding(name: str, part: int) -> Binding:
            shape = tuple(dims.fixed(n, "an update") for n in (graph.inputs | graph.outputs)[name].shape)
            return Binding(blocks[name], part * math.prod(shape) if shape else 0, shape)

        return [
            Launch(executable, part, {n: binding(n, part) for n in blocks}, feeds) for part in range(parts)
        ]


def _in_place(state: dict[str, Block]) -> dict[str, Block]:
    """Each block as both input and output.

    That is safe here only because each new value is computed from the old one, element by element, after
    everything else that reads it.
    """
    return state | {next_name(name): block for name, block in state.items()}
