"""Convolutions with one filter per channel, as a weighted sum of shifted copies: `u * x[:-1] + v * x[1:]`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from netc.compiler.targets.cpu.conv.im2col import patch_rows, phases
from netc.compiler.targets.cpu.conv.strips import Epilogue
from netc.compiler.targets.cpu.hwnc import Hwnc, Wide
from netc.spec.ir.graph import Value
from netc.spec.ir.primitives.movement import concat, reshape, split, zeros
from netc.spec.ir.primitives.spatial.windows import Window


class Depthwise(NamedTuple):
    """Its taps are [taps, 1, C]."""

    expected_batch: int

    def __str__(self) -> str:
        return "depthwise"

    def _weighted(self, x: Hwnc, numbers: np.ndarray, weights: Sequence[Value]) -> Value:
        copies = [Hwnc.in_order(x.take(row), row.shape) for row in numbers]
        wide = Wide(copies[0], self.expected_batch)
        terms = [
            wide.view(copy.value) * wide.spread(weight) for copy, weight in zip(copies, weights, strict=True)
        ]
        return reshape(sum(terms[1:], terms[0]), copies[0].value.shape)

    def forward(self, x: Hwnc, taps: Value, window: Window, sizes: Sequence[int], epilogue: Epilogue) -> Hwnc:
        numbers = patch_rows(x, window, sizes)
        return epilogue(Hwnc.in_order(self._weighted(x, numbers, split(taps, [1] * len(numbers), 0)), sizes))

    def backward(
        self, g: Hwnc, taps: Value | None, x: Hwnc | None, window: Window, sizes: Sequence[int]
    ) -> tuple[Hwnc | None, Value | None]:
        groups, table = phases(g, window, sizes)
        count, for_input, for_taps = int(np.prod(window.kernel)), None, None
        if taps is not None:
            each = split(taps, [1] * count, 0)
            parts = [self._weighted(g, numbers, [each[tap] for tap in chosen]) for chosen, numbers in groups]
            for_input = Hwnc(concat(parts, 0), table)
        if x is not None:
            # The shifted copies of g are those above, so each is made once and used twice.
            sums, start = [zeros((g.channels,))] * count, 0
            for chosen, numbers in groups:
                inside = (table >= start) & (table < start + numbers.shape[1])
                if inside.any():
                    cells = Hwnc.in_order(x.take(x.table[inside]), numbers.shape[1:])
                    for tap, row in zip(chosen, numbers, strict=True):
                        sums[tap] = Wide(cells, self.expected_batch).sum(g.take(row) * cells.value)
                start += numbers.shape[1]
            for_taps = reshape(concat(sums, 0), (count, 1, g.channels))
        return for_input, for_taps
