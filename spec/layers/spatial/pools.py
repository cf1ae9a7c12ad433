"""Pools."""

from typing import Annotated

from pydantic import Field

from netc.spec.diagnostics import limits
from netc.spec.diagnostics.diagnostic import Problem
from netc.spec.ir import dims
from netc.spec.ir.graph import Value
from netc.spec.ir.primitives.elementwise import binary, cast
from netc.spec.ir.primitives.leaves import Iota, scalar
from netc.spec.ir.primitives.movement import along, broadcast, reshape
from netc.spec.ir.primitives.reductions import Reduce, mean
from netc.spec.ir.primitives.spatial import pooling
from netc.spec.ir.primitives.spatial.windows import Window
from netc.spec.layers import checks
from netc.spec.layers.base import Layer, Site
from netc.spec.layers.settings import Flag, Padding, Sizes
from netc.spec.layers.spatial.sliding import Pads, bare_window, padded, padding, per_axis


class _Pool(Layer):
    cost = 24
    kernel: Sizes
    stride: Annotated[
        Sizes | None, Field(title="kernel", description="a positive integer, or one per spatial axis")
    ] = None
    pad: Padding = 0
    ceil: Flag = False

    def geometry(self, x: Value) -> tuple[Window, Pads, Pads]:
        """The bare window, the padding asked for, and the padding with what `ceil` adds at the end."""
        checks.channels_first(self.name, x)
        window = bare_window(x, self.kernel, self.kernel if self.stride is None else self.stride)
        asked = padding(x, window, self.pad)
        if self.pad == "same":
            return window, asked, asked
        whole = []
        for n, k, stride, (before, after) in zip(
            x.shape[2:], window.kernel, window.stride, asked, strict=True
        ):
            assert isinstance(before, int) and isinstance(after, int)
            if max(before, after) >= k:
                message = "`pad` must be smaller than `kernel`, or a window would hold only padding"
                raise Problem("bad-setting", message, setting="pad")
            # ONNX's ceil_mode is unreliable. Rounding up is more padding, short of a window of only padding.
            most = min(after + stride - 1, k - 1) if self.ceil else after
            unread = (n + before + most - k) % stride
            whole.append((before, max(after, most - unread) if isinstance(unread, int) else most))
        return window, asked, whole


class MaxPool(_Pool):
    """The largest value in each window. `pad` takes `conv`'s forms; `ceil` keeps a last, partial window."""

    name = "maxpool"

    def apply(self, site: Site, x: Value) -> Value:
        window, _, pads = self.geometry(x)
        x, window = padded(self.name, x, window, pads, -limits.FLOAT32)
        return pooling.MaxPool(window)(x)


class AvgPool(_Pool):
    """The mean of each window. `count_pad = false` leaves padding out of the count."""

    name = "avgpool"
    count_pad: Flag = True

    def apply(self, site: Site, x: Value) -> Value:
        bare, asked, pads = self.geometry(x)

        def pool(x: Value, pads: Pads) -> Value:
            x, window = padded(self.name, x, bare, pads)
            return pooling.AvgPool(window)(x)

        y = pool(x, pads)
        counted = asked if self.count_pad else [(0, 0)] * len(asked)
        if list(counted) == list(pads):
            return y
        # Pooling ones gives the share of each window that counts.
        axes = list(zip(x.shape[2:], counted, pads, strict=True))
        ones = broadcast(scalar(1), (1, 1, *[n + sum(inner) for n, inner, _ in axes]))
        return y / pool(ones, [(outer[0] - inner[0], outer[1] - inner[1]) for _, inner, outer in axes])


class GlobalAvgPool(Layer):
    """The mean of each channel: `[N, C]`."""

    name = "global_avgpool"

    def apply(self, site: Site, x: Value) -> Value:
        checks.channels_first(self.name, x)
        return mean(x, range(2, x.rank))


class GlobalMaxPool(Layer):
    """The largest value of each channel: `[N, C]`."""

    name = "global_maxpool"

    def apply(self, site: Site, x: Value) -> Value:
        checks.channels_first(self.name, x)
        return Reduce("Max", (2,), False)(reshape(x, (*x.shape[:2], dims.product(x.shape[2:]))))


class AdaptiveAvgPool(Layer):
    """Averages down to `size`, with PyTorch's windows. The input's size must be fixed."""

    name = "adaptive_avgpool"
    cost = 16
    size: Sizes

    def apply(self, site: Site, x: Value) -> Value:
        checks.channels_first(self.name, x)
        before = [dims.fixed(size, "the windows of `adaptive_avgpool`") for size in x.shape[2:]]
        sizes = list(zip(before, per_axis(x, "size", self.size), strict=True))
        if all(old == new for old, new in sizes):
            return x
        if all(old % new == 0 for old, new in sizes):
            kernel = [old // new for old, new in sizes]
            return pooling.AvgPool(bare_window(x, kernel, kernel))(x)
        return pooling.mix_cells(x, [_window_shares(old, new) for old, new in sizes])


def _window_shares(old: int, new: int) -> Value:
    cells, windows = Iota(old)(), along(Iota(new)(), 0, 2)
    start, stop = windows * old / new, ((windows + 1) * old + (new - 1)) / new
    return (cast(binary("Less", cells, stop)) - cast(binary("Less", cells, start))) / cast(stop - start)
