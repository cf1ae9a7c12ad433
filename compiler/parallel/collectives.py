"""Collective operations, by which the shards of a batch hear from each other within a step.

All are built on the all-gather, in two levels: among the threads of a rank, and then among the ranks.
Synchronised batch norm gathers each member's share of the examples, mean and variance, and combines them:

    mean = sum(shares * means)        variance = sum(shares * (variances + (means - mean)²))

Every member combines the same numbers in the same order, so all get the same bits.
"""

from collections.abc import Sequence
from typing import NamedTuple

from netc.compiler.passes.rewrite import Results, use_counts
from netc.spec.ir import dims
from netc.spec.ir.dims import Dim
from netc.spec.ir.graph import Gradients, Graph, Node, Primitive, Type, Value, primitive
from netc.spec.ir.primitives.leaves import scalar
from netc.spec.ir.primitives.movement import broadcast, reshape, split, stack
from netc.spec.ir.primitives.normalization import BatchNormGradient, BatchReduction, BatchStatisticsNorm
from netc.spec.ir.primitives.reductions import total

# The symbolic size of the whole batch. In a shard's graph, the net's own symbol is the size of the shard.
WHOLE_BATCH = "shard/batch"


def of_whole_batch(size: Dim, batch: str) -> Dim:
    return dims.substitute(size, {batch: dims.symbol(WHOLE_BATCH)})


@primitive
class AllReduce(Primitive):
    """The sum of a value over all shards. `Synchroniser` replaces it, once their number is known."""

    def gradient(self, node: Node, g: Value) -> Gradients:
        return [self(g)]


@primitive
class AllGather(Primitive):
    """The first input of every member, stacked. A graph is cut into stages here, so this is never emitted.

    The second input is the all-gather before, which keeps them in one order however a shard is lowered.
    """

    members: int
    # Whether the members are ranks. Otherwise they are the threads of one rank.
    among_ranks: bool

    def types(self, x: Value, *earlier: Value) -> Sequence[Type]:
        return [(x.dtype, (self.members, *x.shape))]


class _Level(NamedTuple):
    gather: AllGather
    # The examples of this member, and of all.
    mine: Dim
    together: Dim


class Team:
    """The `threads` that split one rank's `examples`, and the `ranks` that split the whole batch."""

    def __init__(self, batch: str, threads: int, examples: Dim, ranks: int) -> None:
        self.batch, self.threads, self.examples = batch, threads, examples
        levels = [
            _Level(AllGather(threads, False), dims.symbol(batch), examples),
            _Level(AllGather(ranks, True), examples, dims.symbol(WHOLE_BATCH)),
        ]
        self.levels = [level for level in levels if level.gather.members > 1]
        self._earlier: list[Value] = []

    def all_gather(self, x: Value, level: _Level | None = None) -> Value:
        """Among the threads, unless another level is given."""
        self._earlier = [(level or self.levels[0]).gather(x, *self._earlier)]
        return self._earlier[0]


def collectives(graph: Graph, batch: str) -> set[Node]:
    """The nodes of a shard's gradient graph that need the other shards."""
    uses = use_counts(graph)

    def needs_others(node: Node) -> bool:
        # Of batch norm's gradients, only that of its input does.
        if isinstance(node.op, BatchStatisticsNorm) or (
            isinstance(node.op, BatchNormGradient) and uses[node.output]
        ):
            return batch in dims.names(dims.product(node.output.shape))
        return isinstance(node.op, AllReduce)

    return set(filter(needs_others, graph.nodes()))


class Synchroniser(BatchReduction):
    """Writes a graph's `collectives` as all-gathers among a team."""

    def __init__(self, team: Team) -> None:
        self._team = team

    def synchronised(self, node: Node, inputs: list[Value]) -> Results:
        if isinstance(node.op, AllReduce):
            return self.sums(*inputs)
        return node.op.expand(*inputs, reduction=self) if self._team.levels else None

    def count(self, x: Value) -> Dim:
        return of_whole_batch(super().count(x), self._team.batch)

    def _gathered(self, level: _Level, *values: Value) -> list[Value]:
        """Each of these values of one shape, with a first axis for the members."""
        parts = split(self._team.all_gather(stack(values), level), [1] * len(values), 1)
        return [reshape(part, (level.gather.members, *values[0].shape)) for part in parts]

    def sums(self, *vectors: Value) -> Sequence[Value]:
        for level in self._team.levels:
            vectors = tuple(total(part, [0]) for part in self._gathered(level, *vectors))
        return vectors

    def moments(self, average: Value, variance: Value) -> tuple[Value, Value]:
        for level in self._team.levels:
            share = broadcast(scalar(level.mine) / level.together, average.shape)
            shares, averages, variances = self._gathered(level, share, average, variance)
            average = total(averages * shares, [0])
            # Sums of squares about zero would lose the variance of values that are far from it.
            variance = total((variances + (averages - average) ** 2) * shares, [0])
        return average, variance
