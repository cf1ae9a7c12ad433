"""Layers that join tensors."""

import operator
from functools import reduce

from netc.spec.diagnostics.diagnostic import Problem
from netc.spec.ir.graph import Value
from netc.spec.ir.primitives.elementwise import binary, cast
from netc.spec.ir.primitives.movement import concat, replace_axis, reshape
from netc.spec.layers import checks
from netc.spec.layers.base import Layer, Site
from netc.spec.layers.settings import Axis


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


class Maximum(Layer):
    """The largest of a list of tensors, element by element. They broadcast as in `add`."""

    name = "maximum"

    def apply(self, site: Site, first: Value, *others: Value) -> Value:
        tensors = checks.broadcastable("compare", [first, *others])
        return reduce(lambda a, b: binary(self.name[:3].capitalize(), a, b), tensors)


class Minimum(Maximum):
    """The smallest of a list of tensors, element by element. They broadcast as in `add`."""

    name = "minimum"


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


class Stack(Layer):
    """Joins tensors of one shape along a new axis, which is `axis` of the result."""

    name = "stack"
    axis: Axis

    def apply(self, site: Site, first: Value, *others: Value) -> Value:
        for x in others:
            if (x.dtype, x.shape) != (first.dtype, first.shape):
                message = f"cannot stack {first} and {x}"
                raise Problem("shape-mismatch", message, "they need one type and one shape", about=[first, x])
        parts = [unsqueezed(x, self.axis) for x in (first, *others)]
        return concat(parts, self.axis)


def unsqueezed(x: Value, axis: int) -> Value:
    """With a new axis of size 1, which is `axis` of the result."""
    if not -x.rank - 1 <= axis <= x.rank:
        help = f"a new axis goes at 0 to {x.rank}, or -1 to {-x.rank - 1} from the end"
        raise Problem("bad-setting", f"{x} has no place for an axis {axis}", help, setting="axis", about=[x])
    axis %= x.rank + 1
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))
