"""Runs a convolution's stages on a strip of tiles at a time, so that what passes between them stays in the cache."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from netc.compiler.cpu.rows import ZERO, Rows
from netc.spec import dims
from netc.spec.graph import Value
from netc.spec.primitives.movement import reshape, zeros
from netc.spec.primitives.scan import scan


class Finish(NamedTuple):
    """What follows a convolution and can run on each strip: the bias, an activation, a pool."""

    # Takes and gives the cells of a tile as positions, with the tiles merged into the batch.
    apply: Callable[[Rows], Rows] = lambda rows: rows
    # The side of the pool's windows, which must divide the tile's.
    pool: tuple[int, ...] | None = None

    def sizes(self, sizes: Sequence[int]) -> list[int]:
        return (
            [size // side for size, side in zip(sizes, self.pool, strict=True)] if self.pool else list(sizes)
        )


class Strips:
    """An image of these `sizes` cut into tiles, and the tiles into strips of about `length`."""

    def __init__(self, sizes: Sequence[int], tile: Sequence[int], length: int) -> None:
        self.tiles = [-(-size // side) for size, side in zip(sizes, tile, strict=True)]
        total = math.prod(self.tiles)
        # The last strip should be as full as can be.
        near = range(max(1, length * 2 // 3), length * 3 // 2 + 1)
        self.length = (
            total if total < 1.5 * length else min(near, key=lambda n: (-total % n, abs(n - length)))
        )
        self.count = -(-total // self.length)

    def cut(self, numbers: np.ndarray, fill: int | None = None) -> np.ndarray:
        """From [anything, tiles] to [strips, anything, tiles of a strip]. Spare tiles read `fill`, or the last."""
        spare = np.full((len(numbers), self.count * self.length - numbers.shape[1]), ZERO)
        spare[:] = numbers[:, -1:] if fill is None else fill
        return np.hstack([numbers, spare]).reshape(len(numbers), self.count, self.length).swapaxes(0, 1)

    def run(
        self,
        strip: Callable[..., tuple[Rows | None, Value | None]],
        tables: Sequence[Value],
        sizes: Sequence[int],
        summed: dims.Shape = (),
    ) -> tuple[Rows | None, Value | None]:
        """Calls `strip` with a slice of each table. It gives its tiles' cells, and a term of shape `summed`.

        The result is the image of these `sizes`, and the sum of the terms. Either may be None.
        """
        made: list[Rows] = []

        def cell(sums: list[Value], items: list[Value]) -> tuple[list[Value], list[Value]]:
            cells, term = strip(*items)
            made.extend([cells] if cells else [])
            return [sum(sums, term)] if term else [], [cells.value] if cells else []

        if self.count == 1:
            sums, parts = cell([], [reshape(table, table.shape[1:]) for table in tables])
        else:
            sums, parts = map(list, scan(cell, [zeros(summed)] if summed else [], tables))
        return self._image(parts[0], made[0], sizes) if parts else None, sums[0] if sums else None

    def _image(self, y: Value, cells: Rows, sizes: Sequence[int]) -> Rows:
        """The rows stay in the order in which they were made: by strip, cell and tile."""
        tile, within = zip(
            *[np.divmod(p, side) for p, side in zip(np.indices(sizes), cells.table.shape, strict=True)],
            strict=True,
        )
        strip, place = np.divmod(np.ravel_multi_index(tile, self.tiles), self.length)
        shape = (self.count * cells.count * self.length, cells.batch // self.length, cells.channels)
        return Rows(reshape(y, shape), (strip * cells.count + cells.table[within]) * self.length + place)
