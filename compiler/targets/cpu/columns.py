"""The column layout: a matrix [N, features] as [features, N], around products with trained weights.

ONNX Runtime copies the right side of a product into a packed form at every use, unless it is a constant.
With a small batch, copying the weights takes about as long as multiplying by them. The left side is never
copied, so the weights go there: `Relu(x @ w.T)` becomes `Relu(w @ x.T).T`.
"""

from collections import Counter
from collections.abc import Mapping

from netc.compiler.passes.rewrite import Results, rewrite
from netc.compiler.targets.cpu import costs
from netc.spec.ir.graph import Graph, Node, Primitive, Type, Value, Writer, primitive
from netc.spec.ir.primitives.elementwise import Elementwise
from netc.spec.ir.primitives.movement import Concat, Split, concat, reshape, split, swap_axes
from netc.spec.ir.primitives.products import Linear, MatMul, OuterSum, matmul
from netc.spec.ir.primitives.reductions import Reduce

# A matrix that a step uses this often is worth transposing once.
_REUSED = 4


@primitive
class _Stored(Primitive):
    """A matrix's transpose that ONNX Runtime will not merge into each product that reads it."""

    def types(self, x: Value) -> list[Type]:
        return [(x.dtype, x.shape[::-1])]

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        # It merges a plain Transpose, and sees through reshapes that keep the two axes apart.
        rows, columns = node.inputs[0].shape
        halves = writer.op("Reshape", *inputs, writer.sizes([rows, 2, columns // 2]))
        return writer.op(
            "Reshape", writer.op("Transpose", halves, perm=(1, 2, 0)), writer.sizes([columns, rows])
        )


def to_columns(graph: Graph, sizes: Mapping[str, int], cpu: costs.Processor) -> Graph:
    return rewrite(graph, _Columns(graph, sizes, cpu).rule)


class _Columns:
    """Nodes still give [N, features]. Transpositions that nothing reads drop out."""

    def __init__(self, graph: Graph, sizes: Mapping[str, int], cpu: costs.Processor) -> None:
        self.sizes, self.cpu = sizes, cpu
        self.inputs = set(graph.inputs.values())
        # By value of the new graph: its transpose, where that is what was computed.
        self.turned: dict[Value, Value] = {}
        # Within a Scan, each step would transpose what enters and leaves it, which costs more than it saves.
        self.nodes = set(graph.nodes())
        self.reads = Counter(node.inputs[1] for node in self.nodes if isinstance(node.op, MatMul))

    def rule(self, node: Node, inputs: list[Value]) -> Results:
        op = node.op
        if node not in self.nodes or not inputs or any(x.rank > 2 for x in inputs):
            return None
        if isinstance(op, Linear | MatMul):
            if not self._pays(node, inputs):
                return None
            if isinstance(op, Linear):
                return self._results([self._linear(*inputs)])
            reused = self.reads[node.inputs[1]] >= _REUSED and inputs[1].shape[1] % 2 == 0
            matrix = _Stored()(inputs[1]) if reused else swap_axes(inputs[1])
            return self._results([matmul(matrix, self._columns(inputs[0]))])
        if not any(x in self.turned for x in inputs):
            return None
        match op:
            case Elementwise():
                return self._results([op(*map(self._columns, inputs))])
            case Split(sizes, axis):
                return self._results(list(split(self._columns(inputs[0]), sizes, 1 - axis)))
            case Concat(axis):
                return self._results([concat(list(map(self._columns, inputs)), 1 - axis)])
            case Reduce(kind, (axis,), False):
                return Reduce(kind, (1 - axis,), False)(self._columns(inputs[0]))
            case OuterSum():
                return matmul(self._columns(inputs[0]), inputs[1])
        return None

    def _pays(self, node: Node, inputs: list[Value]) -> bool:
        cpu, x, matrix = self.cpu, inputs[0], node.inputs[1]
        if (
            x.rank != 2
            or (matrix.node.inputs[0] if isinstance(matrix.op, Split) else matrix) not in self.inputs
        ):
            return False
        rows, depth, width = (
            costs.expected_size(size, self.sizes) for size in (*x.shape, node.output.shape[1])
        )
        packing = depth * width * cpu.by_size(depth * width, cpu.repacked_weight)
        turning = (rows * depth * (x not in self.turned) + rows * width) * cpu.transposed
        return (
            rows > 1 and cpu.product(width, depth, rows) + turning < cpu.product(rows, depth, width) + packing
        )

    def _linear(self, x: Value, matrix: Value, *bias: Value) -> Value:
        return sum(map(self._columns, bias), matmul(matrix, self._columns(x)))

    def _columns(self, x: Value) -> Value:
        if x.rank < 2:
            return reshape(x, (*x.shape, 1)) if x.shape else x
        if x in self.turned:
            return self.turned[x]
        # A recurrence's steps are parts of one product, which can be made the right way round at once.
        if isinstance(x.op, Split) and isinstance((whole := x.node.inputs[0]).op, Linear):
            parts = split(self._linear(*whole.node.inputs), x.op.sizes, 1 - x.op.axis)
            self.turned.update(zip(x.node.outputs, parts, strict=True))
            return self.turned[x]
        return swap_axes(x)

    def _results(self, columns: list[Value]) -> list[Value]:
        results = [swap_axes(value) for value in columns]
        self.turned.update(zip(results, columns, strict=True))
        return results
