"""Pools and their gradients in HWNC, as one Gather for each tap of the window.

`maxpool(2)` of four positions is `Max(x[[0, 2]], x[[1, 3]])`.
"""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from netc.compiler.targets.cpu.conv.im2col import patch_rows
from netc.compiler.targets.cpu.elementwise import step_at_zero
from netc.compiler.targets.cpu.hwnc import Hwnc, fixed, sum_rows, summed_at, window_places
from netc.spec.ir.primitives.elementwise import binary
from netc.spec.ir.primitives.movement import reshape
from netc.spec.ir.primitives.spatial.windows import Window


def average_pool(x: Hwnc, window: Window) -> Hwnc:
    sizes = fixed(window.output(x.table.shape))
    numbers = patch_rows(x, window, sizes)
    taps = reshape(x.take(numbers), (len(numbers), numbers.shape[1] * x.batch * x.channels))
    return Hwnc.in_order(
        reshape(sum_rows(taps, 1 / len(numbers)), (numbers.shape[1], x.batch, x.channels)), sizes
    )


def average_pool_gradient(g: Hwnc, window: Window, sizes: Sequence[int]) -> Hwnc:
    shares = g.holding(g.value * (1 / math.prod(window.kernel)))
    cells = patch_rows(Hwnc.in_order(g.value, sizes), window, g.table.shape)
    return summed_at([shares.value], np.broadcast_to(g.table.reshape(-1), cells.shape), cells, sizes)


class _MaxStage:
    """A maximum over a window that has no padding but repeats the edge, which changes no maximum."""

    def __init__(self, x: Hwnc, window: Window) -> None:
        self.sizes = x.table.shape
        outputs = fixed(window.output(self.sizes))
        axes = zip(window.kernel, outputs, window.stride, window.pads, self.sizes, strict=True)
        places = [
            window_places(k, n, stride, -before).clip(0, size - 1) for k, n, stride, (before, _), size in axes
        ]
        self.cells = Hwnc.in_order(x.value, self.sizes).at(places)
        self.taps = [x.take(row) for row in x.at(places)]
        self.result = Hwnc.in_order(reduce(lambda a, b: binary("Max", a, b), self.taps), outputs)

    def gradient(self, g: Hwnc) -> Hwnc:
        # Each tap that equals the maximum takes what is left, so a tie goes to the first.
        left, shares = g.ordered_as(self.result), []
        for tap in self.taps[:-1]:
            shares.append(left * step_at_zero(tap - self.result.value, at_zero=1))
            left = left - shares[-1]
        numbers = np.arange(self.cells.size).reshape(self.cells.shape)
        return summed_at([*shares, left], numbers, self.cells, self.sizes)


def _max_stages(x: Hwnc, window: Window) -> list[_MaxStage]:
    """Overlapping windows go axis by axis; with the last axis first, ties fall as in one window."""
    if all(k <= stride for k, stride in zip(window.kernel, window.stride, strict=True)):
        return [_MaxStage(x, window)]
    stages: list[_MaxStage] = []
    rank = len(window.kernel)
    for axis in reversed(range(rank)):
        fields = [
            tuple(field[a] if a == axis else neutral for a in range(rank))
            for field, neutral in zip(window, (1, 1, (0, 0), 1), strict=True)
        ]
        stages.append(_MaxStage(stages[-1].result if stages else x, Window(*fields)))  # type: ignore[arg-type]
    return stages


def max_pool(x: Hwnc, window: Window) -> Hwnc:
    return _max_stages(x, window)[-1].result


def max_pool_gradient(x: Hwnc, g: Hwnc, window: Window) -> Hwnc:
    """It builds the forward stages again, and common subexpression elimination leaves one copy."""
    for stage in reversed(_max_stages(x, window)):
        g = stage.gradient(g)
    return g
