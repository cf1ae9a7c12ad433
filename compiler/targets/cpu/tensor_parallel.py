"""Divides large dense layers among threads by their outputs, where the other layers go by examples.

Each thread then reads only its rows of the matrix, for the whole batch, and makes only their gradient.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from netc.compiler.parallel.collectives import SyncBatchNorm, Team
from netc.compiler.passes.rewrite import Results, rewrite, use_counts
from netc.compiler.targets.cpu import costs
from netc.spec.ir import dims
from netc.spec.ir.graph import Graph, Node, Value
from netc.spec.ir.primitives.indexing import Gather
from netc.spec.ir.primitives.leaves import Input
from netc.spec.ir.primitives.movement import crop, pad, replace_axis, reshape, swap_axes
from netc.spec.ir.primitives.products import Linear, MatMul, OuterSum
from netc.spec.ir.primitives.reductions import total

# The input that says which of the shards this is.
INDEX = "shard/index"
# A smaller matrix stays in the cache, and costs each thread little.
_LARGE = 4_000_000

# By a matrix's name: its layer's product, and those for the gradients.
Matrices = Mapping[str, Sequence[Node]]


def large_matrices(graph: Graph, batch: str) -> Matrices:
    """Of a gradient graph: those that one dense layer alone uses, on one row for each example."""
    uses, products = use_counts(graph), defaultdict(list)
    for node in graph.nodes():
        if isinstance(node.op, Linear | MatMul) and node.inputs[0].shape[:-1] == (dims.symbol(batch),):
            products[node.inputs[1]].append(node)
    return {
        name: [*products[matrix], gradient.node]
        for name, matrix in graph.inputs.items()
        if (gradient := graph.outputs.get(f"grad.{name}"))
        and isinstance(gradient.op, OuterSum)
        and costs.expected_size(dims.product(matrix.shape), {}) >= _LARGE
        and [type(node.op) for node in products[matrix]] in ([Linear], [Linear, MatMul])
        and uses[matrix] == len(products[matrix])
        and uses[gradient] == 1
        and gradient.node.inputs[1] is products[matrix][0].inputs[0]
    }


def divides(matrices: Matrices, shards: int) -> bool:
    return all(layer.output.shape[1] % shards == 0 for layer, *_ in matrices.values())


def as_shard(graph: Graph, team: Team, matrices: Matrices) -> Graph:
    """The gradient graph of one of the team, with all its exchanges. It takes its rows of the matrices."""
    parts = {}
    for name in matrices:
        rows, columns = graph.inputs[name].shape
        parts[graph.inputs[name]] = Input(name, "float32", (rows // team.shards, columns))()
    divided = {node for products in matrices.values() for node in products}
    divider, statistics = _Divider(team), SyncBatchNorm(team)

    def rule(node: Node, inputs: list[Value]) -> Results:
        return divider.product(node, *inputs) if node in divided else statistics.rule(node, inputs)

    graph = rewrite(graph, rule, parts)
    return Graph(graph.name, graph.inputs | {INDEX: divider.index}, graph.outputs)


class _Divider:
    def __init__(self, team: Team) -> None:
        self.index = Input(INDEX, "int64", ())()
        self._team, self._examples = team, dims.symbol(team.batch)
        # All shards exchange as many examples as the longest has; the others add zeros.
        self._most = math.ceil(team.examples / team.shards)
        self._joined: dict[Value, Value] = {}

    def product(self, node: Node, x: Value, other: Value, *bias: Value) -> Value:
        op = node.op
        if isinstance(op, OuterSum):
            return op(self._mine(self._all(x)), self._all(other))
        if isinstance(op, Linear):
            y = swap_axes(self._mine(self._team.exchange(op(self._all(x), other))), 0, 1)
        else:
            y = total(self._mine(self._team.exchange(op(self._mine(self._all(x)), other))), [0])
        y = crop(reshape(y, (self._most, node.output.shape[1])), {0: (0, self._examples)})
        return sum(bias, y)

    def _all(self, x: Value) -> Value:
        """The rows of every shard's examples."""
        if x not in self._joined:
            every = self._team.exchange(pad(x, {0: (0, self._most - self._examples)}))
            self._joined[x] = reshape(every, (self._team.shards * self._most, x.shape[1]))
        return self._joined[x]

    def _mine(self, x: Value) -> Value:
        """This shard's part of the second axis."""
        shards = self._team.shards
        return Gather(1)(reshape(x, replace_axis(x.shape, 1, shards, x.shape[1] // shards)), self.index)
