"""Rules for operations that combine all steps: sums, means, maxima, softmax, products and norms."""

from netc.spec.diagnostics import limits
from netc.spec.ir import dims
from netc.spec.ir.graph import Node, Value
from netc.spec.ir.primitives import movement, normalization, reductions
from netc.spec.ir.primitives.elementwise import cast, unary, where
from netc.spec.ir.primitives.leaves import Size, scalar, scalar_value
from netc.spec.ir.primitives.movement import along
from netc.spec.layers.weighted import Dense
from netc.spec.padding.axes import Tensor
from netc.spec.padding.masks import Masks
from netc.spec.padding.primitives import MaskedBatchNorm
from netc.spec.padding.rules.base import Operand, Results, Rule, aligned

# Added to a score, this leaves it no weight after a softmax, even beside scores that a net's own mask hides.
_HIDDEN = -1e35


class Reduce(Rule):
    def label(self) -> None:
        op, y = self.node.op, self.node.output
        assert isinstance(op, reductions.Reduce | reductions.ArgMax)
        self.axes = self.masked = op.axes if isinstance(op, reductions.Reduce) else (op.axis,)
        labels = [None if axis in self.axes else axis for axis in self.inputs[0].labels]
        if y.rank < len(labels):
            labels = [label for label in labels if label is not None]
        self.outputs = [Operand(y, tuple(labels))]

    def check(self) -> None:
        if isinstance(self.node.op, reductions.ArgMax):
            self.check_positions(self.node.op.axis)

    def apply(self, masks: Masks, *inputs: Tensor) -> Results:
        op, x = self.node.op, inputs[0].along(*self.axes)
        assert isinstance(op, reductions.Reduce | reductions.ArgMax)
        if x.paddings and op.kind == "Mean":
            return masks.mean(x, op.axes, op.keep)
        if op.kind in ("Sum", "Mean"):
            return self.again(masks.zero(x))
        largest = limits.FLOAT32 if x.value.dtype == "float32" else limits.INTEGER - 1
        return self.again(masks.fill(x, -largest if op.kind == "Max" else largest))


class CumSum(Rule):
    """The padding comes last, so no real step's sum holds any."""

    def label(self) -> None:
        assert isinstance(self.node.op, reductions.CumSum) and not self.node.op.reverse
        self.masked = [self.node.op.axis]


class Average(Rule):
    """A loss whose count is a size, such as N * T * K, counts the real steps instead."""

    def label(self) -> None:
        pass

    def apply(self, masks: Masks, *inputs: Tensor) -> Results:
        losses, count = self.node.inputs
        while not self.facts.of(losses) and isinstance(losses.op, reductions.Reduce | movement.Reshape):
            losses = losses.node.inputs[0]
        paddings, number = self.facts.of(losses), scalar_value(count)
        size = count.op.size if isinstance(count.op, Size) else int(number or 0)
        steps = dims.product(place.size for place in {p for padding in paddings for p in padding.places if p})
        if not paddings or size == 0 or size % steps != 0:
            return super().apply(masks, *inputs)
        weights = masks.weights(Tensor(losses, paddings))
        shares = weights * (size // steps) / scalar(dims.product(weights.shape) // steps)
        return self.again(inputs[0].value, reductions.total(shares))


class Softmax(Rule):
    def label(self) -> None:
        assert isinstance(self.node.op, reductions.Softmax)
        self.axis, self.log = self.node.op.axis, self.node.op.log
        self.masked = [self.axis]

    def apply(self, masks: Masks, *inputs: Tensor) -> Results:
        scores, paddings = inputs[0].along(self.axis)
        for padding in paddings:
            scores += where(masks.real(padding, scores.shape), 0, _HIDDEN)
        y = self.node.op(scores)
        if self.log:
            return masks.fill(Tensor(y, paddings), 0)
        masks.zeroed.update((y, padding) for padding in paddings)
        return y


class MatMul(Rule):
    masked = ("inner",)

    def label(self) -> None:
        (a, b), y = self.node.inputs, self.outputs[0]
        self.inputs = [
            Operand(a, (*self._leading(a), y.labels[-2], "inner")),
            Operand(b, (*self._leading(b), "inner", y.labels[-1])),
        ]

    def _leading(self, x: Value) -> list[int | None]:
        shape = self.node.output.shape
        axes = enumerate(x.shape[:-2], len(shape) - x.rank)
        return [axis if size == shape[axis] else None for axis, size in axes]

    def _summed(self, *inputs: Tensor) -> list[Tensor]:
        return [x.along(old.labels.index("inner")) for x, old in zip(inputs, self.inputs[:2], strict=False)]

    def check(self) -> None:
        # A matrix that a layer builds, to resize for instance, is made for the full count of steps.
        a, b = self._summed(*[Tensor(x, self.facts.of(x)) for x in self.node.inputs])
        is_given = self.step.kind == "operator" or isinstance(self.step.settings, Dense)
        if bool(a.paddings) != bool(b.paddings) and not is_given:
            raise self.refusal()

    def apply(self, masks: Masks, *inputs: Tensor) -> Results:
        # Zeros on one side are enough, and a softmax has made them already.
        a, b = self._summed(*inputs)
        done = {padding.length for padding in b.paddings if (b.value, padding) in masks.zeroed}
        left = masks.zero(Tensor(a.value, [padding for padding in a.paddings if padding.length not in done]))
        done = {padding.length for padding in a.paddings}
        right = masks.zero(Tensor(b.value, [padding for padding in b.paddings if padding.length not in done]))
        return self.again(left, right, *[x.value for x in inputs[2:]])


class Linear(MatMul):
    def label(self) -> None:
        (x, matrix, *bias), y = self.node.inputs, self.outputs[0]
        self.inputs = [Operand(x, (*y.labels[:-1], "inner")), Operand(matrix, (y.labels[-1], "inner"))]
        self.inputs += [aligned(value, y) for value in bias]


class Standardize(Rule):
    def label(self) -> None:
        self.inputs = [aligned(x, self.outputs[0]) for x in self.node.inputs]
        self.masked = [self.node.output.rank - 1]

    def apply(self, masks: Masks, *inputs: Tensor) -> Results:
        op, last = self.node.op, self.node.output.rank - 1
        assert isinstance(op, normalization.Standardize)
        x, paddings = inputs[0].along(last)
        if not paddings:
            return super().apply(masks, *inputs)
        centred = masks.zero(Tensor(x - masks.mean(Tensor(x, paddings), [last], True), paddings))
        squares = centred * centred
        masks.zeroed.update((squares, padding) for padding in paddings)
        y = centred / unary("Sqrt", masks.mean(Tensor(squares, paddings), [last], True) + op.eps)
        return y * inputs[1].value + inputs[2].value if inputs[1:] else y


class BatchNorm(Rule):
    refused = (1,)

    def label(self) -> None:
        self.inputs[1:] = [Operand(x, (1,)) for x in self.node.inputs[1:]]
        self.outputs[1:] = [Operand(y, (1,)) for y in self.node.outputs[1:]]
        # Each example keeps its own steps, so the batch axis is left out.
        self.masked = range(2, self.node.output.rank)

    def apply(self, masks: Masks, *inputs: Tensor) -> Results:
        op, x = self.node.op, inputs[0]
        assert isinstance(op, normalization.BatchNorm)
        factors = [masks.weights(x)] if x.paddings else []
        for running in masks.running:
            if x.value.shape[:1] != running.shape:
                raise self.refusal("in a cell, keep the batch on the first axis")
            factors.append(along(cast(running), 0, x.value.rank))
        if not factors:
            return super().apply(masks, *inputs)
        mask = factors[0]
        for factor in factors[1:]:
            mask *= factor
        return Node(MaskedBatchNorm(op.eps, op.momentum), [*[x.value for x in inputs], mask]).outputs
