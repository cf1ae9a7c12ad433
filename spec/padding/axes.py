"""How a tensor is padded: where its steps and examples lie, and how many steps of each example are real."""

import math
from functools import lru_cache
from typing import NamedTuple

from netc.spec.ir import dims
from netc.spec.ir.dims import Dim, Shape
from netc.spec.ir.graph import Value
from netc.spec.ir.net import Step
from netc.spec.ir.primitives.elementwise import Binary
from netc.spec.ir.primitives.leaves import scalar_value

# One example's entry in a tensor of lengths. No size in a spec can have this name.
_NAME = "<length>"
LENGTH = dims.symbol(_NAME)


class Length(NamedTuple):
    """The real steps of each example, as a formula of its entry in `source`: `(LENGTH + 1) // 2`."""

    source: Value
    formula: Dim

    def at(self, entry: Dim) -> Dim:
        return dims.substitute(self.formula, {_NAME: entry})

    def agrees(self, other: "Length") -> bool:
        """Whether the two differ only by rounding, as on the two sides of a U-Net's skip connection."""
        if self == other or self.source is not other.source:
            return self == other
        whole = LENGTH * math.lcm(dims.period(self.formula), dims.period(other.formula))
        return self.at(whole) == other.at(whole)

    def least_entry(self, steps: int) -> int:
        """The smallest entry of `source` that leaves this many steps."""
        others = dict.fromkeys(dims.names(self.formula), 1)
        low, high = 1, 2**40
        while low < high:
            middle = min(2 * low - 1, (low + high) // 2)
            if dims.evaluate(self.formula, others | {_NAME: middle}) >= steps:
                high = middle
            else:
                low = middle + 1
        return low


def length_of(lengths: Value) -> Length:
    """Reads `lengths - 1` as a formula of `lengths`."""
    shift = 0
    while isinstance(lengths.op, Binary) and lengths.op.name in ("Add", "Sub"):
        source, number = lengths.node.inputs[0], scalar_value(lengths.node.inputs[1])
        if number is None:
            break
        shift += int(number) if lengths.op.name == "Add" else -int(number)
        lengths = source
    return Length(lengths, LENGTH + shift)


class Place(NamedTuple):
    """An axis, or one factor of merged axes. In `[N, T * 8]`, the steps are `Place(1, T, inner=8)`."""

    axis: int
    size: Dim
    inner: Dim = 1

    def reshaped(self, before: Shape, after: Shape) -> "Place | None":
        """The same factor in another shape; None if that cuts it in two."""
        return _reshaped(self, before, after)


# Arithmetic on symbolic sizes is slow, and a deep net repeats the same few reshapes.
@lru_cache(1024)
def _reshaped(place: Place, before: Shape, after: Shape) -> Place | None:
    stride = place.inner * dims.product(before[place.axis + 1 :])
    for axis, size in enumerate(after):
        step = dims.product(after[axis + 1 :])
        if stride % step == 0 and size % (stride // step * place.size) == 0:
            return Place(axis, place.size, stride // step)
    return None


class Padding(NamedTuple):
    length: Length
    steps: Place
    # None in a batch of one.
    batch: Place | None

    @property
    def places(self) -> tuple[Place, Place | None]:
        return self.steps, self.batch


class Declaration(NamedTuple):
    """A step's statement that `lengths` are those of `x` along `axis`."""

    x: Value
    axis: int
    lengths: Value
    step: Step

    def padding(self) -> Padding:
        batch = None if self.x.shape[0] == 1 else Place(0, self.x.shape[0])
        return Padding(length_of(self.lengths), Place(self.axis, self.x.shape[self.axis]), batch)


class Tensor(NamedTuple):
    """A value with its paddings. Attention's scores have two: the queries' and the keys'."""

    value: Value
    paddings: list[Padding]

    def along(self, *axes: int) -> "Tensor":
        """With only the paddings whose steps lie on these axes."""
        return Tensor(self.value, [padding for padding in self.paddings if padding.steps.axis in axes])
