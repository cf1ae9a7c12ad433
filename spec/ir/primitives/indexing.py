"""Primitives that read or add at int64 indices."""

from collections.abc import Iterable, Sequence

from netc.spec.ir import dims
from netc.spec.ir.dims import Dim
from netc.spec.ir.graph import Gradients, Node, Primitive, Type, Value, Writer, primitive
from netc.spec.ir.primitives.elementwise import binary, cast
from netc.spec.ir.primitives.leaves import Iota
from netc.spec.ir.primitives.movement import along, broadcast, replace_axis, reshape, zeros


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


def one_hot(indices: Value, size: Dim, axis: int) -> Value:
    """Ones where the indices point. Their `axis` has size 1, and grows to `size`."""
    return cast(binary("Equal", indices, along(Iota(size)(), axis, indices.rank)))
