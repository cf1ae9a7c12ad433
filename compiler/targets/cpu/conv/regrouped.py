"""Methods that turn one convolution into others: by groups of channels, or by space to depth.

A 7x7 kernel with stride 2 over 3 channels is a 4x4 kernel with stride 1 over 12, to which Winograd applies.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from netc.compiler.passes.constant_folding import array
from netc.compiler.targets.cpu.conv.strips import Epilogue
from netc.compiler.targets.cpu.hwnc import ZERO, Hwnc, fixed, look_up, window_places
from netc.spec.ir.graph import Value
from netc.spec.ir.primitives.indexing import Gather
from netc.spec.ir.primitives.movement import concat, reshape, split, swap_axes, transpose
from netc.spec.ir.primitives.spatial.windows import Window

if TYPE_CHECKING:
    from netc.compiler.targets.cpu.conv.methods import Method


class Grouped(NamedTuple):
    """One convolution for each group of channels."""

    method: "Method"
    groups: int

    def __str__(self) -> str:
        return f"{self.groups} groups, {self.method}"

    def _parts(self, value: Value) -> Sequence[Value]:
        return split(value, [value.shape[2] // self.groups] * self.groups, 2)

    def _split(self, rows: Hwnc) -> list[Hwnc]:
        return [rows.holding(part) for part in self._parts(rows.value)]

    def forward(self, x: Hwnc, taps: Value, window: Window, sizes: Sequence[int], epilogue: Epilogue) -> Hwnc:
        groups = zip(self._split(x), self._parts(taps), strict=True)
        return epilogue(_joined([self.method.forward(*group, window, sizes, Epilogue()) for group in groups]))

    def backward(
        self, g: Hwnc, taps: Value | None, x: Hwnc | None, window: Window, sizes: Sequence[int]
    ) -> tuple[Hwnc | None, Value | None]:
        nothing = [None] * self.groups
        groups = zip(
            self._split(g),
            self._parts(taps) if taps else nothing,
            self._split(x) if x else nothing,
            strict=True,
        )
        results = [self.method.backward(g, taps, x, window, sizes) for g, taps, x in groups]
        for_input, for_taps = [a for a, _ in results if a], [b for _, b in results if b]
        return _joined(for_input) if taps else None, concat(for_taps, 2) if x else None


def _joined(parts: list[Hwnc]) -> Hwnc:
    return parts[0].holding(concat([part.value for part in parts], 2))


def phased_window(window: Window) -> Window:
    kernel = tuple(-(-k // stride) for k, stride in zip(window.kernel, window.stride, strict=True))
    return window.unpadded()._replace(kernel=kernel, stride=(1,) * len(kernel))


class SpaceToDepth(NamedTuple):
    """Space to depth: a strided convolution is one of stride 1 over the stride's phases as channels."""

    method: "Method"

    def __str__(self) -> str:
        return f"space to depth, {self.method}"

    @property
    def tile(self) -> tuple[int, ...]:
        return getattr(self.method, "tile", ())

    @staticmethod
    def _cells(
        window: Window, table: np.ndarray, outputs: Sequence[int]
    ) -> tuple[np.ndarray, tuple[int, ...]]:
        """The rows of each phase at each new position, and the new sizes."""
        sizes = fixed(phased_window(window).covered(tuple(outputs)))
        axes = zip(window.stride, sizes, window.pads, strict=True)
        return look_up(
            table, [window_places(stride, n, stride, -before) for stride, n, (before, _) in axes]
        ), sizes

    def _input(self, x: Hwnc, window: Window, outputs: Sequence[int]) -> Hwnc:
        numbers, sizes = self._cells(window, x.table, outputs)
        source, places = x.by_channel(numbers)
        picked = Gather(0)(source, array(places.swapaxes(1, 2)))
        rows = swap_axes(reshape(picked, (len(numbers) * x.channels, numbers.shape[1] * x.batch)))
        return Hwnc.in_order(reshape(rows, (numbers.shape[1], x.batch, rows.shape[1])), sizes)

    @staticmethod
    def _places(window: Window) -> np.ndarray:
        """[new taps, phases]: the tap that goes there, or ZERO."""
        axes = zip(phased_window(window).kernel, window.stride, strict=True)
        table = np.arange(math.prod(window.kernel)).reshape(window.kernel)
        return look_up(table, [window_places(k, stride, 1, 0, stride) for k, stride in axes])

    def _taps(self, taps: Value, window: Window) -> Value:
        places = self._places(window)
        spread = Hwnc.in_order(taps, window.kernel).take(places)
        return reshape(spread, (len(places), places.shape[1] * taps.shape[1], taps.shape[2]))

    def forward(self, x: Hwnc, taps: Value, window: Window, sizes: Sequence[int], epilogue: Epilogue) -> Hwnc:
        return self.method.forward(
            self._input(x, window, sizes), self._taps(taps, window), phased_window(window), sizes, epilogue
        )

    def backward(
        self, g: Hwnc, taps: Value | None, x: Hwnc | None, window: Window, sizes: Sequence[int]
    ) -> tuple[Hwnc | None, Value | None]:
        cells, inner = self._cells(window, np.arange(math.prod(sizes)).reshape(sizes), g.table.shape)
        for_input, for_taps = self.method.backward(
            g,
            taps and self._taps(taps, window),
            x and self._input(x, window, g.table.shape),
            phased_window(window),
            inner,
        )
        if for_input is not None:
            phases, channels = len(cells), for_input.channels // len(cells)
            apart = reshape(for_input.take(for_input.table), (cells.shape[1], g.batch, phases, channels))
            rows = reshape(transpose(apart, [2, 0, 1, 3]), (cells.size, g.batch, channels))
            for_input = Hwnc(rows, _inverse(cells, sizes))
        if for_taps is not None:
            places = self._places(window)
            apart = reshape(for_taps, (places.size, for_taps.shape[1] // places.shape[1], g.channels))
            for_taps = Hwnc.in_order(apart, [places.size]).take(_inverse(places, window.kernel).reshape(-1))
        return for_input, for_taps


def _inverse(numbers: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """Where each number stands; ZERO if nowhere."""
    places = np.full(math.prod(sizes) + 1, ZERO)
    places[numbers.reshape(-1)] = np.arange(numbers.size)
    return places[:-1].reshape(sizes)
