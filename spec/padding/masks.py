"""Builds the values that keep padding out: lengths, masks, filled tensors and masked means."""

import operator
from collections.abc import Mapping, Sequence
from functools import reduce

from netc.spec.ir import dims
from netc.spec.ir.dims import Atom, Dim, Shape
from netc.spec.ir.graph import Value, made_by
from netc.spec.ir.primitives.elementwise import binary, cast, where
from netc.spec.ir.primitives.indexing import Pick
from netc.spec.ir.primitives.leaves import Iota, scalar
from netc.spec.ir.primitives.movement import broadcast, replace_axis, reshape
from netc.spec.ir.primitives.reductions import Average, total
from netc.spec.padding.axes import LENGTH, Length, Padding, Place, Tensor


class Masks:
    def __init__(self, sources: Mapping[Value, Value], first_example: Value, batch: Dim | None) -> None:
        """`sources` gives what to read for each tensor of lengths: the same numbers, checked for range."""
        self.sources = dict(sources)
        self.first_example = first_example
        self.batch = batch
        # The values that are known to be zero past the end of these steps.
        self.zeroed: set[tuple[Value, Padding]] = set()
        # Inside the cells of scans over padded steps: bool[N], the examples that have not ended.
        self.running: list[Value] = []
        self._lengths: dict[Length, Value] = {}
        self._masks: dict[object, Value] = {}

    def lengths(self, length: Length) -> Value:
        """int64[N]."""
        if length not in self._lengths:
            with made_by(length.source.node.origin):
                source = self.sources[length.source]
                self._lengths[length] = broadcast(_computed(length.formula, source), source.shape)
        return self._lengths[length]

    def ends(self, padding: Padding, shape: Shape, formula: Dim | None = None) -> Value:
        """The lengths, or another formula of them, shaped to broadcast over a tensor."""
        length = padding.length if formula is None else padding.length._replace(formula=formula)
        return spread(self.lengths(length), padding.batch, shape)

    def real(self, padding: Padding, shape: Shape) -> Value:
        """True at the real steps, shaped to broadcast over a tensor."""
        key = (padding, len(shape), *[shape[place.axis] for place in padding.places if place])
        if key not in self._masks:
            with made_by(padding.length.source.node.origin):
                steps = spread(Iota(padding.steps.size)(), padding.steps, shape)
                self._masks[key] = binary("Less", steps, self.ends(padding, shape))
        return self._masks[key]

    def weights(self, x: Tensor) -> Value:
        """1 at the real elements, and 0 at the others."""
        return reduce(operator.mul, [cast(self.real(padding, x.value.shape)) for padding in x.paddings])

    def zero(self, x: Tensor) -> Value:
        """With zeros in the padding, which is finite. ONNX Runtime multiplies faster than it selects."""
        paddings = [padding for padding in x.paddings if (x.value, padding) not in self.zeroed]
        if not paddings:
            return x.value
        if x.value.dtype != "float32":
            return self.fill(x, 0)
        y = x.value * self.weights(Tensor(x.value, paddings))
        self.zeroed.update((y, padding) for padding in x.paddings)
        return y

    def fill(self, x: Tensor, number: float) -> Value:
        """With a number in the padding, whatever that held."""
        y = x.value
        for padding in x.paddings:
            if number != 0 or (x.value, padding) not in self.zeroed:
                y = select(self.real(padding, y.shape), y, number)
        if number == 0:
            self.zeroed.update((y, padding) for padding in x.paddings)
        return y

    def mean(self, x: Tensor, axes: Sequence[int], keep: bool) -> Value:
        """The mean of the real elements."""
        x = x.along(*axes)
        summed, weights = total(self.zero(x), axes, keep), self.weights(x)
        weights *= dims.product(x.value.shape[axis] for axis in axes if weights.shape[axis] == 1)
        count = total(weights, axes, keep)
        return summed / count if summed.shape else Average()(summed, count)

    def take(self, x: Value, axis: int, steps: Value) -> Value:
        """Each example's own choice of steps. A step outside the axis stands for the nearest one."""
        steps = binary("Min", binary("Max", steps, 0), x.shape[axis] - 1)
        return Pick(axis)(x, broadcast(steps, replace_axis(x.shape, axis, steps.shape[axis])))


def select(condition: Value, then: Value, otherwise: Value | float) -> Value:
    """`where` for every type: ONNX Runtime has none for bool."""
    if then.dtype != "bool":
        return where(condition, then, otherwise)
    other = cast(otherwise, "int64") if isinstance(otherwise, Value) else otherwise
    return cast(where(condition, cast(then, "int64"), other), "bool")


def spread(vector: Value, place: Place | None, shape: Shape) -> Value:
    """A vector that runs along a place, shaped to broadcast over a tensor."""
    ones: Shape = (1,) * len(shape)
    if place is None:
        return reshape(vector, ones)
    whole = shape[place.axis]
    if whole != place.size:
        factors = (whole // (place.size * place.inner), place.size, place.inner)
        vector = broadcast(reshape(vector, (1, place.size, 1)), factors)
    return reshape(vector, replace_axis(ones, place.axis, whole))


def positions(size: Dim, axis: int, rank: int) -> Value:
    """0, 1, ..., size - 1 along one axis of a tensor of this rank."""
    return reshape(Iota(size)(), replace_axis((1,) * rank, axis, size))


def _computed(formula: Dim, source: Value) -> Value:
    """A formula of LENGTH, for each entry of the source."""
    if isinstance(formula, int) or not LENGTH.names & formula.names:
        return scalar(formula, "int64")

    def value(atom: Atom) -> Value:
        if atom.numerator is not None:
            return _computed(atom.numerator, source) / _computed(atom.divisor, source)
        return source if atom.text == LENGTH.text else scalar(dims.symbol(atom.text), "int64")

    terms = [
        reduce(operator.mul, map(value, atoms), scalar(n, "int64")) for atoms, n in formula.terms.items()
    ]
    return reduce(operator.add, terms)
