"""Tensor parallelism: threads divide a large dense layer by its outputs, and all other layers by examples.

Each thread then reads only its rows of the matrix, for all examples, and makes only their gradient. With two
threads, `y = x @ w.T` becomes, on the first:

    every_x = all_gather(x)                  all examples
    halves = all_gather(every_x @ w[:half].T)    both halves of the outputs, for all examples
    y = its own examples of the two, side by side
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from netc.compiler.parallel.collectives import Synchroniser, Team, collectives
from netc.compiler.passes.rewrite import Results, rewrite, use_counts
from netc.compiler.training.names import gradient_name
from netc.spec.ir import dims
from netc.spec.ir.graph import Graph, Node, Value
from netc.spec.ir.primitives.indexing import Gather
from netc.spec.ir.primitives.leaves import Input
from netc.spec.ir.primitives.movement import crop, pad, replace_axis, reshape, swap_axes
from netc.spec.ir.primitives.products import Linear, MatMul, OuterSum
from netc.spec.ir.primitives.reductions import total

# The input that says which of a rank's shards this is.
INDEX = "shard/index"
# A smaller matrix stays in the cache, and costs each thread little.
_LARGE = 4_000_000

# By a matrix's name: its layer's product, and those for the gradients.
Matrices = Mapping[str, Sequence[Node]]


def large_matrices(graph: Graph, batch: str) -> Matrices:
    """A gradient graph's large weights that one dense layer alone uses, on one row for each example."""
    uses, products = use_counts(graph), defaultdict(list)
    for node in graph.nodes():
        if isinstance(node.op, Linear | MatMul) and node.inputs[0].shape[:-1] == (dims.symbol(batch),):
            products[node.inputs[1]].append(node)
    return {
        name: [*products[matrix], gradient.node]
        for name, matrix in graph.inputs.items()
        if (gradient := graph.outputs.get(gradient_name(name)))
        and isinstance(gradient.op, OuterSum)
        and dims.fixed(dims.product(matrix.shape), "a weight") >= _LARGE
        and [type(node.op) for node in products[matrix]] in ([Linear], [Linear, MatMul])
        and uses[matrix] == len(products[matrix])
        and uses[gradient] == 1
        and gradient.node.inputs[1] is products[matrix][0].inputs[0]
    }


def divides(matrices: Matrices, shards: int) -> bool:
    return all(layer.output.shape[1] % shards == 0 for layer, *_ in matrices.values())


def with_all_gathers(graph: Graph, team: Team, matrices: Matrices) -> Graph:
    """A shard's gradient graph with all its communication. It takes only its own rows of the matrices."""
    parts = {}
    for name in matrices:
        matrix = graph.inputs[name]
        parts[matrix] = Input(name, matrix.dtype, (matrix.shape[0] // team.threads, matrix.shape[1]))()
    divided = {node for products in matrices.values() for node in products}
    divider, synchroniser, shared = _Divider(team), Synchroniser(team), collectives(graph, team.batch)

    def rule(node: Node, inputs: list[Value]) -> Results:
        if node in divided:
            return divider.product(node, *inputs)
        return synchroniser.synchronised(node, inputs) if node in shared else None

    graph = rewrite(graph, rule, parts)
    return Graph(graph.name, graph.inputs | {INDEX: divider.index}, graph.outputs) if matrices else graph


class _Divider:
    def __init__(self, team: Team) -> None:
        self.index = Input(INDEX, "int64", ())()
        self._team, self._examples = team, dims.symbol(team.batch)
        # All shards send as many examples as the longest has; the others add zeros.
        self._most = (team.examples + team.threads - 1) // team.threads
        self._joined: dict[Value, Value] = {}

    def product(self, node: Node, x: Value, other: Value, *bias: Value) -> Value:
        op = node.op
        if isinstance(op, OuterSum):
            return op(self._mine(self._all(x)), self._all(other))
        if isinstance(op, Linear):
            y = swap_axes(self._mine(self._team.all_gather(op(self._all(x), other))), 0, 1)
        else:
            y = total(self._mine(self._team.all_gather(op(self._mine(self._all(x)), other))), [0])
        y = crop(reshape(y, (self._most, node.output.shape[1])), {0: (0, self._examples)})
        return sum(bias, y)

    def _all(self, x: Value) -> Value:
        """The rows of every shard's examples."""
        if x not in self._joined:
            every = self._team.all_gather(pad(x, {0: (0, self._most - self._examples)}))
            self._joined[x] = reshape(every, (self._team.threads * self._most, x.shape[1]))
        return self._joined[x]

    def _mine(self, x: Value) -> Value:
        """This shard's part of the second axis."""
        threads = self._team.threads
        return Gather(1)(reshape(x, replace_axis(x.shape, 1, threads, x.shape[1] // threads)), self.index)
