"""A convolution over few channels, as one product for each tile of outputs, with the batch innermost.

A product over so few channels or filters would leave most of a vector register idle. Here a tile's cells
times the filters make one side of a Toeplitz matrix, and the tile's inputs times the channels the other. For
the taps `u v w` and a tile of two outputs, that is `[[u v w 0], [0 u v w]]`.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from netc.compiler.passes.constant_folding import array
from netc.compiler.targets.cpu.conv.im2col import Im2col
from netc.compiler.targets.cpu.conv.strips import Epilogue, Strips
from netc.compiler.targets.cpu.hwnc import ZERO, Hwnc, fixed, look_up, window_places
from netc.spec.ir.graph import Value
from netc.spec.ir.primitives.indexing import Gather
from netc.spec.ir.primitives.movement import broadcast, reshape, swap_axes, transpose
from netc.spec.ir.primitives.products import linear, matmul
from netc.spec.ir.primitives.spatial.windows import Window


class Blocks(NamedTuple):
    # Outputs per tile along each axis.
    tile: tuple[int, ...]
    # About how many tiles make a strip.
    strip: int

    def __str__(self) -> str:
        return f"blocks {'x'.join(map(str, self.tile))}"

    def _inputs(self, x: Hwnc, window: Window, strips: Strips) -> tuple[Value, Callable[[Value], Value]]:
        axes = zip(
            fixed(window.covered(self.tile)), strips.tiles, self.tile, window.stride, window.pads, strict=True
        )
        return _columns(
            x, strips.cut(x.at([window_places(n, count, m * s, -pad[0]) for n, count, m, s, pad in axes]))
        )

    def _taps(self, window: Window) -> np.ndarray:
        """[cells, inputs]: the tap that joins each cell of a tile to each of its inputs, or ZERO."""
        table = np.full(window.reach, ZERO)
        table[tuple(slice(None, None, d) for d in window.dilation)] = np.arange(
            math.prod(window.kernel)
        ).reshape(window.kernel)
        axes = zip(self.tile, fixed(window.covered(self.tile)), window.stride, strict=True)
        return look_up(table, [window_places(m, n, 1, 0, -stride) for m, n, stride in axes])

    def forward(self, x: Hwnc, taps: Value, window: Window, sizes: Sequence[int], epilogue: Epilogue) -> Hwnc:
        strips, numbers = Strips(sizes, self.tile, self.strip), self._taps(window)
        (table, columns), (cells, inputs) = self._inputs(x, window, strips), numbers.shape
        filters, width = taps.shape[2], strips.length * x.batch
        spread = transpose(Hwnc.in_order(taps, fixed(taps.shape[:1])).take(numbers), [0, 3, 1, 2])
        matrix = reshape(spread, (cells * filters, inputs * x.channels))

        def strip(places: Value) -> tuple[Hwnc, None]:
            y = matmul(matrix, columns(places))
            if epilogue.bias is not None:
                y += reshape(broadcast(epilogue.bias, (cells, filters)), (cells * filters, 1))
            # Only what is left after the pool is transposed.
            done = epilogue.apply(Hwnc.in_order(reshape(y, (cells, filters * width, 1)), self.tile), None)
            return Hwnc(swap_axes(reshape(done.value, (done.count, filters, width))), done.table), None

        y, _ = strips.run(strip, [table], epilogue.sizes(sizes))
        assert y is not None
        return y

    def backward(
        self, g: Hwnc, taps: Value | None, x: Hwnc | None, window: Window, sizes: Sequence[int]
    ) -> tuple[Hwnc | None, Value | None]:
        for_input = self._for_input(g, taps, window, sizes) if taps else None
        return for_input, self._for_taps(g, x, window) if x else None

    def _for_input(self, g: Hwnc, taps: Value, window: Window, sizes: Sequence[int]) -> Hwnc | None:
        if set(window.stride) != {1}:
            return Im2col(self.strip).backward(g, taps, None, window, sizes)[0]
        # A convolution with flipped kernels, over all the padding that the forward one lacks.
        flipped = swap_axes(Gather(0)(taps, array(np.arange(math.prod(window.kernel))[::-1])))
        pads = tuple(
            (reach - 1 - before, 0) for reach, (before, _) in zip(window.reach, window.pads, strict=True)
        )
        return self.forward(g, flipped, window._replace(pads=pads), sizes, Epilogue())

    def _for_taps(self, g: Hwnc, x: Hwnc, window: Window) -> Value:
        strips, numbers = Strips(g.table.shape, self.tile, self.strip), self._taps(window)
        (table, columns), (cells, inputs) = self._inputs(x, window, strips), numbers.shape
        rows = strips.cut(
            g.at([window_places(m, n, m, 0) for m, n in zip(self.tile, strips.tiles, strict=True)]), ZERO
        )
        source, width = g.source(rows), strips.length * g.batch

        def strip(places: Value, outputs: Value) -> tuple[None, Value]:
            upstream = swap_axes(reshape(Gather(0)(source, outputs), (cells, width, g.channels)))
            return None, linear(reshape(upstream, (cells * g.channels, width)), columns(places))

        _, spread = strips.run(strip, [table, array(rows)], (), (cells * g.channels, inputs * x.channels))
        assert spread is not None
        spread = transpose(reshape(spread, (cells, g.channels, inputs, x.channels)), [0, 2, 3, 1])
        belongs = numbers.reshape(-1) == np.arange(math.prod(window.kernel))[:, None]
        summed = matmul(
            array(belongs.astype(float)), reshape(spread, (numbers.size, x.channels * g.channels))
        )
        return reshape(summed, (len(belongs), x.channels, g.channels))


def _columns(x: Hwnc, numbers: np.ndarray) -> tuple[Value, Callable[[Value], Value]]:
    """For rows [strips, inputs, tiles]: a table, and a function from its slice to [inputs * C, tiles * N]."""
    source, places = x.by_channel(numbers)
    shape = (numbers.shape[1] * x.channels, numbers.shape[2] * x.batch)
    return array(places.swapaxes(2, 3)), lambda table: reshape(Gather(0)(source, table), shape)
