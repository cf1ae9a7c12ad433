"""Primitives that combine the elements along axes."""

from collections.abc import Iterable, Sequence
from typing import Literal

from netc.spec.ir import dims
from netc.spec.ir.dims import Dim, Shape
from netc.spec.ir.graph import Gradients, Node, Primitive, Type, Value, Writer, primitive
from netc.spec.ir.primitives.elementwise import binary, unary
from netc.spec.ir.primitives.indexing import one_hot
from netc.spec.ir.primitives.leaves import scalar_value
from netc.spec.ir.primitives.movement import broadcast, replace_axis, reshape


def _kept(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple([1 if axis in axes else size for axis, size in enumerate(shape)])


@primitive
class Reduce(Primitive):
    # A maximum or minimum is over one axis.
    kind: Literal["Sum", "Mean", "Max", "Min"]
    axes: tuple[int, ...]
    keep: bool

    def types(self, x: Value) -> Sequence[Type]:
        left = tuple([size for axis, size in enumerate(x.shape) if axis not in self.axes])
        return [(x.dtype, _kept(x.shape, self.axes) if self.keep else left)]

    def gradient(self, node: Node, g: Value) -> Gradients:
        x = node.inputs[0]
        g = reshape(g, _kept(x.shape, self.axes)) if g.shape else g
        if self.kind == "Max" or self.kind == "Min":
            (axis,) = self.axes
            return [g * one_hot(ArgMax(axis, self.kind)(x), x.shape[axis], axis)]
        return [broadcast(g if self.kind == "Sum" else g / dims.product(self.across(node)), x.shape)]

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        if (self.kind, self.axes, node.inputs[0].rank) == ("Mean", (2, 3), 4):
            # This one keeps ONNX Runtime's blocked layout.
            pooled = writer.op("GlobalAveragePool", *inputs)
            return pooled if self.keep else writer.op("Flatten", pooled)
        if self.kind == "Sum":
            return writer.op("ReduceSum", *inputs, writer.sizes(self.axes), keepdims=int(self.keep))
        return writer.op(f"Reduce{self.kind}", *inputs, axes=self.axes, keepdims=int(self.keep))

    def across(self, node: Node) -> Iterable[Dim]:
        return [node.inputs[0].shape[axis] for axis in self.axes]


@primitive
class ArgMax(Primitive):
    """The first place of the maximum, or of the minimum. The axis stays, with size 1."""

    axis: int
    kind: Literal["Max", "Min"] = "Max"

    def types(self, x: Value) -> Sequence[Type]:
        return [("int64", replace_axis(x.shape, self.axis, 1))]

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        return writer.op(f"Arg{self.kind}", *inputs, axis=self.axis, keepdims=1)

    def across(self, node: Node) -> Iterable[Dim]:
        return [node.inputs[0].shape[self.axis]]


@primitive
class CumSum(Primitive):
    axis: int
    reverse: bool

    def gradient(self, node: Node, g: Value) -> Gradients:
        return [CumSum(self.axis, not self.reverse)(g)]

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        return writer.op("CumSum", *inputs, writer.scalar(self.axis, "int64"), reverse=int(self.reverse))

    def across(self, node: Node) -> Iterable[Dim]:
        return [node.output.shape[self.axis]]


@primitive
class Softmax(Primitive):
    axis: int
    log: bool

    def gradient(self, node: Node, g: Value) -> Gradients:
        y = node.output
        if self.log:
            return [g - unary("Exp", y) * total(g, [self.axis], keep=True)]
        return [y * (g - total(g * y, [self.axis], keep=True))]

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        return writer.op("LogSoftmax" if self.log else "Softmax", *inputs, axis=self.axis)

    def across(self, node: Node) -> Iterable[Dim]:
        return [node.output.shape[self.axis]]


@primitive
class Average(Primitive):
    """A loss's sum over its count; 0 when the count is. Shards of a batch need the two apart."""

    def expand(self, summed: Value, count: Value) -> Value:
        return summed / (scalar_value(count) or binary("Max", count, 1e-30))


def total(x: Value, axes: Iterable[int] | None = None, keep: bool = False) -> Value:
    return _reduce("Sum", x, axes, keep)


def mean(x: Value, axes: Iterable[int] | None = None, keep: bool = False) -> Value:
    return _reduce("Mean", x, axes, keep)


def _reduce(kind: Literal["Sum", "Mean"], x: Value, axes: Iterable[int] | None, keep: bool) -> Value:
    chosen = tuple(range(x.rank)) if axes is None else tuple(sorted(axis % x.rank for axis in axes))
    return Reduce(kind, chosen, keep)(x) if chosen else x


def sum_to(g: Value, shape: Shape) -> Value:
    """Undoes broadcasting from `shape`."""
    extra = g.rank - len(shape)
    axes = [
        axis for axis, size in enumerate(g.shape) if size != 1 and (axis < extra or shape[axis - extra] == 1)
    ]
    return reshape(total(g, axes, keep=not extra), shape)
