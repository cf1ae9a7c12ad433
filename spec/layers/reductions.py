"""Layers that combine the values along an axis."""

from typing import ClassVar, Literal

from netc.spec.diagnostics.diagnostic import Problem
from netc.spec.ir.graph import Value
from netc.spec.ir.primitives import reductions
from netc.spec.ir.primitives.elementwise import binary, cast, where
from netc.spec.ir.primitives.movement import replace_axis, reshape
from netc.spec.ir.primitives.reductions import Reduce, mean, total
from netc.spec.layers import checks
from netc.spec.layers.base import Layer, Site
from netc.spec.layers.settings import Axes, Axis, Flag


class _Reduction(Layer):
    axis: Axes
    keep: Flag = False


class Sum(_Reduction):
    """The sum along one axis or several. `keep` leaves them in place with size 1."""

    name = "sum"

    def apply(self, site: Site, x: Value) -> Value:
        return total(cast(x), checks.axes_of(x, self.axis), self.keep)


class Mean(_Reduction):
    """The mean along one axis or several.

    `[x, lengths] -> mean(1)` leaves out each sequence's padding. So does a mask `[N, T]` in place of the
    lengths, which is true or 1 at the steps that count.
    """

    name = "mean"

    def apply(self, site: Site, x: Value, lengths: Value | None = None) -> Value:
        axes = checks.axes_of(x, self.axis)
        if lengths is not None and axes != [1]:
            raise Problem(
                "bad-setting", "with lengths, the mean must be over time: `mean(1)`", setting="axis"
            )
        if lengths is not None and lengths.shape == x.shape[:2] and lengths.dtype != "float32":
            real = reshape(checks.mask(site, self.name, lengths), x.shape[:2] + (1,) * (x.rank - 2))
            count = binary("Max", total(cast(real), axes, self.keep), 1)
            return total(where(real, cast(x), 0), axes, self.keep) / count
        site.use_lengths(x, lengths)
        return mean(cast(x), axes, self.keep)


class Amax(_Reduction):
    """The largest value along one axis or several. Of equal values, one gets the whole gradient."""

    name = "amax"
    kind: ClassVar[Literal["Max", "Min"]] = "Max"

    def apply(self, site: Site, x: Value) -> Value:
        y = cast(x, "int64") if x.dtype == "bool" else x
        for axis in sorted(checks.axes_of(x, self.axis), reverse=True):
            y = Reduce(self.kind, (axis,), self.keep)(y)
        return cast(y, x.dtype)


class Amin(Amax):
    """The smallest value along one axis or several. Of equal values, one gets the whole gradient."""

    name = "amin"
    kind = "Min"


class ArgMax(Layer):
    """The first position of the largest value along `axis`, as int64."""

    name = "argmax"
    kind: ClassVar[Literal["Max", "Min"]] = "Max"
    axis: Axis
    keep: Flag = False

    def apply(self, site: Site, x: Value) -> Value:
        axis = checks.axis_of(x, self.axis)
        places = reductions.ArgMax(axis, self.kind)(cast(x))
        return places if self.keep else reshape(places, replace_axis(x.shape, axis))


class ArgMin(ArgMax):
    """The first position of the smallest value along `axis`, as int64."""

    name = "argmin"
    kind = "Min"


class CumSum(Layer):
    """The running sum along `axis`. A bool tensor gives int64."""

    name = "cumsum"
    axis: Axis

    def apply(self, site: Site, x: Value) -> Value:
        numbers = cast(x, "int64") if x.dtype == "bool" else x
        return reductions.CumSum(checks.axis_of(x, self.axis), reverse=False)(numbers)
