"""Primitives that read or add at int64 indices."""

from collections.abc import Iterable, Sequence

from netc.spec.ir import dims
from netc.spec.ir.dims import Dim
from netc.spec.ir.graph import Gradients, Node, Primitive, Type, Value, Writer, primitive
from netc.spec.ir.primitives.elementwise import Elementwise, binary, cast, where
from netc.spec.ir.primitives.leaves import Iota
from netc.spec.ir.primitives.movement import along, broadcast, replace_axis, reshape, zeros

# An index that is outside every table, also when counted from the end.
_NOWHERE = -(2**62)


@primitive
class Gather(Primitive):
    """Whole slices of the first input along `axis`, in the shape of the indices."""

    axis: int

    def types(self, x: Value, indices: Value) -> Sequence[Type]:
        return [(x.dtype, replace_axis(x.shape, self.axis, *indices.shape))]

    def gradient(self, node: Node, g: Value) -> Gradients:
        x, indices = node.inputs
        count = dims.product(indices.shape)
        g = reshape(g, replace_axis(x.shape, self.axis, count))
        places = broadcast(along(reshape(indices, [count]), self.axis, x.rank), g.shape)
        return [ScatterAdd(self.axis)(zeros(x.shape), places, g), None]

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        return writer.op("Gather", *inputs, axis=self.axis)

    def across(self, node: Node) -> Iterable[Dim]:
        return [node.inputs[0].shape[self.axis]]


@primitive
class Pick(Primitive):
    """For each place in the indices, the element of the first input that it selects along `axis`."""

    axis: int

    def types(self, x: Value, indices: Value) -> Sequence[Type]:
        return [(x.dtype, indices.shape)]

    def gradient(self, node: Node, g: Value) -> Gradients:
        x, indices = node.inputs
        return [ScatterAdd(self.axis)(zeros(x.shape), indices, g), None]

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        return writer.op("GatherElements", *inputs, axis=self.axis)

    def across(self, node: Node) -> Iterable[Dim]:
        return [node.inputs[0].shape[self.axis]]


@primitive
class ScatterAdd(Primitive):
    """The first input, with the third added where the indices point along `axis`. They may repeat."""

    axis: int

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        return writer.op("ScatterElements", *inputs, axis=self.axis, reduction="add")


@primitive
class InRange(Elementwise):
    """Its int64 input, unchanged. A value outside `low` to `high` makes the session fail."""

    low: int
    high: Dim

    def expand(self, x: Value) -> Value:
        # ONNX has no assertion, but Gather must refuse an index outside its table.
        return Gather(0)(Iota(self.high + 1)(), _at_least(x, self.low))


def in_range(x: Value, low: int, high: Dim) -> Value:
    return InRange(low, high)(x)


def non_negative(indices: Value) -> Value:
    """For Gather and Pick, which then fail on a negative index. ONNX would count it from the end."""
    return _at_least(indices, 0)


def _at_least(indices: Value, low: int) -> Value:
    return where(binary("Less", indices, low), _NOWHERE, indices)


def one_hot(indices: Value, size: Dim, axis: int) -> Value:
    """Ones where the indices point. Their `axis` has size 1, and grows to `size`."""
    return cast(binary("Equal", indices, along(Iota(size)(), axis, indices.rank)))
