"""Primitives that read an axis backwards, in steps, or mirrored past its ends."""

from collections.abc import Iterable, Sequence
from typing import Literal

from netc.spec.ir.dims import Dim
from netc.spec.ir.graph import Gradients, Node, Primitive, Type, Value, Writer, primitive
from netc.spec.ir.primitives.movement import Pad, broadcast, concat, crop, pad, replace_axis, reshape

# Past either end of any axis.
_FAR = 2**62


@primitive
class Flip(Primitive):
    axes: tuple[int, ...]

    def gradient(self, node: Node, g: Value) -> Gradients:
        return [self(g)]

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        starts, stops, steps = (writer.sizes([n] * len(self.axes)) for n in (-1, -_FAR, -1))
        return writer.op("Slice", *inputs, starts, stops, writer.sizes(self.axes), steps)

    def across(self, node: Node) -> Iterable[Dim]:
        return [node.output.shape[axis] for axis in self.axes]


@primitive
class StridedSlice(Primitive):
    """`x[start:stop:step]` along one axis, with 0 <= start < stop <= size and a positive step."""

    axis: int
    start: Dim
    stop: Dim
    step: int

    def types(self, x: Value) -> Sequence[Type]:
        count = (self.stop - self.start - 1) // self.step + 1
        return [(x.dtype, replace_axis(x.shape, self.axis, count))]

    def gradient(self, node: Node, g: Value) -> Gradients:
        axis, count = self.axis, g.shape[self.axis]
        # Each element gets step - 1 zeros after it.
        spaced = pad(reshape(g, replace_axis(g.shape, axis, count, 1)), {axis + 1: (0, self.step - 1)})
        spaced = reshape(spaced, replace_axis(g.shape, axis, count * self.step))
        spaced = crop(spaced, {axis: (0, self.stop - self.start)})
        return [pad(spaced, {axis: (self.start, node.inputs[0].shape[axis] - self.stop)})]

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        stop = _FAR if self.stop == node.inputs[0].shape[self.axis] else self.stop
        return writer.op(
            "Slice", *inputs, *[writer.sizes([n]) for n in (self.start, stop, self.axis, self.step)]
        )

    def across(self, node: Node) -> Iterable[Dim]:
        return [node.inputs[0].shape[self.axis], self.start, self.stop]


@primitive
class EdgePad(Primitive):
    """Padding with copies of the tensor's own cells. `abcd` gets `cb`, `aa` or `cd` before it, by `mode`."""

    # The cells added before and after each axis.
    amounts: tuple[tuple[int, int], ...]
    mode: Literal["reflect", "replicate", "circular"]

    def types(self, x: Value) -> Sequence[Type]:
        return Pad(self.amounts, 0).types(x)

    def emits(self, node: Node) -> bool:
        # ONNX's Pad wraps around only from opset 19.
        return self.mode != "circular"

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        amounts = writer.sizes([side[0] for side in self.amounts] + [side[1] for side in self.amounts])
        return writer.op("Pad", *inputs, amounts, mode="reflect" if self.mode == "reflect" else "edge")

    def expand(self, x: Value) -> Value:
        for axis, (before, after) in enumerate(self.amounts):
            first = [self._margin(x, axis, before, at_end=False)] if before else []
            last = [self._margin(x, axis, after, at_end=True)] if after else []
            x = concat([*first, x, *last], axis)
        return x

    def _margin(self, x: Value, axis: int, count: int, at_end: bool) -> Value:
        size = x.shape[axis]
        if self.mode == "circular":
            return crop(x, {axis: (0, count) if at_end else (size - count, size)})
        if self.mode == "reflect":
            return Flip((axis,))(crop(x, {axis: (size - 1 - count, size - 1) if at_end else (1, 1 + count)}))
        edge = crop(x, {axis: (size - 1, size) if at_end else (0, 1)})
        return broadcast(edge, replace_axis(x.shape, axis, count))

    def across(self, node: Node) -> Iterable[Dim]:
        return Pad(self.amounts, 0).across(node)
