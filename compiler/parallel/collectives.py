"""What the threads that split a batch tell each other within a step, such as batch norm's statistics."""

from collections.abc import Sequence

from netc.compiler.passes.rewrite import Results
from netc.spec.ir import dims
from netc.spec.ir.graph import Graph, Node, Primitive, Type, Value, primitive
from netc.spec.ir.primitives.leaves import scalar
from netc.spec.ir.primitives.movement import broadcast, reshape, split, stack
from netc.spec.ir.primitives.normalization import BatchNormGradient, BatchReduction, BatchStatisticsNorm
from netc.spec.ir.primitives.reductions import total
from netc.spec.ir.primitives.scan import all_nodes


@primitive
class AllGather(Primitive):
    """The first input of every shard, stacked. A graph is cut into stages here, so this is never emitted.

    The second input is the exchange before, which keeps them in one order however a shard is lowered.
    """

    shards: int

    def types(self, x: Value, *earlier: Value) -> Sequence[Type]:
        return [(x.dtype, (self.shards, *x.shape))]


class Team:
    """The shards of one batch, whose size is the symbol `batch` in each and `examples` in all."""

    def __init__(self, shards: int, batch: str, examples: int) -> None:
        self.shards, self.batch, self.examples = shards, batch, examples
        self._earlier: list[Value] = []

    def exchange(self, x: Value) -> Value:
        self._earlier = [AllGather(self.shards)(x, *self._earlier)]
        return self._earlier[0]


def _couples(node: Node, batch: str) -> bool:
    is_norm = isinstance(node.op, BatchStatisticsNorm | BatchNormGradient)
    return is_norm and batch in dims.names(dims.product(node.output.shape))


def norm_exchanges(graph: Graph, batch: str) -> int:
    return sum(_couples(node, batch) for node in all_nodes(graph.nodes()))


def can_exchange(graph: Graph, batch: str) -> bool:
    """A graph cannot be cut within a scan."""
    return norm_exchanges(graph, batch) == sum(_couples(node, batch) for node in graph.nodes())


class SyncBatchNorm(BatchReduction):
    """Makes a shard's batch norms see all the examples."""

    def __init__(self, team: Team) -> None:
        self._team = team

    def rule(self, node: Node, inputs: list[Value]) -> Results:
        op = node.op
        if isinstance(op, BatchStatisticsNorm | BatchNormGradient) and _couples(node, self._team.batch):
            return op.expand(*inputs, reduction=self)
        return None

    def count(self, x: Value) -> dims.Dim:
        return dims.substitute(super().count(x), {self._team.batch: self._team.examples})

    def _gathered(self, *vectors: Value) -> list[Value]:
        """Each as [shards, channels]."""
        parts = split(self._team.exchange(stack(vectors)), [1] * len(vectors), 1)
        return [reshape(part, (self._team.shards, *vectors[0].shape)) for part in parts]

    def sums(self, *vectors: Value) -> list[Value]:
        return [total(part, [0]) for part in self._gathered(*vectors)]

    def moments(self, average: Value, variance: Value) -> tuple[Value, Value]:
        share = scalar(dims.symbol(self._team.batch)) / self._team.examples
        shares, averages, variances = self._gathered(broadcast(share, average.shape), average, variance)
        average = total(averages * shares, [0])
        # Sums of squares about zero would lose the variance of values that are far from it.
        return average, total((variances + (averages - average) ** 2) * shares, [0])
