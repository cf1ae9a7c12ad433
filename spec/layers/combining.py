"""Layers that join tensors, or reduce one along an axis."""

import operator
from functools import reduce
from typing import Annotated

from pydantic import Field

from netc.spec.diagnostics.diagnostic import Problem
from netc.spec.ir.graph import Value
from netc.spec.ir.primitives.elementwise import cast, where
from netc.spec.ir.primitives.movement import along, concat, replace_axis, reshape, swap_axes
from netc.spec.ir.primitives.reductions import mean, total
from netc.spec.ir.primitives.scan import within_lengths
from netc.spec.layers import checks
from netc.spec.layers.base import Layer, Site
from netc.spec.layers.settings import Axis, Flag


class Add(Layer):
    """The sum of a list of tensors. As with `+`, they have one rank, and only a size of 1 broadcasts."""

    name = "add"

    def apply(self, site: Site, first: Value, *others: Value) -> Value:
        return reduce(operator.add, checks.broadcastable("add", [first, *others]))


class Multiply(Layer):
    """The product of a list of tensors, element by element. They broadcast as in `add`."""

    name = "multiply"

    def apply(self, site: Site, first: Value, *others: Value) -> Value:
        return reduce(operator.mul, checks.broadcastable("multiply", [first, *others]))


class Average(Layer):
    """The mean of a list of tensors. They broadcast as in `add`."""

    name = "average"

    def apply(self, site: Site, first: Value, *others: Value) -> Value:
        tensors = checks.broadcastable("average", [first, *others])
        return cast(reduce(operator.add, tensors)) / len(tensors)


def named_axis(layer: Layer, x: Value, axis: int) -> int:
    """Axis 1 of a 3-D tensor is channels to some people and time to others, so it is no default there."""
    if x.rank == 3 and not layer.given("axis"):
        help = "write `axis = 1` for the C of [N, C, L], or `axis = -1` for the features of [N, T, features]"
        raise Problem("ambiguous-axis", f"`{layer.name}` on {x} must name its axis", help)
    return checks.axis_of(x, axis)


class Concat(Layer):
    """Joins a list of tensors along `axis`, which 3-D inputs must name."""

    name = "concat"
    axis: Axis = 1

    def apply(self, site: Site, first: Value, *others: Value) -> Value:
        axis = named_axis(self, first, self.axis)
        for x in others:
            if x.dtype != first.dtype:
                raise Problem(
                    "wrong-type", f"cannot join {first} and {x}: their types differ", about=[first, x]
                )
            if x.rank != first.rank or replace_axis(x.shape, axis) != replace_axis(first.shape, axis):
                help = "all other sizes must be equal"
                if x.rank == first.rank == 4 and axis == 1:
                    help += '; `pad = "same"` keeps a branch\'s height and width'
                message = f"cannot join {first} and {x} along axis {axis}"
                raise Problem("shape-mismatch", message, help, about=[first, x])
        return concat([first, *others], axis)


class _Reduction(Layer):
    axis: Annotated[int | list[int], Field(description="an integer, or a list of them")]
    keep: Flag = False

    def axes(self, x: Value) -> list[int]:
        axes = [
            checks.axis_of(x, axis) for axis in (self.axis if isinstance(self.axis, list) else [self.axis])
        ]
        if not axes or len(set(axes)) < len(axes):
            raise Problem("bad-setting", "`axis` must list one axis or more, each once", setting="axis")
        return axes


class Sum(_Reduction):
    """The sum along one axis or several. `keep` leaves them in place with size 1."""

    name = "sum"

    def apply(self, site: Site, x: Value) -> Value:
        return total(cast(x), self.axes(x), self.keep)


class Mean(_Reduction):
    """The mean along one axis or several. `[x, lengths] -> mean(1)` leaves out each sequence's padding."""

    name = "mean"

    def apply(self, site: Site, x: Value, lengths: Value | None = None) -> Value:
        axes = self.axes(x)
        if lengths is not None and axes != [1]:
            raise Problem(
                "bad-setting", "with lengths, the mean must be over time: `mean(1)`", setting="axis"
            )
        if 1 in axes:
            site.use_lengths(x, lengths)
        if lengths is None:
            return mean(cast(x), axes, self.keep)
        real = reshape(swap_axes(within_lengths(x.shape[1], lengths)), x.shape[:2] + (1,) * (x.rank - 2))
        summed = total(where(real, cast(x), 0), axes, self.keep)
        return summed / along(cast(lengths), 0, summed.rank)
