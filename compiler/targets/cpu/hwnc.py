"""The HWNC layout: an image tensor as [H * W, N, C], with a table of the row that holds each position.

Specs and files use NCHW. In HWNC, moving, repeating or dropping positions only changes the table: a 2x2 image
has [[0, 1], [2, 3]], and padded on the left, [[ZERO, 0, 1], [ZERO, 2, 3]]. Reading positions is one Gather of
long rows, whatever the batch, and a product over channels is a plain matrix product.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from netc.compiler.passes.constant_folding import array
from netc.spec.ir import dims
from netc.spec.ir.dims import Dim
from netc.spec.ir.graph import Primitive, Type, Value, primitive
from netc.spec.ir.primitives.indexing import Gather
from netc.spec.ir.primitives.movement import broadcast, concat, reshape, swap_axes, transpose, zeros
from netc.spec.ir.primitives.products import matmul

# In a table, this stands for a row of zeros.
ZERO = -1
# ONNX Runtime broadcasts span by span, and spans shorter than this cost more than their arithmetic.
_WIDE = 512


class Hwnc:
    def __init__(self, value: Value, table: np.ndarray) -> None:
        self.value = value
        self.table = table
        self._nchw: Value | None = None

    @classmethod
    def in_order(cls, value: Value, sizes: Sequence[int]) -> "Hwnc":
        return cls(value, np.arange(np.prod(sizes)).reshape(sizes))

    @classmethod
    def of(cls, nchw: Value) -> "Hwnc":
        """From NCHW, [N, C, ...]."""
        batch, channels, *sizes = nchw.shape
        count = dims.product(sizes)
        if batch == 1:
            # In this form ONNX Runtime merges the transposition with leaving its blocked layout.
            moved = transpose(nchw, [0, *range(2, nchw.rank), 1])
        else:
            moved = swap_axes(reshape(nchw, (batch * channels, count)))
        rows = cls.in_order(reshape(moved, (count, batch, channels)), fixed(sizes))
        rows._nchw = nchw
        return rows

    def nchw(self) -> Value:
        ordered, sizes = self.take(self.table.reshape(-1)), self.table.shape
        if self.batch == 1:
            return transpose(
                reshape(ordered, (1, *sizes, self.channels)), [0, len(sizes) + 1, *range(1, len(sizes) + 1)]
            )
        flat = reshape(ordered, (self.table.size, self.batch * self.channels))
        return reshape(swap_axes(flat), (self.batch, self.channels, *sizes))

    @property
    def count(self) -> int:
        return fixed(self.value.shape[:1])[0]

    @property
    def batch(self) -> Dim:
        return self.value.shape[1]

    @property
    def channels(self) -> int:
        return fixed(self.value.shape[2:])[0]

    @cached_property
    def order(self) -> bytes:
        """Equal for equal tables."""
        return self.table.tobytes()

    @cached_property
    def is_dense(self) -> bool:
        """Whether rows and positions correspond one to one."""
        return self.count == self.table.size and np.array_equal(
            np.sort(self.table, None), np.arange(self.count)
        )

    @cached_property
    def dense(self) -> "Hwnc":
        return self if self.is_dense else Hwnc.in_order(self.take(self.table.reshape(-1)), self.table.shape)

    @cached_property
    def with_zeros(self) -> Value:
        """The rows, and the row of zeros that ZERO finds by counting from the end."""
        return concat([self.value, zeros((1, *self.value.shape[1:]))], 0)

    def source(self, numbers: np.ndarray) -> Value:
        return self.with_zeros if numbers.min() == ZERO else self.value

    def by_channel(self, numbers: np.ndarray) -> tuple[Value, np.ndarray]:
        """The tensor as [any, N], and where in it each channel of these rows is: [*numbers.shape, C]."""
        channels, size = np.arange(self.channels), self.count * self.channels
        if self._nchw is None:
            value, places = transpose(self.value, [0, 2, 1]), numbers[..., None] * self.channels + channels
        else:
            value, places = (
                swap_axes(reshape(self._nchw, (self.batch, size))),
                numbers[..., None] + channels * self.count,
            )
        single = Hwnc.in_order(reshape(value, (size, self.batch, 1)), [size])
        source = single.source(numbers)
        return reshape(source, source.shape[:2]), np.where(numbers[..., None] == ZERO, ZERO, places)

    def take(self, numbers: np.ndarray) -> Value:
        """These rows, as [*numbers.shape, N, C]."""
        if numbers.size == self.count and np.array_equal(numbers.reshape(-1), np.arange(self.count)):
            return reshape(self.value, numbers.shape + self.value.shape[1:])
        return Gather(0)(self.source(numbers), array(numbers))

    def at(self, places: Sequence[np.ndarray]) -> np.ndarray:
        return look_up(self.table, places)

    def ordered_as(self, other: "Hwnc") -> Value:
        """These positions in the rows where `other`, which is dense, has them."""
        if self.count == other.count and np.array_equal(self.table, other.table):
            return self.value
        numbers = np.empty(other.count, int)
        numbers[other.table] = self.table
        return self.take(numbers)

    def holding(self, value: Value) -> "Hwnc":
        """Other channels at the same positions."""
        return Hwnc(
            reshape(value, (self.count, self.batch, dims.product(value.shape) // (self.count * self.batch))),
            self.table,
        )

    def matrix(self) -> Value:
        return reshape(self.value, (self.count * self.batch, self.channels))


def fixed(sizes: Sequence[Dim]) -> tuple[int, ...]:
    return tuple([dims.fixed(size, "a layout") for size in sizes])


def look_up(table: np.ndarray, places: Sequence[np.ndarray]) -> np.ndarray:
    """The entries at every combination of places, which are [taps, positions] per axis.

    The result is [all taps, all positions], with ZERO outside the table.
    """
    rank, bordered = len(places), np.pad(table, (0, 1), constant_values=ZERO)
    indices = []
    for axis, (place, size) in enumerate(zip(places, table.shape, strict=True)):
        shape = [1] * (2 * rank)
        shape[axis], shape[rank + axis] = place.shape
        indices.append(np.where((place >= 0) & (place < size), place, size).reshape(shape))
    numbers: np.ndarray = bordered[tuple(indices)]
    return numbers.reshape(np.prod(numbers.shape[:rank]), -1)


def window_places(kernel: int, outputs: int, stride: int, first: int, dilation: int = 1) -> np.ndarray:
    """[kernel, outputs]: the place that each tap of each window reads."""
    return np.arange(kernel)[:, None] * dilation + np.arange(outputs) * stride + first


def summed_at(parts: list[Value], numbers: np.ndarray, cells: np.ndarray, sizes: Sequence[int]) -> Hwnc:
    """Adds the rows `numbers` of the joined parts to the flat positions `cells`, unless these are ZERO.

    ONNX Runtime's scatter is slow, so each position gathers what comes to it.
    """
    numbers, cells = numbers[cells != ZERO], cells[cells != ZERO]
    order = np.argsort(cells, kind="stable")
    numbers, cells = numbers[order], cells[order]
    turn = np.arange(len(cells)) - np.searchsorted(cells, cells)
    tables = np.full((turn.max(initial=0) + 1, math.prod(sizes)), ZERO)
    tables[turn, cells] = numbers
    if tables.min() == ZERO:
        parts = [*parts, zeros((1, *parts[0].shape[1:]))]
    value = concat(parts, 0)
    tables %= fixed(value.shape[:1])[0]
    rows = Hwnc(value, tables[0].reshape(sizes))
    if len(tables) == 1:
        return rows
    terms = [rows.take(table) for table in tables]
    return Hwnc.in_order(sum(terms[1:], terms[0]), sizes)


class Wide:
    """Rows merged into long ones, on which arithmetic per channel is fast."""

    def __init__(self, rows: Hwnc, expected_batch: int) -> None:
        self.rows = rows
        vectors = rows.count * rows.batch
        # The number of vectors is a known factor times what is symbolic, which cannot be divided.
        factor = vectors if isinstance(vectors, int) else math.gcd(*vectors.terms.values())
        needed = -(-_WIDE * factor // (expected_batch * rows.count * rows.channels))
        merged = max(n for n in range(1, 2 * needed) if factor % n == 0)
        self.repeats = merged * (vectors // factor)
        self.shape = (factor // merged, self.repeats * rows.channels)

    def view(self, value: Value) -> Value:
        return reshape(value, self.shape)

    def spread(self, vector: Value) -> Value:
        """One number per channel, repeated along a long row."""
        channels = self.rows.channels
        return reshape(broadcast(reshape(vector, (1, channels)), (self.repeats, channels)), self.shape[1:])

    def sum(self, value: Value) -> Value:
        """The sum of each channel."""
        partial = reshape(sum_rows(self.view(value)), (self.repeats, self.rows.channels))
        return reshape(sum_rows(partial), (self.rows.channels,))


@primitive
class SumRows(Primitive):
    """A matrix's rows, weighted and added up: [1, columns]."""

    weight: float

    def types(self, matrix: Value) -> Sequence[Type]:
        return [(matrix.dtype, (1, matrix.shape[1]))]

    def expand(self, matrix: Value) -> Value:
        # A product with ones is faster than ReduceSum.
        return matmul(broadcast(array(np.array([[self.weight]], np.float32)), (1, matrix.shape[0])), matrix)


def sum_rows(matrix: Value, weight: float = 1) -> Value:
    return SumRows(weight)(matrix)
