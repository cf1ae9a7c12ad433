"""Primitives that read images at places which differ from image to image.

A place is (x, y) in pixels from the image's centre. A move takes a place in its result to the place in its
input that is shown there, so moves in a row compose and the image is read once.
"""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Literal, TypeAlias

from netc.spec.ir.dims import Dim, Shape
from netc.spec.ir.graph import Gradients, Node, Primitive, Type, Value, Writer, primitive
from netc.spec.ir.primitives.elementwise import binary, cast, unary
from netc.spec.ir.primitives.indexing import Gather, Pick, ScatterAdd
from netc.spec.ir.primitives.leaves import Constant, Iota, scalar
from netc.spec.ir.primitives.movement import along, broadcast, concat, reshape, split, stack, swap_axes, zeros
from netc.spec.ir.primitives.products import matmul

# "pixels" and "affine" are a matrix and a shift, [N, 2, 3]; the first only swaps left and right, and shifts
# whole pixels.
# "waves" is [N, waves, 5]: each has a frequency along x and y, a phase, and a height along x and y.
Move: TypeAlias = Literal["pixels", "affine", "waves"]

# Only a lattice of places goes through the moves, and the pixels between are interpolated.
# Corners are enough for straight moves; waves get this many places each way.
_WAVE_LATTICE = 17


@primitive
class Resample(Primitive):
    """An image [N, C, H, W] after the moves that are its other inputs."""

    moves: tuple[Move, ...]
    # The result's height and width.
    size: Shape
    # Outside the image lie copies of its edge, or else zeros.
    repeats_edge: bool = False
    # Whether pixels are taken as they are, rather than blended. It needs `repeats_edge`.
    nearest: bool = False
    # Whether it is known to read no place outside the image.
    stays_inside: bool = False

    def after(self, y: Value, move: Value) -> Value:
        """This resampling of `y`, joined with the one that made `y`."""
        assert isinstance(y.op, Resample)
        inside = self.stays_inside and y.op.stays_inside
        return replace(self, moves=y.op.moves + self.moves, stays_inside=inside)(*y.node.inputs, move)

    def types(self, x: Value, *moves: Value) -> Sequence[Type]:
        return [(x.dtype, (*x.shape[:2], *self.size))]

    def expand(self, x: Value, *moves: Value) -> Value:
        return self._copied(x, moves) if set(self.moves) == {"pixels"} else self._interpolated(x, moves)

    def sources(self, places: Value, moves: Sequence[Value]) -> Value:
        """Where each image's pixels come from, [N, 2, count], for the places [2, count] of the result."""
        for kind, move in reversed(list(zip(self.moves, moves, strict=True))):
            if kind == "waves":
                frequency, phase, height = split(move, [2, 1, 2], 2)
                places = places + matmul(swap_axes(height), unary("Sin", matmul(frequency, places) + phase))
            else:
                matrix, shift = split(move, [2, 1], 2)
                places = matmul(matrix, places) + shift
        return places

    def _copied(self, x: Value, moves: Sequence[Value]) -> Value:
        """Exact, and several times faster than sampling: whole rows are copied, and then whole columns."""
        batch, channels = x.shape[:2]
        two = self.sources(Constant(((0, 1), (0, 1)), "float32", (2, 2))(), moves)
        masks = []
        for size, line in zip(self.size, reversed(split(two, [1, 1], 1)), strict=True):
            _, _, before, width = x.shape
            centre, beside = split(line, [1, 1], 2)
            places = (cast(Iota(size)()) - scalar(size - 1) / 2) * (beside - centre) + centre
            rows, mask = _inside(places + scalar(before - 1) / 2, before)
            rows += reshape(Iota(batch * channels)() * before, (batch, channels, 1))
            x = swap_axes(Gather(0)(reshape(x, (batch * channels * before, width)), rows))
            masks.append(reshape(mask, (batch, 1, 1, size)))
        return x if self.repeats_edge or self.stays_inside else x * (swap_axes(masks[0]) * masks[1])

    def _interpolated(self, x: Value, moves: Sequence[Value]) -> Value:
        count = _WAVE_LATTICE if "waves" in self.moves else 2
        steps = [i / (count - 1) - 0.5 for i in range(count)]
        lattice = (tuple(steps * count), tuple(step for step in steps for _ in steps))
        places = Constant(lattice, "float32", (2, count**2))() * along(extent(*self.size), 0, 2)
        places = self.sources(places, moves) * along(2 / extent(*x.shape[2:]), 0, 2)
        batch, (rows, columns) = x.shape[0], self.size
        across = matmul(reshape(places, (batch, 2 * count, count)), swap_axes(_hats(columns, count)))
        across = swap_axes(reshape(across, (batch, 2, count * columns)))
        grid = matmul(_hats(rows, count), reshape(across, (batch, count, 2 * columns)))
        grid = reshape(grid, (batch, rows, columns, 2))
        if self.nearest:
            return _nearest(x, grid)
        if self.repeats_edge:
            last_centre = 1 - 1 / extent(*x.shape[2:])
            grid = binary("Max", binary("Min", grid, last_centre), -last_centre)
        return GridSample()(x, grid)

    def across(self, node: Node) -> Iterable[Dim]:
        return (*node.inputs[0].shape[2:], *self.size)


@primitive
class AllInside(Primitive):
    """A mask of ones [N, 1, H, W] for an image. Reading the image lets it take on a mask that comes later."""

    def types(self, x: Value) -> Sequence[Type]:
        return [("float32", (x.shape[0], 1, *x.shape[2:]))]

    def expand(self, x: Value) -> Value:
        return broadcast(scalar(1), self.types(x)[0][1])


def _nearest(x: Value, grid: Value) -> Value:
    """The pixel under each place of the grid. Indices keep int64 labels exact, as GridSample would not."""
    batch, channels, height, width = x.shape
    count = grid.shape[1] * grid.shape[2]
    xs, ys = split(swap_axes(reshape(grid, (batch, count, 2))), [1, 1], 1)
    # Places on the border between two pixels all go one way, whatever the rounding.
    row, column = (
        _inside(unary("Floor", (places + 1) * (scalar(size) / 2) + 0.01), size)[0]
        for places, size in ((ys, height), (xs, width))
    )
    indices = broadcast(row * width + column, (batch, channels, count))
    picked = Pick(2)(reshape(x, (batch, channels, height * width)), indices)
    return reshape(picked, (batch, channels, *grid.shape[1:3]))


def extent(height: Dim, width: Dim) -> Value:
    """The size in the order of a place: (width, height)."""
    return stack([scalar(width), scalar(height)])


def _hats(pixels: Dim, count: int) -> Value:
    """The share of each of `count` places, spread from edge to edge, in each pixel."""
    centres = (cast(Iota(pixels)()) + 0.5) * ((count - 1) / scalar(pixels))
    return unary("Relu", 1 - unary("Abs", along(centres, 0, 2) - cast(Iota(count)())))


def _inside(pixels: Value, size: Dim) -> tuple[Value, Value]:
    """Whole numbers as indices that are safe to read, and a mask that is 0 where they lay outside."""
    safe = binary("Min", binary("Max", pixels, 0), size - 1)
    return cast(safe, "int64"), cast(binary("Equal", safe, pixels))


@primitive
class GridSample(Primitive):
    """Interpolates an image at places [N, h, w, 2], from -1 to 1 between its edges. They get no gradient."""

    def types(self, x: Value, grid: Value) -> Sequence[Type]:
        return [(x.dtype, (*x.shape[:2], *grid.shape[1:3]))]

    def gradient(self, node: Node, g: Value) -> Gradients:
        x, grid = node.inputs
        batch, channels, height, width = x.shape
        count = grid.shape[1] * grid.shape[2]
        xs, ys = split(swap_axes(reshape(grid, (batch, count, 2))), [1, 1], 1)
        g = reshape(g, (batch, channels, count))
        taps = list(itertools.product(self._taps(ys, height), self._taps(xs, width)))
        indices = concat([row * width + column for (row, _), (column, _) in taps], 2)
        parts = concat([g * (of_row * of_column) for (_, of_row), (_, of_column) in taps], 2)
        empty = zeros((batch, channels, height * width))
        return reshape(ScatterAdd(2)(empty, broadcast(indices, parts.shape), parts), x.shape), None

    def _taps(self, places: Value, size: Dim) -> list[tuple[Value, Value]]:
        """The pixels that are read along one axis, each with its share: none if it lies outside."""
        at = (places + 1) * (scalar(size) / 2) - 0.5
        first = unary("Floor", at)
        (low, has_low), (high, has_high) = _inside(first, size), _inside(first + 1, size)
        return [(low, (first + 1 - at) * has_low), (high, (at - first) * has_high)]

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        return writer.op("GridSample", *inputs)

    def across(self, node: Node) -> Iterable[Dim]:
        return node.inputs[0].shape[2:]
