"""im2col, for any convolution in HWNC: gather each output's patch of inputs, and multiply by the kernels.

With three taps, the inputs `a b c d` become the rows `[a b c]` and `[b c d]`, each of 3 * C numbers.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from netc.compiler.passes.constant_folding import array
from netc.compiler.targets.cpu.conv.strips import Epilogue, Strips
from netc.compiler.targets.cpu.hwnc import ZERO, Hwnc, window_places
from netc.spec.ir.graph import Value
from netc.spec.ir.primitives.indexing import Gather
from netc.spec.ir.primitives.leaves import Iota
from netc.spec.ir.primitives.movement import along, concat, reshape, swap_axes, transpose
from netc.spec.ir.primitives.products import OuterSum, linear, matmul
from netc.spec.ir.primitives.spatial.windows import Window


def patch_rows(x: Hwnc, window: Window, sizes: Sequence[int]) -> np.ndarray:
    """[taps, outputs]: the row that each tap of each output reads."""
    axes = zip(window.kernel, sizes, window.stride, window.pads, window.dilation, strict=True)
    return x.at([window_places(k, n, stride, -before, d) for k, n, stride, (before, _), d in axes])


def is_pointwise(window: Window) -> bool:
    return {*window.kernel, *window.stride} == {1} and not any(map(any, window.pads))


def phases(
    g: Hwnc, window: Window, sizes: Sequence[int]
) -> tuple[list[tuple[np.ndarray, np.ndarray]], np.ndarray]:
    """Groups the input's positions by the taps that read them, which a stride makes differ.

    Gives each group's taps with the rows of g behind them, and a table of the groups one after another.
    """
    axes = []
    for k, size, stride, (before, _), d in zip(
        window.kernel, sizes, window.stride, window.pads, window.dilation, strict=True
    ):
        options = []
        for phase in range(min(stride, size)):
            cells, taps = np.arange(phase, size, stride), np.arange(k)
            taps = taps[(phase + before - taps * d) % stride == 0]
            if len(taps):
                options.append((cells, taps, (cells + before - taps[:, None] * d) // stride))
        axes.append(options)
    groups, table, count = [], np.full(sizes, ZERO), 0
    for parts in itertools.product(*axes):
        cells, taps, places = zip(*parts, strict=True)
        numbers = g.at(places)
        table[np.ix_(*cells)] = count + np.arange(numbers.shape[1]).reshape([len(c) for c in cells])
        groups.append((np.ravel_multi_index(np.ix_(*taps), window.kernel).reshape(-1), numbers))
        count += numbers.shape[1]
    # Where a stride steps over the whole input, nothing was read; a group of zeros says so.
    return groups or [(np.zeros(1, int), np.full((1, 1), ZERO))], table


class Im2col(NamedTuple):
    # About how many outputs make a strip.
    strip: int

    def __str__(self) -> str:
        return "patches"

    def forward(self, x: Hwnc, taps: Value, window: Window, sizes: Sequence[int], epilogue: Epilogue) -> Hwnc:
        matrix = reshape(taps, (taps.shape[0] * taps.shape[1], taps.shape[2]))
        if is_pointwise(window):
            return epilogue(x.dense.holding(matmul(x.dense.matrix(), matrix)))
        # With a pool to follow, a tile is one of its windows.
        tile = epilogue.pool or (1,) * len(sizes)
        strips = Strips(epilogue.sizes(sizes), (1,) * len(sizes), max(1, self.strip // math.prod(tile)))
        axes = zip(tile, strips.tiles, strict=True)
        outputs = Hwnc.in_order(x.value, sizes).at([window_places(side, n, side, 0) for side, n in axes])
        numbers = patch_rows(x, window, sizes)[:, strips.cut(outputs).reshape(strips.count, -1)].swapaxes(
            0, 1
        )
        return self._times(x, numbers, matrix, strips, tile, epilogue, epilogue.sizes(sizes))

    def _times(
        self,
        x: Hwnc,
        numbers: np.ndarray,
        matrix: Value,
        strips: Strips,
        tile: Sequence[int],
        epilogue: Epilogue,
        sizes: Sequence[int],
    ) -> Hwnc:
        table, patches = self._reader(x, numbers)

        def strip(places: Value) -> tuple[Hwnc, None]:
            y = reshape(
                matmul(patches(places), matrix), (math.prod(tile), strips.length * x.batch, matrix.shape[1])
            )
            return epilogue(Hwnc.in_order(y, tile)), None

        y, _ = strips.run(strip, [table], sizes)
        assert y is not None
        return y

    def _reader(self, x: Hwnc, numbers: np.ndarray) -> tuple[Value, Callable[[Value], Value]]:
        """For rows [strips, taps, outputs]: a table, and what reads its slice as [outputs * N, taps * C]."""
        _, taps, outputs = numbers.shape
        shape = (outputs * x.batch, taps * x.channels)
        source, table = x.source(numbers), array(numbers.swapaxes(1, 2)[:, :, None, :])
        if taps > 1:
            # The taps go between the batch and the channels, so each example's row is gathered by itself.
            source = reshape(source, (source.shape[0] * x.batch, x.channels))
            table = table if x.batch == 1 else table * x.batch + along(Iota(x.batch)(), 2, 4)
        return table, lambda table: reshape(Gather(0)(source, table), shape)

    def backward(
        self, g: Hwnc, taps: Value | None, x: Hwnc | None, window: Window, sizes: Sequence[int]
    ) -> tuple[Hwnc | None, Value | None]:
        for_input = self._for_input(g, taps, window, sizes) if taps else None
        return for_input, self._for_taps(g, x, window) if x else None

    def _for_input(self, g: Hwnc, taps: Value, window: Window, sizes: Sequence[int]) -> Hwnc:
        _, channels, filters = taps.shape
        if is_pointwise(window):
            return g.dense.holding(linear(g.dense.matrix(), reshape(taps, (channels, filters))))
        groups, table = phases(g, window, sizes)
        parts: list[Hwnc] = []
        rows = []
        for chosen, numbers in groups:
            matrix = reshape(
                transpose(Gather(0)(taps, array(chosen)), [1, 0, 2]), (channels, len(chosen) * filters)
            )
            strips = Strips(numbers.shape[1:], [1], self.strip)
            part = self._times(
                g, strips.cut(numbers), swap_axes(matrix), strips, [1], Epilogue(), numbers.shape[1:]
            )
            rows.append(part.table + sum(earlier.count for earlier in parts))
            parts.append(part)
        return Hwnc(concat([part.value for part in parts], 0), np.append(np.concatenate(rows), ZERO)[table])

    def _for_taps(self, g: Hwnc, x: Hwnc, window: Window) -> Value:
        if is_pointwise(window):
            product = OuterSum()(x.dense.matrix(), x.dense.holding(g.ordered_as(x.dense)).matrix())
            return reshape(product, (1, *product.shape))
        strips = Strips([g.table.size], [1], self.strip)
        numbers, cells = (
            strips.cut(patch_rows(x, window, g.table.shape)),
            strips.cut(g.table.reshape(1, -1), ZERO),
        )
        (table, patches), source = self._reader(x, numbers), g.source(cells)

        def strip(places: Value, rows: Value) -> tuple[None, Value]:
            upstream = reshape(Gather(0)(source, rows), (strips.length * g.batch, g.channels))
            return None, matmul(swap_axes(patches(places)), upstream)

        _, summed = strips.run(strip, [table, array(cells)], (), (numbers.shape[1] * x.channels, g.channels))
        assert summed is not None
        return reshape(summed, (numbers.shape[1], x.channels, g.channels))
