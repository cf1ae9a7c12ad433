"""Matrix products."""

from collections.abc import Iterable, Sequence

from netc.spec.ir import dims
from netc.spec.ir.dims import Dim
from netc.spec.ir.graph import Gradients, Node, Primitive, Type, Value, Writer, primitive
from netc.spec.ir.primitives.elementwise import broadcast_shape
from netc.spec.ir.primitives.movement import reshape, swap_axes
from netc.spec.ir.primitives.reductions import total


@primitive
class MatMul(Primitive):
    """The product over the last two axes; the axes before them broadcast."""

    def types(self, a: Value, b: Value) -> Sequence[Type]:
        return [(a.dtype, (*broadcast_shape(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]))]

    def gradient(self, node: Node, g: Value) -> Gradients:
        a, b = node.inputs
        return matmul(g, swap_axes(b)), OuterSum()(a, g) if b.rank == 2 else matmul(swap_axes(a), g)

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        return writer.op("MatMul", *inputs)

    def across(self, node: Node) -> Iterable[Dim]:
        return [node.inputs[0].shape[-1]]

    def macs(self, node: Node) -> Dim:
        return dims.product(node.output.shape) * node.inputs[0].shape[-1]


@primitive
class Linear(Primitive):
    """x times the transpose of a matrix [out, in], plus a bias if there is one."""

    def types(self, x: Value, matrix: Value, *bias: Value) -> Sequence[Type]:
        return [(x.dtype, (*x.shape[:-1], matrix.shape[0]))]

    def gradient(self, node: Node, g: Value) -> Gradients:
        x, matrix, *bias = node.inputs
        for_x = reshape(matmul(as_rows(g) if g.rank == 1 else g, matrix), x.shape)
        return [for_x, OuterSum()(g, x), *[sum_rows(g, like) for like in bias]]

    def emits(self, node: Node) -> bool:
        return node.inputs[0].rank == 2

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        return writer.op("Gemm", *inputs, transB=1)

    def expand(self, x: Value, matrix: Value, *bias: Value) -> Value:
        return reshape(self(as_rows(x), matrix, *bias), (*x.shape[:-1], matrix.shape[0]))

    across = MatMul.across
    macs = MatMul.macs


@primitive
class OuterSum(Primitive):
    """The sum of the outer products of two tensors' rows: the gradient of a weight matrix.

    Being its own primitive lets the steps of a recurrence share one large product.
    """

    def types(self, a: Value, b: Value) -> Sequence[Type]:
        return [(a.dtype, (a.shape[-1], b.shape[-1]))]

    def emits(self, node: Node) -> bool:
        return node.inputs[0].rank == 2

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        return writer.op("Gemm", *inputs, transA=1)

    def expand(self, a: Value, b: Value) -> Value:
        return self(as_rows(a), as_rows(b))

    def macs(self, node: Node) -> Dim:
        return dims.product(node.inputs[0].shape) * node.inputs[1].shape[-1]


def matmul(a: Value, b: Value) -> Value:
    return MatMul()(a, b)


def linear(x: Value, matrix: Value, bias: Value | None = None) -> Value:
    return Linear()(x, matrix) if bias is None else Linear()(x, matrix, bias)


def as_rows(x: Value) -> Value:
    return reshape(x, (dims.product(x.shape[:-1]), x.shape[-1]))


def sum_rows(g: Value, bias: Value) -> Value:
    """The gradient of a bias. One that has rows of its own needs no sum."""
    return total(as_rows(g), [0]) if bias.rank == 1 else g
