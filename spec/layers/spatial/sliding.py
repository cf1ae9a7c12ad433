"""From a layer's `kernel`, `stride` and `pad` to an explicit window."""

from collections.abc import Sequence
from typing import TypeVar

from netc.spec.diagnostics.diagnostic import Problem
from netc.spec.ir import dims
from netc.spec.ir.dims import Dim
from netc.spec.ir.graph import Value
from netc.spec.ir.primitives.movement import crop, pad
from netc.spec.ir.primitives.spatial.windows import Window, spatial
from netc.spec.layers.settings import Amounts, Margins, Padding

T = TypeVar("T")
Pads = Sequence[tuple[Dim, Dim]]


def per_axis(x: Value, setting: str, value: T | list[T]) -> tuple[T, ...]:
    axes = x.rank - 2
    if not isinstance(value, list):
        return (value,) * axes
    if len(value) != axes:
        noun = "axis" if axes == 1 else "axes"
        message = f"`{setting}` has {len(value)} values, but {x} has {axes} spatial {noun}"
        help = "give one number, or one per spatial axis"
        if axes == 1 and len(value) == 2 and setting in ("pad", "amount"):
            help = f"to pad the two ends differently, write `[{value}]`"
        raise Problem("bad-setting", message, help, setting=setting, about=[x])
    return tuple(value)


def pairs(x: Value, setting: str, amounts: Amounts | Margins) -> tuple[tuple[int, int], ...]:
    sides = per_axis(x, setting, amounts if isinstance(amounts, int) else [*amounts])
    return tuple([as_pair(amount) for amount in sides])


def as_pair(amount: int | list[int]) -> tuple[int, int]:
    """The cells before and after an axis."""
    return (amount[0], amount[1]) if isinstance(amount, list) else (amount, amount)


def bare_window(
    x: Value, kernel: int | list[int], stride: int | list[int], dilation: int | list[int] = 1
) -> Window:
    sizes = per_axis(x, "kernel", kernel)
    return Window(
        sizes, per_axis(x, "stride", stride), ((0, 0),) * len(sizes), per_axis(x, "dilation", dilation)
    )


def padding(x: Value, window: Window, setting: Padding) -> Pads:
    """The cells before and after each axis. Strided "same" padding depends on the size, even if symbolic."""
    if setting != "same":
        return pairs(x, "pad", 0 if setting == "valid" else setting)
    pads = []
    for size, reach, stride in zip(x.shape[2:], window.reach, window.stride, strict=True):
        needed = (size - 1) // stride * stride + reach - size
        if reach == 1 or isinstance(needed, int):
            needed = max(needed, 0) if isinstance(needed, int) else 0
        # A kernel shorter than the stride may need less than nothing; the second factor is 0 then, else 1.
        before = (
            needed if reach >= stride or isinstance(needed, int) else needed * (needed // stride + 1)
        ) // 2
        pads.append((before, needed - before))
    return pads


def padded(who: str, x: Value, window: Window, pads: Pads, fill: float = 0) -> tuple[Value, Window]:
    """The window with its padding; or, where that is symbolic, x padded with `fill`."""
    known = [(before, after) for before, after in pads if isinstance(before, int) and isinstance(after, int)]
    if len(known) == len(pads):
        window = window._replace(pads=tuple(known))
    else:
        axes = list(zip(x.shape[2:], window.reach, pads, strict=True))
        x = pad(x, spatial((reach, reach) for reach in window.reach), fill)
        x = crop(x, spatial((reach - before, reach + n + after) for n, reach, (before, after) in axes))
    if any(dims.is_below(size, 1) for size in window.output(x.shape[2:])):
        kernel = "x".join(map(str, window.reach))
        help = "pad it, use a smaller kernel, or shrink the input less before this layer"
        raise Problem("does-not-fit", f"the {kernel} window of `{who}` does not fit {x}", help, about=[x])
    return x, window
