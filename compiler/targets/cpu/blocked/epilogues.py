"""Epilogue fusion: sums of scaled images and convolutions, put off until something needs their numbers.

A blocked convolution adds a bias and another image to its result and applies an activation, all in one pass.
So `relu((x - mean) * scale + shift + skip)` is collected as `scale * x + skip + offset`, and takes one 1x1
depthwise convolution. Each further term that has a scale takes one more, which adds to the one before.
"""

from collections.abc import Callable
from typing import NamedTuple

from netc.compiler.targets.cpu.blocked.images import Blocked
from netc.compiler.targets.cpu.blocked.kernels import Activation
from netc.compiler.targets.cpu.elementwise import Step
from netc.spec.diagnostics import limits
from netc.spec.ir.graph import Primitive, Value
from netc.spec.ir.primitives.activations import HardSigmoid, HardSwish
from netc.spec.ir.primitives.elementwise import Clip, LeakyRelu, Unary
from netc.spec.ir.primitives.leaves import scalar, scalar_value

# A convolution that is not computed yet. It takes a bias [1, C], an addend and an activation.
Product = Callable[[Value | None, Blocked | None, Activation | None], Blocked]


def as_activation(op: Primitive) -> Activation | None:
    """None if a convolution cannot apply it."""
    match op:
        case Unary("Relu" | "Sigmoid" | "Tanh" as name):
            return Activation(name)
        case Clip(low, high):
            return Activation("Clip", (low, high))
        case LeakyRelu(slope):
            return Activation("LeakyRelu", (slope,))
        case HardSigmoid(slope, offset):
            return Activation("HardSigmoid", (slope, offset))
        case HardSwish():
            return Activation("HardSwish", (1 / 6, 0.5))
        case Step(at_zero):
            return Activation("HardSigmoid", (limits.FLOAT32, at_zero))
    return None


class Pending(NamedTuple):
    """The sum of its terms, products and offset. Scales and the offset broadcast to [N, C]."""

    shape: tuple[int, ...]
    block: int
    terms: tuple[tuple[Blocked, Value], ...] = ()
    products: tuple[Product, ...] = ()
    offset: Value | None = None

    @classmethod
    def of(cls, x: Blocked) -> "Pending":
        return cls(x.shape, x.block, ((x, scalar(1)),))

    @property
    def is_computed(self) -> bool:
        is_one_term = len(self.terms) == 1 and not self.products and self.offset is None
        return is_one_term and scalar_value(self.terms[0][1]) == 1

    def shifted(self, numbers: Value | None) -> "Pending":
        return self._replace(
            offset=self.offset + numbers if self.offset and numbers else self.offset or numbers
        )

    def plus(self, other: "Pending") -> "Pending":
        joined = self._replace(terms=self.terms + other.terms, products=self.products + other.products)
        return joined.shifted(other.offset)

    def times(self, numbers: Value) -> "Pending":
        if self.products:
            return Pending.of(self.computed()).times(numbers)
        terms = tuple((x, scale * numbers) for x, scale in self.terms)
        return self._replace(terms=terms, offset=self.offset and self.offset * numbers)

    def computed(self, activation: Activation | None = None) -> Blocked:
        if not self.terms and not self.products:
            return Pending.of(self._filled()).computed(activation)
        plain = [x for x, scale in self.terms if scalar_value(scale) == 1]
        scaled = [(x, scale) for x, scale in self.terms if scalar_value(scale) != 1]
        # A dense convolution has one bias for all examples.
        is_bias = self.offset is None or self.offset.shape[:-1] in ((), (1,))
        if not scaled and (not self.products or not is_bias) and (self.offset or activation):
            if not plain:
                return (
                    Pending.of(self._replace(offset=None).computed())
                    .shifted(self.offset)
                    .computed(activation)
                )
            scaled.append((plain.pop(), scalar(1)))
        total = plain[0] if plain else None
        for x in plain[1:]:
            assert total
            total = x.holding(total.lines() + x.lines())
        for count, product in enumerate(self.products, 1):
            is_last = not scaled and count == len(self.products)
            total = product(self.offset, total, activation) if is_last else product(None, total, None)
        for x, scale in scaled[:-1]:
            total = x.scaled(scale, None, total, None)
        if scaled:
            total = scaled[-1][0].scaled(scaled[-1][1], self.offset, total, activation)
        assert total
        return total

    def _filled(self) -> Blocked:
        """The offset at every position."""
        assert self.offset
        batch, channels, *sizes = self.shape
        point = Blocked(self.offset, (batch, channels, 1, 1), self.block)
        return point.holding(point.per_plane(self.offset)).repeated(tuple(sizes))
