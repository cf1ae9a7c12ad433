"""Primitives without inputs: graph inputs, weights, constants and sizes."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from netc.spec.ir.dims import Dim, Shape, Symbolic
from netc.spec.ir.graph import DType, Node, Primitive, Type, Value, Writer, primitive


@primitive
class Input(Primitive):
    """An input of a graph or of a scan's body."""

    name: str
    dtype: DType
    shape: Shape

    def types(self) -> Sequence[Type]:
        return [(self.dtype, self.shape)]

    def key(self) -> object:
        return id(self)


class Init(NamedTuple):
    """How a weight starts: uniform in -scale..scale, normal with deviation `scale`, or all equal to it."""

    kind: Literal["uniform", "normal", "constant"]
    scale: float
    # A row that starts as zeros all the same: that of an embedding's padding token.
    zero_row: int | None = None


@primitive
class Weight(Primitive):
    """A stored tensor, known by name; its numbers are never in the graph."""

    name: str
    shape: tuple[int, ...]
    init: Init
    # A running statistic is updated by the forward pass, not by the optimizer.
    statistic: bool = False
    dtype: DType = "float32"

    def types(self) -> Sequence[Type]:
        return [(self.dtype, self.shape)]


@primitive
class Constant(Primitive):
    """A number, nested tuples of numbers, or (made by the compiler) an array."""

    data: Any
    dtype: DType
    shape: tuple[int, ...]

    def types(self) -> Sequence[Type]:
        return [(self.dtype, self.shape)]

    def key(self) -> object:
        data = self.data.tobytes() if hasattr(self.data, "tobytes") else repr(self.data)
        return Constant, data, self.dtype, self.shape

    def __repr__(self) -> str:
        return "Constant(...)" if self.shape else f"Constant({self.data})"


@primitive
class Size(Primitive):
    """A symbolic size as a run-time scalar."""

    size: Dim
    dtype: DType

    def types(self) -> Sequence[Type]:
        return [(self.dtype, ())]

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        return writer.scalar(self.size, self.dtype)

    def across(self, node: Node) -> Shape:
        return (self.size,)


@primitive
class Iota(Primitive):
    """The int64 vector 0, 1, ..., size - 1."""

    size: Dim

    def types(self) -> Sequence[Type]:
        return [("int64", (self.size,))]

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        return writer.op("Range", *[writer.scalar(value, "int64") for value in (0, self.size, 1)])

    def across(self, node: Node) -> Shape:
        return (self.size,)


def scalar(value: float | Dim, dtype: DType = "float32") -> Value:
    if isinstance(value, Symbolic):
        return Size(value, dtype)()
    return Constant(float(value) if dtype == "float32" else value, dtype, ())()


def vector(values: Sequence[float], dtype: DType = "float32") -> Value:
    return Constant(tuple(values), dtype, (len(values),))()


def placeholder(like: Value, shape: Shape | None = None) -> Value:
    return Input("", like.dtype, like.shape if shape is None else shape)()


def scalar_value(value: Value) -> float | None:
    """The number, if the value is a constant scalar."""
    return value.op.data if isinstance(value.op, Constant) and not value.shape else None
