"""Layers that draw random numbers in training."""

from netc.spec.ir.dims import Shape
from netc.spec.ir.graph import Value
from netc.spec.ir.primitives.elementwise import ByMode, binary, cast
from netc.spec.ir.primitives.movement import zeros
from netc.spec.ir.primitives.random import to_normal
from netc.spec.layers import checks
from netc.spec.layers.base import Layer, Site
from netc.spec.layers.settings import Fraction


class Dropout(Layer):
    """In training only, zeroes each value with probability `rate` and scales up the rest."""

    name = "dropout"
    cost = 10
    rate: Fraction = 0.5

    def apply(self, site: Site, x: Value) -> Value:
        checks.floats(self.name, x)
        return drop(site, x, self.rate, x.shape)


class DropPath(Layer):
    """In training only, zeroes each whole example with probability `rate` and scales up the rest.

    At the end of a residual branch, this is stochastic depth.
    """

    name = "drop_path"
    cost = 10
    rate: Fraction

    def apply(self, site: Site, x: Value) -> Value:
        checks.floats(self.name, x)
        return drop(site, x, self.rate, x.shape[:1] + (1,) * (x.rank - 1))


def drop(site: Site, x: Value, rate: float, shape: Shape) -> Value:
    """Dropout, with one draw for each element of `shape`, which broadcasts over x."""
    if rate == 0:
        return x
    kept = cast(binary("Greater", site.uniform(shape), rate))
    return ByMode()(x * (kept * (1 / (1 - rate) if rate < 1 else 0)), x)


class RandomNormal(Layer):
    """Standard normal noise in the shape of its input in training, and zeros at inference."""

    name = "random_normal"
    cost = 60

    def apply(self, site: Site, x: Value) -> Value:
        return ByMode()(to_normal(*[site.uniform(x.shape) for _ in range(3)]), zeros(x.shape))
