"""Layers that rearrange a tensor."""

from collections.abc import Callable, Sequence
from typing import Annotated

from pydantic import Field

from netc.spec.diagnostics import limits
from netc.spec.diagnostics.diagnostic import Problem, past_limit
from netc.spec.ir import dims
from netc.spec.ir.dims import Shape, Symbolic
from netc.spec.ir.graph import Value
from netc.spec.ir.primitives.movement import broadcast, replace_axis, reshape, split, transpose
from netc.spec.layers import checks
from netc.spec.layers.base import Layer, Site, literal
from netc.spec.layers.combining import named_axis, unsqueezed
from netc.spec.layers.settings import Axes, Axis, Positive


class Flatten(Layer):
    """Merges all axes from `start` on: by default, all but the batch."""

    name = "flatten"
    start: Axis = 1

    def apply(self, site: Site, x: Value) -> Value:
        if not x.shape:
            raise Problem("wrong-rank", "`flatten` needs a batch axis, and this is a scalar", about=[x])
        start = 1 if self.start == 1 else checks.axis_of(x, self.start, "start")
        return reshape(x, (*x.shape[:start], dims.product(x.shape[start:])))


class Unsqueeze(Layer):
    """Adds an axis of size 1, which is `axis` of the result."""

    name = "unsqueeze"
    axis: Axis

    def apply(self, site: Site, x: Value) -> Value:
        return unsqueezed(x, self.axis)


class Squeeze(Layer):
    """Drops one axis of size 1, or several."""

    name = "squeeze"
    axis: Axes

    def apply(self, site: Site, x: Value) -> Value:
        axes = checks.axes_of(x, self.axis)
        for axis in axes:
            if x.shape[axis] != 1:
                message = (
                    f"`squeeze` drops an axis of size 1, and axis {axis} of {x} has size {x.shape[axis]}"
                )
                raise Problem("shape-mismatch", message, "keep one position with `select`", about=[x])
        return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


class Reshape(Layer):
    """Gives the same elements another shape, which includes the batch and may hold one `-1` for the rest."""

    name = "reshape"
    shape: Annotated[list[int | Symbolic], Field(description="a list of sizes, such as [N, -1]")]

    def apply(self, site: Site, x: Value) -> Value:
        if len(self.shape) > limits.RANK:
            raise past_limit(f"the rank of {literal(self.shape)}", limits.RANK)
        known = [size for size in self.shape if size != -1]
        if len(known) < len(self.shape) - 1 or any(dims.is_below(size, 1) for size in known):
            message = f"`shape` must hold positive sizes and at most one -1, not {literal(self.shape)}"
            raise Problem("bad-setting", message, setting="shape")
        count = dims.product(x.shape)
        shape = tuple([count // dims.product(known) if size == -1 else size for size in self.shape])
        if dims.product(shape) != count:
            help = f"it has {count} elements, which "
            help += (
                f"{dims.product(known)} does not divide"
                if -1 in self.shape
                else f"is not {dims.product(shape)}"
            )
            if (
                x.shape
                and not dims.names(x.shape[0]) <= dims.names(dims.product(known))
                and -1 not in self.shape
            ):
                help = f"`shape` includes the batch: {literal([x.shape[0], *self.shape])}"
            raise Problem("shape-mismatch", f"cannot reshape {x} to {literal(self.shape)}", help, about=[x])
        if x.shape[:1] == (site.batch,) and _mixes_examples(x.shape, shape):
            message = f"reshaping {x} to {dims.show(shape)} mixes the examples of a batch"
            site.warn("mixes-examples", message, f"keep {site.batch} first; to reorder axes, use `transpose`")
        return reshape(x, shape)


def _mixes_examples(before: Shape, after: Shape) -> bool:
    # Merging whole leading axes, as in [N * T, D], is how one layer is run on every step.
    leading = next((size for size in after if size != 1), 1)
    return all(leading != dims.product(before[:count]) for count in range(1, len(before) + 1))


class Transpose(Layer):
    """Reorders the axes: axis `i` of the result is axis `order[i]` of the input."""

    name = "transpose"
    order: Annotated[list[int], Field(description="a list of axes, such as [0, 2, 1]")]

    def apply(self, site: Site, x: Value) -> Value:
        order = [checks.axis_of(x, axis, "order") for axis in self.order]
        if sorted(order) != list(range(x.rank)):
            message = f"`order` must list each of the {x.rank} axes of {x} once, not {literal(self.order)}"
            swapped = [dict(zip(order, order[::-1], strict=True)).get(axis, axis) for axis in range(x.rank)]
            help = (
                f"to swap these two, write `transpose({swapped})`"
                if len(set(order)) == len(order) == 2
                else None
            )
            raise Problem("bad-setting", message, help, setting="order", about=[x])
        return transpose(x, order)


class Split(Layer):
    """Cuts a tensor into a list. `parts` is a count that divides the size, or a list of sizes.

    A 3-D input must name its axis.
    """

    name = "split"
    parts: Annotated[
        Positive | list[Positive | Symbolic], Field(description="a count, or a list of positive sizes")
    ]
    axis: Axis = 1

    def apply(self, site: Site, x: Value) -> Sequence[Value]:
        axis = named_axis(self, x, self.axis)
        size = x.shape[axis]
        if isinstance(self.parts, int) and self.parts > limits.LIST_LENGTH:
            raise past_limit("the length of this list of parts", limits.LIST_LENGTH)
        site.count_nodes(self.parts if isinstance(self.parts, int) else len(self.parts))
        sizes = [size // self.parts] * self.parts if isinstance(self.parts, int) else self.parts
        if sum(sizes) != size:
            into = f"{self.parts} equal parts" if isinstance(self.parts, int) else literal(self.parts)
            message = f"cannot split the {size} of axis {axis} of {x} into {into}"
            raise Problem("shape-mismatch", message, setting="parts", about=[x])
        return split(x, sizes, axis)


class Repeat(Layer):
    """Stretches an axis of size 1 to `count`, which may be symbolic."""

    name = "repeat"
    axis: Axis
    count: Annotated[Positive | Symbolic, Field(description="a positive integer or a size")]

    def apply(self, site: Site, x: Value) -> Value:
        axis = checks.axis_of(x, self.axis)
        if x.shape[axis] != 1:
            message = f"`repeat` stretches an axis of size 1, and axis {axis} of {x} has size {x.shape[axis]}"
            raise Problem("shape-mismatch", message, "add such an axis with `unsqueeze`", about=[x])
        return broadcast(x, replace_axis(x.shape, axis, self.count))


class Expect(Layer):
    """Checks a shape within a chain. As in a type, `_` matches any size, and a new name takes one."""

    name = "expect"
    # The checker turns the list into a function that matches it.
    shape: Annotated[Callable[[Value], None], Field(description="a list of sizes, such as [N, _, 7, 7]")]

    def apply(self, site: Site, x: Value) -> Value:
        self.shape(x)
        return x
