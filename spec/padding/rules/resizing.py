"""Rules for operations that change the count of steps by cutting, padding, joining or repeating them."""

from collections.abc import Sequence

from netc.spec.ir import dims
from netc.spec.ir.dims import Dim
from netc.spec.ir.primitives import movement, strides
from netc.spec.ir.primitives.elementwise import binary, where
from netc.spec.ir.primitives.movement import replace_axis, reshape
from netc.spec.ir.primitives.spatial import convolution, pooling
from netc.spec.layers import indexing
from netc.spec.padding.axes import Length, Tensor
from netc.spec.padding.masks import Masks, positions
from netc.spec.padding.rules.base import LayerRule, Operand, Results, Rule


class Cut(LayerRule):
    """`slice` and `select`. Negative positions count from each sequence's own end."""

    def label(self) -> None:
        layer, x, y = self.step.settings, self.step.inputs[0], self.step.outputs[0]
        assert isinstance(layer, indexing.Slice | indexing.Select)
        self.axis = layer.axis % x.rank
        self.masked = self.resized = [self.axis]
        self.stride = layer.step if isinstance(layer, indexing.Slice) else 1
        self.start: Dim
        self.stop: Dim | None
        if isinstance(layer, indexing.Select):
            self.start, self.stop = layer.index, layer.index + 1 or None
            self.outputs = [Operand(y, replace_axis(tuple(range(x.rank)), self.axis))]
        else:
            self.start, self.stop = layer.start, None if layer.stop == x.shape[self.axis] else layer.stop

    def check(self) -> None:
        x, start, stop = self.step.inputs[0], self.start, self.stop
        for padding in Tensor(x, self.facts.of(x)).along(self.axis).paddings:
            if not (isinstance(start, int) and isinstance(stop, int | None)) or (
                start < 0 < (stop or 0) or 0 < start == x.shape[self.axis] - 1
            ):
                raise self.refusal(
                    "count from each sequence's own end with negative numbers: `select(1, -1)`"
                )
            if start < 0:
                self.facts.require(padding.length, -start)

    def numbers(self) -> Sequence[Dim]:
        return [self.start]

    def resize(self, length: Length, axis: int) -> Length | None:
        start, stop = self.start, self.stop
        if not (isinstance(start, int) and isinstance(stop, int | None)) or start < 0:
            return None
        if stop is not None and stop > 0:
            length, stop = self.facts.combined("Min", length, stop), None
        return length._replace(formula=(length.formula + (stop or 0) - start - 1) // self.stride + 1)

    def apply(self, masks: Masks, *inputs: Tensor) -> Results:
        x, y = inputs[0].along(self.axis), self.step.outputs[0]
        if not x.paddings or not dims.is_below(self.start, 0):
            return self.again(x.value if self.facts.of(y) and y.rank == x.value.rank else masks.zero(x))
        count = y.shape[self.axis] if y.rank == x.value.rank else 1
        steps = positions(count, self.axis, x.value.rank) * self.stride + self.start
        return reshape(
            masks.take(x.value, self.axis, steps + masks.ends(x.paddings[0], x.value.shape)), y.shape
        )


class Pad(Rule):
    """Cells that are added at the end follow each sequence's own."""

    def label(self) -> None:
        op = self.node.op
        assert isinstance(op, movement.Pad)
        self.op, axes = op, [axis for axis, amount in enumerate(op.amounts) if amount != (0, 0)]
        self.axes = self.masked = self.resized = [a for a in axes if isinstance(sum(op.amounts[a]), int)]
        self.refused = [axis for axis in axes if axis not in self.axes]

    def resize(self, length: Length, axis: int) -> Length:
        return length._replace(formula=length.formula + sum(self.op.amounts[axis]))

    def apply(self, masks: Masks, *inputs: Tensor) -> Results:
        x = inputs[0].along(*[axis for axis in self.axes if self.op.amounts[axis][1]])
        return self.again(masks.fill(x, self.op.value) if self.op.value else masks.zero(x))


class EdgePad(Rule):
    """The cells that are added copy each sequence's own."""

    def label(self) -> None:
        assert isinstance(self.node.op, strides.EdgePad)
        self.op = self.node.op
        self.axes = self.masked = self.resized = [i for i, pair in enumerate(self.op.amounts) if any(pair)]

    def check(self) -> None:
        x = self.node.inputs[0]
        for padding in Tensor(x, self.facts.of(x)).along(*self.axes).paddings:
            most = max(self.op.amounts[padding.steps.axis])
            self.facts.require(padding.length, {"reflect": most + 1, "circular": most}.get(self.op.mode, 1))

    def resize(self, length: Length, axis: int) -> Length:
        return length._replace(formula=length.formula + sum(self.op.amounts[axis]))

    def apply(self, masks: Masks, *inputs: Tensor) -> Results:
        (x, paddings), amounts = inputs[0].along(*self.axes), list(self.op.amounts)
        for padding in paddings:
            axis, ends = padding.steps.axis, masks.ends(padding, x.shape)
            steps = positions(self.node.output.shape[axis], axis, x.rank) - amounts[axis][0]
            if self.op.mode == "circular":
                steps = (steps + ends) % ends
            elif self.op.mode == "reflect":
                steps = binary("Min", binary("Max", steps, -steps), (ends - 1) * 2 - steps)
            x, amounts[axis] = masks.take(x, axis, binary("Min", steps, ends - 1)), (0, 0)
        return strides.EdgePad(tuple(amounts), self.op.mode)(x) if any(map(any, amounts)) else x


class Flip(Rule):
    """Each sequence is reversed within its own length."""

    def label(self) -> None:
        assert isinstance(self.node.op, strides.Flip)
        self.axes = self.masked = self.resized = self.node.op.axes

    def apply(self, masks: Masks, *inputs: Tensor) -> Results:
        x, paddings = inputs[0].along(*self.axes)
        for padding in paddings:
            axis = padding.steps.axis
            x = masks.take(x, axis, masks.ends(padding, x.shape) - 1 - positions(x.shape[axis], axis, x.rank))
        others = tuple([axis for axis in self.axes if all(p.steps.axis != axis for p in paddings)])
        return strides.Flip(others)(x) if others else x


class Concat(Rule):
    """Along the steps, each part follows the real steps of the part before it."""

    keeps_zeros = True

    def label(self) -> None:
        assert isinstance(self.node.op, movement.Concat)
        self.axis = self.node.op.axis
        self.masked = self.resized = [self.axis]

    def resize(self, length: Length, axis: int) -> Length:
        # With no padded part yet, the question is what the last part would have to be.
        parts = [Tensor(x, self.facts.of(x)).along(axis) for x in self.node.inputs]
        lengths = [part.paddings[0].length for part in parts if part.paddings]
        whole = [part.value.shape[axis] for part in (parts if lengths else parts[:-1]) if not part.paddings]
        first, *others = lengths or [length]
        for other in others:
            first = self.facts.combined("Add", first, other)
        return first._replace(formula=first.formula + sum(whole))

    def apply(self, masks: Masks, *inputs: Tensor) -> Results:
        axis, y = self.axis, self.node.op(*[x.value for x in inputs])
        parts: Sequence[Tensor] = [x.along(axis) for x in inputs[:-1]]
        if not any(part.paddings for part in parts):
            return y
        # Each step of the result skips the padding of the parts that have ended by then.
        steps = positions(y.shape[axis], axis, y.rank)
        start: Dim = 0
        for x, paddings in parts:
            if paddings:
                ends = masks.ends(paddings[0], y.shape)
                steps = where(binary("Less", steps, ends + start), steps, steps + (x.shape[axis] - ends))
            start += x.shape[axis]
        return masks.take(y, axis, steps)


class _Spatial(Rule):
    refused = (1,)

    def label(self) -> None:
        self.inputs[1:] = [Operand(x, (None,) * x.rank) for x in self.node.inputs[1:]]
        self.axes = self.masked = self.resized = range(2, self.node.output.rank)


class ConvTranspose(_Spatial):
    def resize(self, length: Length, axis: int) -> Length:
        op = self.node.op
        assert isinstance(op, convolution.ConvTranspose)
        shorter = self.node.inputs[0].shape[axis] - length.formula
        return length._replace(formula=op.sizes[axis - 2] - shorter * op.window.stride[axis - 2])

    def apply(self, masks: Masks, *inputs: Tensor) -> Results:
        return self.again(masks.zero(inputs[0].along(*self.axes)), *[x.value for x in inputs[1:]])


class Upsample(_Spatial):
    def resize(self, length: Length, axis: int) -> Length:
        assert isinstance(self.node.op, pooling.Upsample)
        return length._replace(formula=length.formula * self.node.op.factors[axis - 2])

    def apply(self, masks: Masks, *inputs: Tensor) -> Results:
        assert isinstance(self.node.op, pooling.Upsample)
        x, paddings = inputs[0].along(*self.axes)
        # Interpolation repeats the last step at the edge.
        for padding in paddings if self.node.op.interpolate else ():
            axis, last = padding.steps.axis, masks.ends(padding, x.shape) - 1
            x = masks.take(x, axis, binary("Min", positions(x.shape[axis], axis, x.rank), last))
        return self.again(x)
