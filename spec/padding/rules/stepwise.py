"""Rules for operations that treat each step alike: arithmetic, movements, lookups and random draws."""

from collections.abc import Sequence
from dataclasses import replace

from netc.spec.ir.dims import Dim, Shape
from netc.spec.ir.graph import Value
from netc.spec.ir.primitives import elementwise, indexing, movement, random
from netc.spec.ir.primitives.leaves import Input, Size, scalar
from netc.spec.ir.primitives.movement import along, reshape, transpose
from netc.spec.ir.primitives.spatial import convolution
from netc.spec.padding.axes import Place, Tensor
from netc.spec.padding.masks import Masks, select
from netc.spec.padding.primitives import GridUniform
from netc.spec.padding.rules.base import Operand, Results, Rule, aligned

# For each input of a function that can give infinity or NaN, a number that is safe. A mask could not undo
# those: the gradient of padding is 0, and 0 times infinity would still reach the weights.
_SAFE: dict[str, tuple[int | None, ...]] = {
    "Log": (1,),
    "Sqrt": (1,),
    "Exp": (0,),
    "Div": (None, 1),
    "Pow": (1, 0),
}


class Leaf(Rule):
    """A net's inputs lose the content of their padding as they enter."""

    def label(self) -> None:
        pass

    def numbers(self) -> Sequence[Dim]:
        return [self.node.op.size] if isinstance(self.node.op, Size) else []

    def apply(self, masks: Masks, *inputs: Tensor) -> Results:
        x = self.node.output
        return masks.fill(Tensor(x, self.facts.of(x)), 0) if isinstance(x.op, Input) and x.op.name else x


class Elementwise(Rule):
    def label(self) -> None:
        self.inputs = [aligned(x, self.outputs[0]) for x in self.node.inputs]

    def apply(self, masks: Masks, *inputs: Tensor) -> Results:
        op, values = self.node.op, [x.value for x in inputs]
        if isinstance(op, indexing.InRange):
            values[0] = masks.fill(inputs[0], op.low)
        elif isinstance(op, elementwise.Unary | elementwise.Binary):
            for index, number in enumerate(_SAFE.get(op.name, ())):
                if number is not None:
                    values[index] = _made_safe(masks, inputs[index], number)
        return self.again(*values)


def _made_safe(masks: Masks, x: Tensor, number: int) -> Value:
    y = masks.fill(x, number)
    for running in masks.running:
        if y.shape[:1] == running.shape:
            y = select(along(running, 0, y.rank), y, number)
    return y


class ChannelMixing(Rule):
    """`lrn`, and the 1x1 convolution that stands for a `dense` on channels."""

    refused = (1,)

    def label(self) -> None:
        self.inputs[1:] = [Operand(x, (None,) * x.rank) for x in self.node.inputs[1:]]
        if isinstance(op := self.node.op, convolution.Conv) and max(op.window.kernel + op.window.stride) > 1:
            super().label()


class Transpose(Rule):
    keeps_zeros = True

    def label(self) -> None:
        assert isinstance(self.node.op, movement.Transpose)
        self.outputs = [Operand(self.node.output, self.node.op.order)]


class Reshape(Rule):
    keeps_zeros = True

    def label(self) -> None:
        pass

    def moved(self, place: Place, source: Operand, to: Operand) -> Place | None:
        return place.reshaped(source.value.shape, to.value.shape)

    def check(self) -> None:
        x, y = self.node.inputs[0], self.node.output
        for source, to in ((x, y), (y, x)):
            places = [place for padding in self.facts.of(source) for place in padding.places if place]
            if any(place.reshaped(source.shape, to.shape) is None for place in places):
                help = "keep the steps and the batch whole; to merge neighbouring steps, use a strided `conv`"
                raise self.refusal(help)


class Crop(Rule):
    """A slice within another layer, which does not say whether it counts from the start or the end."""

    def label(self) -> None:
        assert isinstance(self.node.op, movement.Slice)
        self.refused = [axis for axis, _, _ in self.node.op.bounds]


class Gather(Rule):
    def label(self) -> None:
        assert isinstance(self.node.op, indexing.Gather)
        axis, (x, indices), result = self.node.op.axis, self.node.inputs, self.outputs[0].labels
        # One list of indices for all examples rearranges the axis.
        read = axis if indices.rank == 1 and axis > 0 else "table"
        self.inputs = [
            Operand(x, (*result[:axis], read, *result[axis + indices.rank :])),
            Operand(indices, result[axis : axis + indices.rank]),
        ]
        self.refused = [read]

    def apply(self, masks: Masks, *inputs: Tensor) -> Results:
        return self.again(inputs[0].value, masks.zero(inputs[1]))


class Pick(Rule):
    masked = ("read",)

    def label(self) -> None:
        assert isinstance(self.node.op, indexing.Pick)
        self.axis, (x, labels) = self.node.op.axis, self.inputs[0]
        self.inputs[0] = Operand(x, tuple(["read" if label == self.axis else label for label in labels]))

    def check(self) -> None:
        self.check_positions(self.axis)

    def apply(self, masks: Masks, *inputs: Tensor) -> Results:
        return self.again(masks.zero(inputs[0].along(self.axis)), masks.zero(inputs[1]))


class Uniform(Rule):
    """Draws with the batch first and the steps next, so that no number depends on the count of steps."""

    def label(self) -> None:
        pass

    def apply(self, masks: Masks, *inputs: Tensor) -> Results:
        op, paddings = self.node.op, self.facts.of(self.node.output)
        assert isinstance(op, random.Uniform)
        if not paddings:
            return super().apply(masks, *inputs)
        batch = paddings[0].batch or Place(0, 1, op.shape[0])
        leading = [batch, *sorted({p.steps for p in paddings}, key=lambda place: (place.axis, str(place)))]
        factors = _factors(op.shape, leading)
        order = [*leading, *[factor for factor in factors if factor not in leading]]
        shape = tuple([factor.size for factor in order])
        draw = (
            replace(op, shape=shape, short_rows=None)
            if len(leading) == 2
            else GridUniform(shape, op.salt, axes=len(leading))
        )
        first_row = masks.first_example if batch.size == masks.batch else scalar(0, "int64")
        return reshape(transpose(draw(inputs[0].value, first_row), map(order.index, factors)), op.shape)


def _factors(shape: Shape, places: list[Place]) -> list[Place]:
    """The shape, cut into these places and what lies between them."""
    factors = []
    for axis, size in enumerate(shape):
        left: Dim = size
        here = [place for place in places if place.axis == axis]
        while here:
            outermost = next(
                p for p in here if all(q is p or p.inner % (q.size * q.inner) == 0 for q in here)
            )
            here.remove(outermost)
            span = outermost.size * outermost.inner
            factors += [Place(axis, left // span, span), outermost]
            left = outermost.inner
        factors.append(Place(axis, left))
    return [factor for factor in dict.fromkeys(factors) if factor.size != 1 or factor in places]
