"""Divides a rank's examples into shards, and compiles each one's gradient graph into launches."""

import math
from collections.abc import Callable, Collection, Mapping
from functools import cache
from typing import NamedTuple

from netc.compiler.parallel.collectives import WHOLE_BATCH, Team, collectives
from netc.compiler.parallel.data_parallel import even_parts
from netc.compiler.parallel.shared_work import shared_work
from netc.compiler.parallel.stages import GATHERED, KEPT, STAGE, Place, Sharing, Staged, in_stages
from netc.compiler.parallel.tensor_parallel import INDEX, large_matrices, with_all_gathers
from netc.compiler.passes.finish import bare_outputs
from netc.compiler.passes.rewrite import fix_sizes
from netc.compiler.pipeline import nearby
from netc.compiler.program.launches import Backend, Binding, Block, Executable, Launch, Schedule, Shard
from netc.compiler.training.names import LOSS, gradient_name
from netc.spec.ir import dims
from netc.spec.ir.graph import Graph, Value
from netc.spec.ir.primitives.leaves import Input

# For a shard and the name of a stored input or an output: its block, and the offset in that.
Locator = Callable[[int, str], tuple[Block, int]]


class Batch(NamedTuple):
    """What a schedule is made for."""

    # The value of each symbolic size in this rank's arrays, and the examples of all ranks.
    sizes: Mapping[str, int]
    examples: int
    # The sizes to specialise on. The others stay symbolic, so that many batches share a session.
    fixed: Collection[str]
    has_outliers: bool = False


class ShardCompiler:
    """For a gradient graph with `stored` inputs, whose examples `splits` lets threads and ranks divide."""

    def __init__(
        self,
        graph: Graph,
        batch: str,
        splits: bool,
        stored: Collection[str],
        locate: Locator,
        backend: Backend,
        ranks: int,
    ) -> None:
        self._graph, self._batch, self._splits, self._stored = graph, batch, splits, stored
        self._locate, self._backend, self._ranks = locate, backend, ranks
        self.matrices = large_matrices(graph, batch) if splits else {}
        self._communicates = splits and bool(self.matrices or collectives(graph, batch))
        self._compiled: dict[object, tuple[Staged, Executable]] = {}

    def schedule(self, batch: Batch) -> Schedule:
        if (mine := batch.sizes.get(self._batch, 1)) == 0:
            # A rank with no examples still takes part in the all-gathers.
            other = self.schedule(batch._replace(sizes={**batch.sizes, self._batch: 1}))
            return Schedule([], other.rounds, other.among_ranks)
        count, backend = self._shard_count(batch), self._backend
        fixed = {name: batch.sizes[name] for name in batch.fixed if name != self._batch}
        graph, matrices = self._graph, self.matrices if count > 1 else {}
        is_fixed = self._batch in batch.fixed
        if is_fixed:
            fixed[WHOLE_BATCH] = batch.examples
        elif self._splits:
            # A graph learns a size from the shape of an input.
            whole = Input(WHOLE_BATCH, "bool", (dims.symbol(WHOLE_BATCH),))()
            graph = Graph(graph.name, graph.inputs | {WHOLE_BATCH: whole}, graph.outputs)
        is_team = self._communicates and count > 1

        @cache
        def lowered(examples: int) -> Graph:
            expected = {self._batch: examples} if self._batch else {}
            team = Team(self._batch, count, mine if count > 1 else dims.symbol(self._batch), self._ranks)
            shard = with_all_gathers(graph, team, matrices) if self._communicates else graph
            shard = fix_sizes(shard, fixed | expected if is_fixed else fixed)
            return bare_outputs(backend.lower(shard, expected, threads, True, batch.has_outliers).graph)

        parts, threads = even_parts(mine, count), backend.thread_count // count
        lengths = [stop - start if is_fixed else nearby(stop - start) for start, stop in parts]
        sharings = [Sharing()] * count
        if is_team:
            sharings = shared_work(list(map(lowered, lengths)), set(self._stored) - set(matrices))
        shards = []
        for index, (start, stop) in enumerate(parts):
            # Each has its own session: threads that share one also share its memory, which slows both.
            key = (
                *fixed.items(),
                batch.has_outliers,
                mine if is_team else None,
                lengths[index],
                count,
                index,
            )
            if key not in self._compiled:
                staged = in_stages(lowered(lengths[index]), self._stored, index, sharings[index])
                self._compiled[key] = staged, Executable(staged.graph, threads, gives_gradients=True)
            sizes = {**batch.sizes, self._batch: stop - start, WHOLE_BATCH: batch.examples}
            rounds, among_ranks = self._launches(*self._compiled[key], index, sizes)
            shards.append(Shard(start, stop, rounds))
        return Schedule(shards, len(rounds), among_ranks)

    def _shard_count(self, batch: Batch) -> int:
        # With symbolic sizes, threads that communicate would have to be bound anew for nearly every batch.
        if not self._splits or (self._communicates and len(batch.fixed) < len(batch.sizes)):
            return 1
        target, threads = self._backend.session_target, self._backend.thread_count
        return target.training_shards(self._graph, batch.sizes, self._batch, threads)

    def _launches(
        self, staged: Staged, executable: Executable, shard: int, sizes: Mapping[str, int]
    ) -> tuple[list[list[Launch]], dict[int, Binding]]:
        """A shard's launches by round, and the all-gathers among ranks, for these sizes."""
        dtype, (offsets, kept_size) = self._graph.outputs[LOSS].dtype, staged.plan_kept(sizes)
        kept = Block(KEPT, dtype, kept_size, shard)
        gathered = Block(GATHERED, dtype, dims.evaluate(staged.gathered, sizes), on_host=True)
        divided = {*self.matrices, *map(gradient_name, self.matrices)}

        def binding(place: Place | Value, is_flat: bool = False) -> Binding:
            shape = tuple(dims.evaluate(size, sizes) for size in place.shape)
            if isinstance(place, Value):
                block, offset = kept, offsets[place]
            elif place.memory == GATHERED:
                block, offset = gathered, dims.evaluate(place.offset, sizes)
            elif place.memory in divided:
                # Each shard writes its rows of such a gradient into the first one's block. The other blocks
                # stay zero there, and take no memory.
                block, offset = self._locate(0, place.memory)
                offset += shard * math.prod(shape)
            else:
                block, offset = self._locate(shard, place.memory)
            return Binding(block, offset, (math.prod(shape),) if is_flat else shape)

        inputs = staged.graph.inputs
        rounds: list[list[Launch]] = [[] for _ in range(staged.rounds)]
        for number, stage in enumerate(staged.stages):
            constants = {name: n for name, n in ((STAGE, number), (INDEX, shard)) if name in inputs}
            # The stages take turns with the same inputs, which are therefore flat.
            bindings = {
                name: binding(x, STAGE in inputs and name in inputs) for name, x in stage.places.items()
            }
            feeds = [name for name in stage.feeds if name not in constants]
            rounds[stage.round].append(Launch(executable, number, bindings, feeds, constants))
        return rounds, {turn: binding(place) for turn, place in staged.among_ranks.items()}
