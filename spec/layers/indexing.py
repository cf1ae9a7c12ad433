"""Layers that pick or reorder positions along an axis."""

from typing import Annotated

from pydantic import Field

from netc.spec.diagnostics.diagnostic import Problem
from netc.spec.ir import dims
from netc.spec.ir.dims import Dim, Symbolic
from netc.spec.ir.graph import Value
from netc.spec.ir.primitives import indexing, strides
from netc.spec.ir.primitives.leaves import Constant, Iota
from netc.spec.ir.primitives.movement import broadcast, concat, crop, replace_axis, reshape
from netc.spec.layers import checks
from netc.spec.layers.base import Layer, Site
from netc.spec.layers.settings import Axes, Axis, Count, Position


def _check_fit(x: Value, axis: int, start: Dim, stop: Dim, what: str) -> None:
    size = x.shape[axis]
    if any(dims.is_below(room, 0) for room in (start, stop - start - 1, size - stop)):
        raise Problem("does-not-fit", f"{what} does not fit the {size} of axis {axis} of {x}", about=[x])


def _from_start(position: Dim, size: Dim) -> Dim:
    return position + size if dims.is_below(position, 0) else position


class Slice(Layer):
    """Every `step`th position from `start` up to `stop` (or the end) along `axis`.

    Negative positions count from the end.
    """

    name = "slice"
    axis: Axis
    start: Position
    stop: Annotated[int | Symbolic | None, Field(description="an integer, a size or none")] = None
    step: Count = 1

    def apply(self, site: Site, x: Value) -> Value:
        axis = checks.axis_of(x, self.axis)
        size = x.shape[axis]
        start, stop = (
            _from_start(self.start, size),
            size if self.stop is None else _from_start(self.stop, size),
        )
        _check_fit(x, axis, start, stop, f"the slice from {self.start} to {stop}")
        if self.step == 1:
            return crop(x, {axis: (start, stop)})
        return strides.StridedSlice(axis, start, stop, self.step)(x)


class Select(Layer):
    """One position along `axis`, which is dropped. A negative `index` counts from the end."""

    name = "select"
    axis: Axis
    index: Position

    def apply(self, site: Site, x: Value) -> Value:
        axis = checks.axis_of(x, self.axis)
        start = _from_start(self.index, x.shape[axis])
        _check_fit(x, axis, start, start + 1, f"index {self.index}")
        return reshape(crop(x, {axis: (start, start + 1)}), replace_axis(x.shape, axis))


class Flip(Layer):
    """Reverses the order along one axis or several."""

    name = "flip"
    axis: Axes

    def apply(self, site: Site, x: Value) -> Value:
        return strides.Flip(tuple(checks.axes_of(x, self.axis)))(x)


class Roll(Layer):
    """Moves the values up by `shift` along one axis or several. What leaves one end enters at the other."""

    name = "roll"
    shift: Annotated[int | list[int], Field(description="an integer, or one per axis")]
    axis: Axes

    def apply(self, site: Site, x: Value) -> Value:
        axes = checks.axes_of(x, self.axis)
        shifts = self.shift if isinstance(self.shift, list) else [self.shift] * len(axes)
        if len(shifts) != len(axes):
            message = f"`shift` has {len(shifts)} values, but `axis` has {len(axes)}"
            raise Problem("bad-setting", message, setting="shift")
        for axis, shift in zip(axes, shifts, strict=True):
            size = x.shape[axis]
            if not isinstance(size, int):
                x = indexing.Gather(axis)(x, (Iota(size)() - shift) % size)
            elif cut := -shift % size:
                x = concat([crop(x, {axis: (cut, size)}), crop(x, {axis: (0, cut)})], axis)
        return x


def _check_indices(site: Site, who: str, indices: Value, size: Dim) -> None:
    checks.integers(who, "indices", indices)
    site.require_range(indices, "index", 0, size - 1)
    pending = [indices.op.data] if isinstance(indices.op, Constant) else []
    while pending:
        index = pending.pop()
        if isinstance(index, tuple):
            pending += index
        elif index < 0 or dims.is_below(size, index + 1):
            message = f"`{who}` takes indices from 0 to {size - 1}, not {index}"
            raise Problem("does-not-fit", message, about=[indices])


class Gather(Layer):
    """`[x, indices]` gives the whole slices of `x` at these indices along `axis`, like `index_select`.

    The axes of `indices` take the place of `axis`.
    """

    name = "gather"
    axis: Axis

    def apply(self, site: Site, x: Value, indices: Value) -> Value:
        axis = checks.axis_of(x, self.axis)
        _check_indices(site, self.name, indices, x.shape[axis])
        if site.batch is not None and axis > 0 and x.shape[0] == site.batch and site.batch in indices.shape:
            message = f"`gather` reads every example of {x} at the indices of all examples"
            site.warn(
                "mixes-examples", message, "for each example's own indices, use `take_along`", [indices]
            )
        return indexing.Gather(axis)(x, indices)


class TakeAlong(Layer):
    """`[x, indices]` gives, for each index, the one value that it picks along `axis`, like `take_along_dim`.

    The two have one rank. On the other axes, `indices` has the size of `x` or 1.
    """

    name = "take_along"
    axis: Axis

    def apply(self, site: Site, x: Value, indices: Value) -> Value:
        axis = checks.axis_of(x, self.axis)
        _check_indices(site, self.name, indices, x.shape[axis])
        others = zip(replace_axis(x.shape, axis), replace_axis(indices.shape, axis), strict=False)
        if indices.rank != x.rank or any(size not in (1, wanted) for wanted, size in others):
            message = f"the indices {indices} must match {x} on all axes but {axis}, or have size 1 there"
            raise Problem("shape-mismatch", message, "add an axis with `unsqueeze`", about=[x, indices])
        return indexing.Pick(axis)(x, broadcast(indices, replace_axis(x.shape, axis, indices.shape[axis])))
