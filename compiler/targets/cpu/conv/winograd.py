"""Winograd's minimal filtering in Gather and MatMul: a convolution with stride 1 in fewer multiplications.

Each tile of inputs and the kernels are transformed to `points` values, multiplied point by point (one matrix
product over the channels for each), and transformed back to a tile of outputs. A 4x4 tile of outputs of a 3x3
kernel has 6x6 points, so it takes 36 products in place of 144.
"""

import math
from collections.abc import Sequence
from functools import cache, reduce
from typing import Literal, NamedTuple

import numpy as np

from netc.compiler.passes.constant_folding import array
from netc.compiler.targets.cpu.conv import costs
from netc.compiler.targets.cpu.conv.strips import Epilogue, Strips
from netc.compiler.targets.cpu.hwnc import ZERO, Hwnc, summed_at, window_places
from netc.spec.ir import dims
from netc.spec.ir.graph import Value
from netc.spec.ir.primitives.indexing import Gather
from netc.spec.ir.primitives.leaves import scalar
from netc.spec.ir.primitives.movement import broadcast, concat, reshape, split, swap_axes, transpose
from netc.spec.ir.primitives.products import matmul
from netc.spec.ir.primitives.scan import scan
from netc.spec.ir.primitives.spatial.windows import Window

# By the number of points: the finite ones, which also stand negated. Infinity is the last point.
# Among binary fractions, these amplify rounding errors least.
_POINTS = {
    3: (1,),
    4: (0, 1),
    5: (0.5, 1.25),
    6: (0, 0.625, 1.5),
    7: (0.25, 0.875, 1.75),
    8: (0, 0.5, 1, 2),
    9: (0.25, 0.75, 1.125, 2),
}
# Nine points have three times the error of eight, so training, with its longer chains, stops at eight.
MOST_POINTS = 9


class Transforms(NamedTuple):
    inputs: np.ndarray
    kernels: np.ndarray
    outputs: np.ndarray


def _transforms_1d(tile: int, kernel: int) -> Transforms:
    """Toom and Cook's construction: evaluate at the points, multiply, interpolate; transposed."""
    count = tile + kernel - 1
    if 1 in (tile, kernel):
        ones = np.ones((count, 1))
        return Transforms(
            np.eye(count), np.eye(count) if tile == 1 else ones, ones.T if tile == 1 else np.eye(count)
        )
    points = np.unique(np.outer([1, -1], _POINTS[count])).astype(float)

    def powers(degree: int) -> np.ndarray:
        return np.vstack([np.vander(points, degree, increasing=True), np.eye(degree)[-1:]])

    # The kernels' transform takes the divisions, so that those of the data hold only exact numbers.
    inputs = [np.append(np.poly(points[points != p])[::-1], 0) for p in points] + [np.poly(points)[::-1]]
    scale = np.append([np.prod(p - points[points != p]) for p in points], 1)[:, None]
    return Transforms(np.array(inputs), powers(kernel) / scale, powers(tile).T)


@cache
def transforms(tile: tuple[int, ...], kernel: tuple[int, ...]) -> list[list[np.ndarray]]:
    """The matrices for inputs, kernels and outputs, each as one per axis."""
    return [list(matrices) for matrices in zip(*map(_transforms_1d, tile, kernel), strict=True)]


class Winograd(NamedTuple):
    # Outputs per tile along each axis.
    tile: tuple[int, ...]
    # About how many tiles make a strip.
    strip: int
    # How the filters enter their products. ONNX Runtime copies a right side into a packed form at every use.
    # "packed" makes one product per point, so that it can pack each constant matrix once. "left" puts them
    # on the left, which is never copied, and suits large filters with few tiles. "depthwise" filters,
    # one for each channel, need no matrix product.
    filters: Literal["right", "packed", "left", "depthwise"]
    lanes: int
    # The input's gradient is a convolution of its own; or, as the `adjoint`, the forward stages run
    # backwards and overlapping tiles are added up. That suits few input channels, or no input gradient.
    adjoint: bool = False

    def __str__(self) -> str:
        name = f"winograd {'x'.join(map(str, self.tile))}"
        return name if self.filters == "right" else f"{name}, filters {self.filters}"

    def strips(self, sizes: Sequence[int]) -> Strips:
        return Strips(sizes, self.tile, self.strip, self.lanes)

    def _inputs(self, window: Window, strips: Strips) -> list[np.ndarray]:
        """The places that each tile of outputs reads."""
        axes = zip(self.tile, window.kernel, strips.tiles, window.pads, strict=True)
        return [window_places(m + r - 1, n, m, -before) for m, r, n, (before, _) in axes]

    def _cells(self, rows: Hwnc, strips: Strips) -> np.ndarray:
        places = [window_places(m, n, m, 0) for m, n in zip(self.tile, strips.tiles, strict=True)]
        return strips.cut(rows.at(places), ZERO)

    def forward(self, x: Hwnc, taps: Value, window: Window, sizes: Sequence[int], epilogue: Epilogue) -> Hwnc:
        strips = self.strips(sizes)
        numbers = strips.cut(x.at(self._inputs(window, strips)))
        inputs, kernels, outputs = transforms(self.tile, window.kernel)
        filters, source = _transformed(kernels, taps), x.source(numbers)

        def strip(tiles: Value) -> tuple[Hwnc, None]:
            if self.filters == "packed":
                cells = _by_lines(source, tiles, inputs, filters, outputs)
            else:
                points = _transformed(inputs, _gathered(source, tiles, strips))
                cells = self._outputs(points, filters, outputs, x.batch)
            return epilogue(strips.cells(cells, self.tile)), None

        y, _ = strips.run(strip, [array(numbers)], epilogue.sizes(sizes))
        assert y is not None
        return y

    def backward(
        self, g: Hwnc, taps: Value | None, x: Hwnc | None, window: Window, sizes: Sequence[int]
    ) -> tuple[Hwnc | None, Value | None]:
        inputs, kernels, outputs = transforms(self.tile, window.kernel)
        if self.adjoint:
            strips = self.strips(g.table.shape)
            places = self._inputs(window, strips)
            tables = [self._cells(g, strips), *([strips.cut(x.at(places))] if x else [])]
            into, out_of = _transposed(outputs), _transposed(inputs)
        else:
            # Reading each tile backwards flips the kernels, so their forward transform serves again.
            strips = self.strips(sizes)
            axes = zip(self.tile, window.kernel, strips.tiles, window.pads, strict=True)
            places = [window_places(m + r - 1, n, m, m - 1 + before, -1) for m, r, n, (before, _) in axes]
            tables = [strips.cut(g.at(places)), *([self._cells(x, strips)] if x else [])]
            into, out_of = inputs, [matrix[::-1] for matrix in outputs]
        sources = [rows.source(table) for rows, table in zip((g, x), tables, strict=False) if rows]
        filters, tile = taps and swap_axes(_transformed(kernels, taps)), [len(matrix) for matrix in out_of]

        def strip(of_g: Value, of_x: Value | None = None) -> tuple[Hwnc | None, Value | None]:
            points = _transformed(into, _gathered(sources[0], of_g, strips))
            for_input = (
                strips.cells(self._outputs(points, filters, out_of, g.batch), tile) if filters else None
            )
            # The filters' gradient is that of this same product, with x in the place of its result.
            spread = of_x and _transformed(_transposed(out_of), _gathered(sources[1], of_x, strips))
            return for_input, spread and self._for_filters(spread, points)

        depth = x.channels if x and self.filters != "depthwise" else 1
        summed = (strips.lanes, math.prod(map(len, inputs)), depth, g.channels) if x else ()
        side_by_side = [n * side for n, side in zip(strips.tiles, tile, strict=True)]
        for_input, for_points = strips.run(
            strip, list(map(array, tables)), side_by_side if self.adjoint else sizes, summed
        )
        if for_input and self.adjoint:
            apart = for_input.at(
                [window_places(side, n, side, 0) for n, side in zip(strips.tiles, tile, strict=True)]
            )
            for_input = summed_at([for_input.value], apart, Hwnc.in_order(g.value, sizes).at(places), sizes)
        if for_points is None:
            return for_input, None
        for_taps = _transformed(_transposed(kernels), for_points)
        lanes = [reshape(lane, lane.shape[1:]) for lane in split(for_taps, [1] * strips.lanes, 0)]
        return for_input, sum(lanes[1:], lanes[0])

    def _outputs(
        self, points: Value, filters: Value, outputs: Sequence[np.ndarray], batch: dims.Dim
    ) -> Value:
        if self.filters == "depthwise":
            # Repeated for the batch, since ONNX Runtime is slow on short rows.
            lanes, count, rows, channels = points.shape
            repeated = broadcast(reshape(filters, (count, 1, channels)), (count, batch, channels))
            wide = reshape(points, (lanes, count, rows // batch, batch * channels))
            products = wide * reshape(repeated, (count, 1, batch * channels))
            return _transformed(outputs, reshape(products, points.shape))
        if self.filters == "left":
            return swap_axes(_transformed(outputs, matmul(swap_axes(filters), swap_axes(points))))
        return _transformed(outputs, matmul(points, filters))

    def _for_filters(self, x: Value, g: Value) -> Value:
        if self.filters == "depthwise":
            return matmul(broadcast(scalar(1), (1, x.shape[2])), x * g)
        return matmul(swap_axes(x), g)


def _by_lines(
    source: Value, tiles: Value, inputs: list[np.ndarray], filters: Value, outputs: list[np.ndarray]
) -> Value:
    """The cells of these tiles, from one product for each point.

    Large filters need long strips, whose points outgrow the cache. So the stages take one line at a time:
    a column of cells for the first axis, and then a row of points for the second axis and the products.
    """
    down, across = [np.eye(1), *inputs][-2:]
    up, back = [np.eye(1), *outputs][-2:]
    _, batch, channels = source.shape
    rows, width = tiles.shape[1] * batch, filters.shape[2]

    def column(_: list[Value], items: list[Value]) -> tuple[list[Value], list[Value]]:
        return [], [matmul(array(down), reshape(Gather(0)(source, items[0]), (len(down), rows * channels)))]

    by_column = transpose(reshape(tiles, (len(down), len(across), tiles.shape[1])), [1, 0, 2])
    _, (half,) = scan(column, [], [by_column])
    count = len(across) * len(down)
    half = reshape(half, (count, rows * channels))
    matrices = iter(split(reshape(filters, (count * channels, width)), [channels] * count, 0))
    lines = []
    for line in range(len(down)):
        points = matmul(array(across), Gather(0)(half, array(np.arange(len(across)) * len(down) + line)))
        parts = split(reshape(points, (len(across) * rows, channels)), [rows] * len(across), 0)
        products = concat([matmul(part, next(matrices)) for part in parts], 0)
        lines.append(matmul(array(back), reshape(products, (len(across), rows * width))))
    cells = matmul(array(up), reshape(concat(lines, 0), (len(down), len(back) * rows * width)))
    return reshape(cells, (1, len(up) * len(back), rows, width))


def _transposed(matrices: Sequence[np.ndarray]) -> list[np.ndarray]:
    return [matrix.T for matrix in matrices]


def _gathered(source: Value, numbers: Value, strips: Strips) -> Value:
    """[lanes, points, tiles * N, C]"""
    shape = (strips.lanes, numbers.shape[0] // strips.lanes, strips.length * source.shape[1], source.shape[2])
    return reshape(Gather(0)(source, numbers), shape)


def _transformed(matrices: Sequence[np.ndarray], x: Value) -> Value:
    """One matrix per spatial axis, applied to the cells or points that the third last axis of x runs over."""
    if not costs.separates([matrix.shape for matrix in matrices]):
        matrices = [reduce(np.kron, matrices)]
    shape, done = x.shape, dims.product(x.shape[:-3])
    for matrix in matrices:
        columns = dims.product(x.shape) // (done * matrix.shape[1])
        stack = () if done == 1 else (done,)
        x = matmul(array(matrix), reshape(x, (*stack, matrix.shape[1], columns)))
        done *= len(matrix)
    return reshape(x, (*shape[:-3], done // dims.product(shape[:-3]), *shape[-2:]))
