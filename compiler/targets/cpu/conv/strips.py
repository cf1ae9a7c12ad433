"""Strip mining: runs a convolution on one strip of tiles at a time, so that its stages work in the cache.

56x56 outputs make 196 tiles of 4x4. With strips of about 50, that is a Scan of four steps of 49.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from netc.compiler.targets.cpu.hwnc import ZERO, Hwnc
from netc.spec.ir import dims
from netc.spec.ir.graph import Value
from netc.spec.ir.primitives.movement import reshape, zeros
from netc.spec.ir.primitives.scan import scan


class Epilogue(NamedTuple):
    """What follows a convolution and is fused into each strip: the bias, an activation, a pool."""

    bias: Value | None = None
    # Takes a tile's cells as positions, with the tiles merged into the batch; and the bias if it is due.
    apply: Callable[[Hwnc, Value | None], Hwnc] = lambda rows, bias: rows
    # The side of the pool's windows, which must divide the tile's.
    pool: tuple[int, ...] | None = None

    def __call__(self, rows: Hwnc) -> Hwnc:
        return self.apply(rows, self.bias)

    def sizes(self, sizes: Sequence[int]) -> list[int]:
        return (
            [size // side for size, side in zip(sizes, self.pool, strict=True)] if self.pool else list(sizes)
        )


class Strips:
    """An image of these `sizes` cut into tiles, and the tiles into strips of about `length`.

    Each step handles `lanes` strips side by side along the first axis of its tensors. Threads divide an
    operator's work along that axis, so a strip stays with one core instead of crossing over at each stage.
    """

    def __init__(self, sizes: Sequence[int], tile: Sequence[int], length: int, lanes: int = 1) -> None:
        self.tiles = [-(-size // side) for size, side in zip(sizes, tile, strict=True)]
        total = math.prod(self.tiles)
        self.lanes = max(1, min(lanes, 3 * total // (2 * length)))
        each = -(-total // self.lanes)
        # The last strip should be as full as can be.
        near = range(max(1, length * 2 // 3), length * 3 // 2 + 1)
        self.length = each if each < 1.5 * length else min(near, key=lambda n: (-each % n, abs(n - length)))
        self.steps = -(-each // self.length)
        self.count = self.steps * self.lanes

    def cut(self, numbers: np.ndarray, fill: int | None = None) -> np.ndarray:
        """From [k, tiles] to [steps, lanes * k, tiles of a strip]. Spare tiles read `fill`, or the last."""
        spare = np.full((len(numbers), self.count * self.length - numbers.shape[1]), ZERO)
        spare[:] = numbers[:, -1:] if fill is None else fill
        by_lane = np.hstack([numbers, spare]).reshape(len(numbers), self.lanes, self.steps, self.length)
        return by_lane.transpose(2, 1, 0, 3).reshape(self.steps, -1, self.length)

    def cells(self, value: Value, tile: Sequence[int]) -> Hwnc:
        """One step's results as an image, in which the lanes' tiles lie one below the other."""
        sides = (self.lanes * tile[0], *tile[1:])
        return Hwnc.in_order(reshape(value, (math.prod(sides), *value.shape[-2:])), sides)

    def run(
        self,
        strip: Callable[..., tuple[Hwnc | None, Value | None]],
        tables: Sequence[Value],
        sizes: Sequence[int],
        summed: dims.Shape = (),
    ) -> tuple[Hwnc | None, Value | None]:
        """Calls `strip` with a slice of each table. It gives its tiles' cells, and a term of shape `summed`.

        The result is the image of these `sizes`, and the sum of the terms. Either may be None.
        """
        made: list[Hwnc] = []

        def cell(sums: list[Value], items: list[Value]) -> tuple[list[Value], list[Value]]:
            cells, term = strip(*items)
            made.extend([cells] if cells else [])
            return [sum(sums, term)] if term else [], [cells.value] if cells else []

        if self.steps == 1:
            sums, parts = cell([], [reshape(table, table.shape[1:]) for table in tables])
        else:
            sums, parts = map(list, scan(cell, [zeros(summed)] if summed else [], tables))
        return self._image(parts[0], made[0], sizes) if parts else None, sums[0] if sums else None

    def _image(self, y: Value, cells: Hwnc, sizes: Sequence[int]) -> Hwnc:
        """The rows stay in the order in which they were made: by step, lane, cell and tile."""
        table = cells.table.reshape(self.lanes, -1, *cells.table.shape[1:])
        tile, within = zip(*map(np.divmod, np.indices(sizes), table.shape[1:]), strict=True)
        lane, step, place = np.unravel_index(
            np.ravel_multi_index(tile, self.tiles), (self.lanes, self.steps, self.length)
        )
        shape = (self.steps * cells.count * self.length, cells.batch // self.length, cells.channels)
        return Hwnc(reshape(y, shape), (step * cells.count + table[lane, *within]) * self.length + place)
