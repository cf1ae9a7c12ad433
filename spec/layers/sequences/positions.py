"""Positions in a sequence."""

from typing import Annotated

from pydantic import Field

from netc.spec.diagnostics import limits
from netc.spec.diagnostics.diagnostic import Problem
from netc.spec.ir import dims
from netc.spec.ir.dims import Dim
from netc.spec.ir.graph import Value
from netc.spec.ir.primitives.elementwise import binary, cast, unary
from netc.spec.ir.primitives.leaves import Init, Iota, scalar
from netc.spec.ir.primitives.movement import along, concat, crop, reshape, split
from netc.spec.layers import checks
from netc.spec.layers.base import Layer, Site
from netc.spec.layers.settings import Count, Flag, Scheme, initial_weights

BASE = 10000
_Base = Annotated[float, Field(ge=1, le=limits.FLOAT32, description="a number, 1 or more")]


class LearnedPositions(Layer):
    """Adds a trained vector to each step of `[N, T, D]`, for `T` up to `length`.

    Weights: `weight [length, D]`, as in an `embedding`. By default they start with a deviation of 0.02.
    """

    name = "learned_positions"
    length: Count
    init: Scheme = "default"

    def apply(self, site: Site, x: Value) -> Value:
        checks.sequence(self.name, x)
        steps, shape = x.shape[1], (self.length, checks.width(self.name, x, 2))
        if dims.is_below(self.length - steps, 0) and not dims.names(steps):
            message = f"{x} has {steps} steps, but there are only {self.length} positions"
            raise Problem("does-not-fit", message, "shorten the sequences", setting="length", about=[x])
        table = site.weight("weight", shape, initial_weights(self.init, shape, Init("normal", 0.02))[0])
        return x + crop(table, {0: (0, steps)})


class SinusoidalPositions(Layer):
    """Adds the fixed positions of the first Transformer to `[N, T, D]`.

    At step `t`, feature `2 * i` gets `sin(t / base ** (2 * i / D))`, and the next one that angle's cosine.
    """

    name = "sinusoidal_positions"
    cost = 16
    base: _Base = BASE

    def apply(self, site: Site, x: Value) -> Value:
        checks.sequence(self.name, x)
        steps, width = x.shape[1:]
        pairs = (width + 1) // 2
        angles = reshape(_angles(steps, pairs, width, self.base), (steps, pairs, 1))
        waves = reshape(concat([unary("Sin", angles), unary("Cos", angles)], 2), (steps, 2 * pairs))
        return x + crop(waves, {1: (0, width)})


class RotaryPositions(Layer):
    """Turns pairs of features of each head by an angle that grows with the step: for queries and keys.

    It takes `[N, T, D]` with `heads`, or `[N, heads, T, depth]`. A feature pairs with the one half a head
    further on, as in Llama, or with its neighbour if `interleaved`, as in GPT-J.
    """

    name = "rotary_positions"
    cost = 24
    heads: Count = 1
    base: _Base = BASE
    interleaved: Flag = False

    def apply(self, site: Site, x: Value) -> Value:
        checks.floats(self.name, x)
        checks.ranked(self.name, x, "[N, T, D] or [N, heads, T, depth]", 3, 4)
        depth = checks.head_depth(self, x, self.heads)
        if x.rank == 4:
            return rotate(x, 2, self.base, self.interleaved)
        return reshape(
            rotate(reshape(x, (*x.shape[:2], self.heads, depth)), 1, self.base, self.interleaved), x.shape
        )


def rotate(x: Value, time: int, base: float, interleaved: bool) -> Value:
    """Rotary positions for a 4-D tensor with its steps on axis `time`, and one head's features last."""
    steps, depth = x.shape[time], x.shape[3]
    if depth % 2 != 0:
        message = f"rotary positions turn pairs of features, but each head has {depth}"
        raise Problem("shape-mismatch", message, about=[x])
    half = depth // 2
    layout, axis = ((half, 2), 4) if interleaved else ((2, half), 3)
    a, b = split(reshape(x, (*x.shape[:3], *layout)), [1, 1], axis)
    angles = reshape(_angles(steps, half, depth, base), (steps, *[1] * (2 - time), *a.shape[3:]))
    cos, sin = unary("Cos", angles), unary("Sin", angles)
    return reshape(concat([a * cos - b * sin, b * cos + a * sin], axis), x.shape)


def _angles(steps: Dim, pairs: Dim, width: Dim, base: float) -> Value:
    """[steps, pairs]"""
    frequencies = binary("Pow", scalar(base), cast(Iota(pairs)()) * -2 / width)
    return along(cast(Iota(steps)()), 0, 2) * frequencies
