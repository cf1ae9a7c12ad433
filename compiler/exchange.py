"""Batch norm over a batch that is split across threads: the shards exchange their statistics."""

from collections.abc import Sequence

from netc.compiler.rewrite import Results, rewrite
from netc.spec import dims
from netc.spec.graph import Graph, Node, Primitive, Type, Value, primitive
from netc.spec.primitives.leaves import scalar
from netc.spec.primitives.movement import broadcast, reshape, split, stack
from netc.spec.primitives.normalization import BatchNormGradient, BatchStatisticsNorm, Pooling
from netc.spec.primitives.reductions import total
from netc.spec.primitives.scan import all_nodes


@primitive
class Exchange(Primitive):
    """The first input of every shard, stacked. A graph is cut into stages here, so this has no spelling.

    The second input is the exchange before, which keeps them in one order however a shard is lowered.
    """

    shards: int

    def types(self, x: Value, *earlier: Value) -> Sequence[Type]:
        return [(x.dtype, (self.shards, *x.shape))]


def _couples(node: Node, batch: str) -> bool:
    is_norm = isinstance(node.op, BatchStatisticsNorm | BatchNormGradient)
    return is_norm and batch in dims.names(dims.product(node.output.shape))


def exchange_count(graph: Graph, batch: str) -> int:
    return sum(_couples(node, batch) for node in all_nodes(graph.nodes()))


def can_exchange(graph: Graph, batch: str) -> bool:
    """A graph cannot be cut within a scan."""
    return exchange_count(graph, batch) == sum(_couples(node, batch) for node in graph.nodes())


def with_exchanges(graph: Graph, batch: str, shards: int, examples: int) -> Graph:
    """The gradient graph of one shard, whose batch norms see all the `examples`."""
    pooling = _AcrossShards(shards, batch, examples)

    def rule(node: Node, inputs: list[Value]) -> Results:
        op = node.op
        if isinstance(op, BatchStatisticsNorm | BatchNormGradient) and _couples(node, batch):
            return op.expand(*inputs, pooling=pooling)
        return None

    return rewrite(graph, rule)


class _AcrossShards(Pooling):
    def __init__(self, shards: int, batch: str, examples: int) -> None:
        self._shards, self._batch, self._examples = shards, batch, examples
        self._earlier: list[Value] = []

    def count(self, x: Value) -> dims.Dim:
        return dims.substitute(super().count(x), {self._batch: self._examples})

    def _gathered(self, *vectors: Value) -> list[Value]:
        """Each as [shards, channels]."""
        self._earlier = [Exchange(self._shards)(stack(vectors), *self._earlier)]
        parts = split(self._earlier[0], [1] * len(vectors), 1)
        return [reshape(part, (self._shards, *vectors[0].shape)) for part in parts]

    def sums(self, *vectors: Value) -> list[Value]:
        return [total(part, [0]) for part in self._gathered(*vectors)]

    def moments(self, average: Value, variance: Value) -> tuple[Value, Value]:
        share = scalar(dims.symbol(self._batch)) / self._examples
        shares, averages, variances = self._gathered(broadcast(share, average.shape), average, variance)
        average = total(averages * shares, [0])
        # Sums of squares about zero would lose the variance of values that are far from it.
        return average, total((variances + (averages - average) ** 2) * shares, [0])
