"""Resizing and padding."""

from typing import Annotated, Literal

from pydantic import Field

from netc.spec.diagnostics.diagnostic import Problem
from netc.spec.ir import dims
from netc.spec.ir.dims import Shape, Symbolic
from netc.spec.ir.graph import Value
from netc.spec.ir.primitives.indexing import Gather
from netc.spec.ir.primitives.leaves import Iota
from netc.spec.ir.primitives.movement import pad, reshape, transpose
from netc.spec.ir.primitives.spatial import pooling, resizing
from netc.spec.ir.primitives.strides import EdgePad
from netc.spec.layers import checks
from netc.spec.layers.base import Layer, Site
from netc.spec.layers.settings import Amounts, Axes, Count, Flag, Number, Positive, Sizes
from netc.spec.layers.spatial.sliding import as_pair, pairs, per_axis


class Upsample(Layer):
    """Enlarges by a whole `factor`. `"bilinear"` does not align the corners, and serves 1-D and 3-D too."""

    name = "upsample"
    factor: Sizes
    mode: Annotated[Literal["nearest", "bilinear"], Field(description='"nearest" or "bilinear"')] = "nearest"

    def apply(self, site: Site, x: Value) -> Value:
        checks.channels_first(self.name, x)
        return pooling.Upsample(per_axis(x, "factor", self.factor), self.mode == "bilinear")(x)


class Resize(Layer):
    """Interpolates to `size`, as `F.interpolate` does without antialiasing.

    `[x, like] -> resize` takes the spatial size of `like`. `"bilinear"` serves 1-D and 3-D too.
    """

    name = "resize"
    cost = 16
    size: Annotated[
        Positive | Symbolic | list[Positive | Symbolic] | None,
        Field(description="a positive size, or one per spatial axis"),
    ] = None
    mode: Annotated[
        Literal["nearest", "bilinear", "bicubic"], Field(description='"nearest", "bilinear" or "bicubic"')
    ] = "bilinear"
    align_corners: Flag = False

    def apply(self, site: Site, x: Value, like: Value | None = None) -> Value:
        checks.channels_first(self.name, x)
        sizes = self._sizes(x, like)
        if self.mode == "bicubic" and x.rank != 4:
            raise Problem("wrong-rank", f'`"bicubic"` takes [N, C, H, W], not {x}', setting="mode", about=[x])
        if self.mode == "nearest" and self.align_corners:
            message = '`"nearest"` does not interpolate, so it has no corners to align'
            raise Problem("bad-setting", message, setting="align_corners")
        if sizes == x.shape[2:]:
            return x
        factors = tuple([_whole_factor(old, new) for old, new in zip(x.shape[2:], sizes, strict=True)])
        if all(factors) and self.mode != "bicubic" and not self.align_corners:
            return pooling.Upsample(factors, self.mode == "bilinear")(x)
        if self.mode != "nearest":
            return resizing.Resize(sizes, self.mode == "bicubic", self.align_corners)(x)
        # ONNX's Resize finds the nearest cell in floats, and runtimes round those differently.
        for axis, new in enumerate(sizes, 2):
            if new != x.shape[axis]:
                x = Gather(axis)(x, Iota(new)() * x.shape[axis] / new)
        return x

    def _sizes(self, x: Value, like: Value | None) -> Shape:
        if self.size is not None and like is None:
            return per_axis(x, "size", self.size)
        if self.size is None and like is not None:
            checks.ranked(self.name, like, f"the size for {x} from a tensor of the same rank", x.rank)
            return like.shape[2:]
        message = "`resize` needs either `size` or a second tensor to take the size from"
        raise Problem("missing-setting", message, "write `resize([224, 224])`, or `[x, like] -> resize`")


def _whole_factor(old: dims.Dim, new: dims.Dim) -> int:
    """How many times as large the new size is; 0 if that is no whole number."""
    factor = new // old
    return factor if isinstance(factor, int) and factor * old == new else 0


class PixelShuffle(Layer):
    """Trades channels for cells: `[N, C * factor ** 2, H, W]` to `[N, C, H * factor, W * factor]`."""

    name = "pixel_shuffle"
    factor: Count

    def apply(self, site: Site, x: Value) -> Value:
        checks.channels_first(self.name, x, 4)
        if x.shape[1] % self.factor**2 != 0:
            message = f"{self.factor} * {self.factor} does not divide the {x.shape[1]} channels of {x}"
            raise Problem("shape-mismatch", message, setting="factor", about=[x])
        return resizing.PixelShuffle(self.factor)(x)


class PixelUnshuffle(Layer):
    """The inverse of `pixel_shuffle`."""

    name = "pixel_unshuffle"
    factor: Count

    def apply(self, site: Site, x: Value) -> Value:
        checks.channels_first(self.name, x, 4)
        (batch, channels, height, width), factor = x.shape, self.factor
        if height % factor != 0 or width % factor != 0:
            message = f"{factor} does not divide the height and width of {x}"
            help = (
                f"declare multiples in the input, such as `{factor} * H`"
                if dims.names(height * width)
                else None
            )
            raise Problem("shape-mismatch", message, help, setting="factor", about=[x])
        cells = reshape(x, (batch, channels, height // factor, factor, width // factor, factor))
        cells = transpose(cells, [0, 1, 3, 5, 2, 4])
        return reshape(cells, (batch, channels * factor**2, *cells.shape[4:]))


class Pad(Layer):
    """Adds cells around the spatial axes: a number, one per axis, or pairs. Causal padding is `[[2, 0]]`.

    `axes` names other axes, of a tensor of any rank. The cells hold `value`, or by `mode` copies of the
    tensor's own.
    """

    name = "pad"
    amount: Amounts
    value: Number = 0
    mode: Annotated[
        Literal["constant", "reflect", "replicate", "circular"],
        Field(description='"constant", "reflect", "replicate" or "circular"'),
    ] = "constant"
    axes: Annotated[Axes | None, Field(description="an integer, a list of them or none")] = None

    def apply(self, site: Site, x: Value) -> Value:
        amounts = self._amounts(x)
        if self.mode == "constant":
            return pad(x, amounts, self.value)
        if self.given("value"):
            raise Problem("bad-setting", f'`"{self.mode}"` padding takes no `value`', setting="value")
        for axis, pair in amounts.items():
            needed = {"reflect": max(pair) + 1, "circular": max(pair), "replicate": 1}[self.mode]
            if dims.is_below(x.shape[axis], needed):
                message = f'`"{self.mode}"` padding by {max(pair)} needs {needed} cells on axis {axis} of {x}'
                raise Problem("does-not-fit", message, setting="amount", about=[x])
        return EdgePad(tuple([amounts.get(axis, (0, 0)) for axis in range(x.rank)]), self.mode)(x)

    def _amounts(self, x: Value) -> dict[int, tuple[int, int]]:
        if self.axes is None:
            checks.channels_first(self.name, x)
            return dict(enumerate(pairs(x, "amount", self.amount), 2))
        checks.floats(self.name, x)
        axes = checks.axes_of(x, self.axes, "axes")
        sides = self.amount if isinstance(self.amount, list) else [self.amount for _ in axes]
        if len(sides) != len(axes):
            message = f"`amount` has {len(sides)} values, but `axes` has {len(axes)}"
            help = "give one number, or a number or a pair for each axis, as in `[[2, 0]]`"
            raise Problem("bad-setting", message, help, setting="amount")
        return dict(zip(axes, map(as_pair, sides), strict=True))
