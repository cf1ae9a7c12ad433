"""The cost model: nanoseconds on one core, from shapes alone, so that a command always gives the same bytes.

The constants were measured with ONNX Runtime on a core with AVX-512. On narrower cores arithmetic costs
more against memory traffic, so a choice that saves multiplications here saves more there.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from netc.compiler.targets.cpu.conv.strips import Strips
from netc.compiler.targets.cpu.hwnc import fixed
from netc.spec.ir import dims

if TYPE_CHECKING:
    from netc.compiler.targets.cpu.conv.blocks import Blocks
    from netc.compiler.targets.cpu.conv.im2col import Im2col
    from netc.compiler.targets.cpu.conv.methods import Convolution
    from netc.compiler.targets.cpu.conv.winograd import Winograd

MULTIPLY_ADD = 0.0078
# Running one node, whatever it does.
NODE = 700.0
# Tensors of up to the first number of floats are still in a cache when the next operator reads them,
# and those of the second are not.
_CACHED, _UNCACHED = 400_000, 2_400_000
# Products work on this many columns at a time.
_LANES = 16
# Assumed for a symbolic size about which nothing is known.
_TYPICAL_SIZE = 16


def expected_size(size: dims.Dim, sizes: Mapping[str, int]) -> int:
    values = {name: sizes.get(name, _TYPICAL_SIZE) for name in dims.names(size)}
    return max(1, dims.evaluate(size, values))


def by_size(floats: float, cached: float, uncached: float) -> float:
    """A cost that depends on whether a tensor of this size stays in a cache."""
    return cached + (uncached - cached) * min(1, max(0, (floats - _CACHED) / (_UNCACHED - _CACHED)))


def sweep(floats: float) -> float:
    """Reading and writing a tensor once."""
    return NODE + floats * by_size(floats, 0.085, 0.17)


def gather(rows: float, width: float) -> float:
    return sweep(rows * width) + rows * 2.5


def _lanes(columns: float) -> float:
    return math.ceil(columns / _LANES) * _LANES


def product(rows: float, depth: float, columns: float, packed: bool = False) -> float:
    """[rows, depth] by [depth, columns]. The right side is copied into a packed form first, unless it is."""
    narrow = 1.3 if columns <= _LANES else 1
    traffic = (rows * depth + rows * columns) * by_size(rows * max(depth, columns), 0.025, 0.08)
    return (
        rows * depth * _lanes(columns) * MULTIPLY_ADD * narrow
        + traffic
        + depth * _lanes(columns) * 0.08 * (not packed)
    )


def _left(rows: float, depth: float, columns: float) -> float:
    """A product with filters on the left. A wide right side makes it read them in short runs."""
    return (1.2 if columns > 2 * _LANES else 1) * product(rows, depth, columns) + depth * columns * 0.1


def _stages(shapes: Sequence[tuple[int, ...]], traffic: float = 0.035) -> float:
    """Per column: small matrices, each applied along one axis of a tile."""
    cells, cost = math.prod(depth for _, depth in shapes), 0.0
    for rows, depth in shapes:
        cost += cells * rows * MULTIPLY_ADD + cells * (1 + rows / depth) * traffic * (1.3 if rows < 12 else 1)
        cells = cells // depth * rows
    return cost


def _merged(shapes: Sequence[tuple[int, ...]]) -> list[tuple[int, ...]]:
    return [tuple(map(math.prod, zip(*shapes, strict=True)))]


def separates(shapes: Sequence[tuple[int, ...]]) -> bool:
    """Whether matrices of these shapes are faster one after another than as their Kronecker product."""
    # A near tie goes to the fewer multiplications, which win on narrower cores.
    return _stages(shapes) < 1.05 * _stages(_merged(shapes))


def transform(shapes: Sequence[tuple[int, ...]], columns: float) -> float:
    traffic = by_size(max(_merged(shapes)[0]) * columns, 0.035, 0.1)
    return 2 * NODE + columns * _stages(shapes if separates(shapes) else _merged(shapes), traffic)


def conversion(floats: float) -> float:
    """Between the documented layout and rows."""
    return 2 * NODE + floats * by_size(floats, 0.25, 0.7)


def _sizes(conv: Convolution) -> tuple[int, int, int]:
    """Input positions, output positions (both over the batch) and taps."""
    return (
        conv.batch * math.prod(conv.sizes),
        conv.batch * math.prod(conv.outputs),
        math.prod(conv.window.kernel),
    )


def conversions(conv: Convolution) -> float:
    inputs, outputs, _ = _sizes(conv)
    return conversion(inputs * conv.channels) + conversion(outputs * conv.filters)


def _cold(floats: float, packed: bool) -> float:
    """Weights come from memory, since a whole pass lies between two uses of them."""
    return floats * (0.17 if packed else 0.28)


def _crossing(conv: Convolution, floats: float) -> float:
    """Between a method's stages, tiles pass from one core's cache to another's."""
    return (conv.threads > 1) * conv.stored * floats * 0.45


def native(conv: Convolution) -> float:
    """ONNX Runtime's Conv and ConvTranspose."""
    _, outputs, taps = _sizes(conv)
    channels, filters = conv.channels // conv.groups, conv.filters // conv.groups
    # Without constant kernels, each image and group is unfolded and multiplied by itself.
    unfolded = outputs * taps * conv.channels
    arithmetic = unfolded * max(filters, 4) * MULTIPLY_ADD * 1.15 + conv.batch * conv.groups * 300
    reread = conv.batch * taps * channels * conv.filters * 0.05
    forward = arithmetic + reread + unfolded * (0.4 if taps > 1 else 0.1)
    blocked = conv.stored and len(conv.sizes) == 2
    if blocked and channels == 1 == filters:
        forward = unfolded * 0.03
    elif blocked and (conv.groups == 1 or channels % _LANES == filters % _LANES == 0):
        # The blocked kernels run near the core's peak, and add the bias and apply the activation for free.
        depth = channels + 4 / taps if channels < _LANES else _lanes(channels)
        slowdown = {1: 1.55, 2: 1.15}.get(math.ceil(filters / _LANES), 0.96)
        forward = outputs * taps * depth * _lanes(conv.filters) * MULTIPLY_ADD * slowdown
        forward += taps * channels * conv.filters * 0.04 - outputs * conv.filters * 0.17
    backward = arithmetic + 4 * reread + unfolded * 0.9 + conversion(taps * channels * conv.filters)
    return (
        NODE
        + conv.forward * forward
        + conv.for_input * backward
        + conv.for_kernels * (backward + conversions(conv))
    )


def patches(conv: Convolution, method: Im2col) -> float:
    inputs, outputs, taps = _sizes(conv)
    channels, filters, weights = conv.channels, conv.filters, taps * conv.channels * conv.filters
    pointwise = taps == 1 and inputs == outputs
    strips = 1 if pointwise else Strips(conv.outputs, [1] * len(conv.outputs), method.strip).count
    rows = outputs / strips
    collect = (
        0.0 if pointwise else 4 * NODE + gather(rows * taps, channels) + sweep(inputs * channels) / strips
    )
    forward = collect + product(rows, taps * channels, filters, conv.stored)
    for_input = product(inputs / strips, taps * filters * outputs / inputs, channels)
    if not pointwise:
        for_input += (
            gather(rows * taps, filters) + (2 * sweep(inputs * channels) + 2 * sweep(weights)) / strips
        )
    for_kernels = collect + rows * taps * channels * 0.15 + product(taps * channels, rows, filters)
    for_kernels += sweep(rows * filters) + (strips > 1) * sweep(weights)
    total = conv.forward * forward + conv.for_input * for_input + conv.for_kernels * for_kernels
    return strips * total + _cold(weights, conv.stored) * (conv.forward + conv.for_input + conv.for_kernels)


def blocks(conv: Convolution, method: Blocks) -> float:
    cells, inputs = math.prod(method.tile), math.prod(fixed(conv.window.covered(method.tile)))

    def one_way(sizes: tuple[int, ...], before: int, after: int) -> float:
        strips = Strips(sizes, method.tile, method.strip)
        columns = strips.length * conv.batch
        cost = 5 * NODE + gather(inputs * before * strips.length, conv.batch) + columns * cells * after * 0.2
        cost += product(max(cells * after, 12), inputs * before, columns)
        cost += _crossing(conv, columns * (inputs * before + cells * after))
        return strips.count * cost + conv.batch * math.prod(sizes) * before * 0.3

    total = (conv.forward + 1.2 * conv.for_kernels) * one_way(conv.outputs, conv.channels, conv.filters)
    return total + conv.for_input * one_way(conv.sizes, conv.filters, conv.channels)


def pooling_apart(conv: Convolution) -> float:
    """What it costs to write the whole result, with its bias and activation, before pooling it."""
    return 2 * sweep(_sizes(conv)[1] * conv.filters)


def phasing(inner: Convolution) -> float:
    """Moving a stride's phases into the channels of this convolution's input."""
    rows = math.prod(inner.sizes) * inner.channels
    return (1 + inner.for_input) * (gather(rows, inner.batch) + 2 * conversion(rows * inner.batch))


def shared(nanoseconds: float, threads: int) -> float:
    """A method's many short operators keep several threads less busy than one convolution does."""
    return nanoseconds if threads == 1 else nanoseconds * (1.1 + 0.4 / (1 + nanoseconds / 3e6))


def depthwise(conv: Convolution) -> float:
    _, outputs, taps = _sizes(conv)
    return (
        (conv.forward + conv.for_input + conv.for_kernels)
        * taps
        * (3 * sweep(outputs * conv.channels) + 2 * NODE)
    )


def winograd(conv: Convolution, method: Winograd) -> float:
    inputs, outputs, _ = _sizes(conv)
    axes = [(m, k, m + k - 1) for m, k in zip(method.tile, conv.window.kernel, strict=True)]
    points, cells, weights = (
        math.prod(n for _, _, n in axes),
        math.prod(method.tile),
        conv.channels * conv.filters // conv.groups,
    )

    def one_way(
        sizes: tuple[int, ...],
        before: int,
        after: int,
        for_result: bool,
        for_kernels: bool,
        adjoint: bool = False,
    ) -> float:
        strips = method.strips(sizes)
        rows = strips.length * conv.batch
        # The sides of the tiles that are read, the points, and the sides of the tiles that are written.
        sides = [(m, n, n) if adjoint else (n, n, m) for m, _, n in axes]
        read, written = (math.prod(side[end] for side in sides) for end in (0, 2))
        packed, left = method.filters == "packed", method.filters == "left"
        # With packed filters, the stages take one line of a tile at a time.
        lines = math.prod(n for _, _, n in axes[:-1]) if packed else 1
        cost = 6 * NODE + lines * gather(read * strips.length / lines, conv.batch * before)
        cost += lines * transform([(n, a) for a, n, _ in sides], rows * before / lines)
        reading = _cold(points * weights, packed)
        if method.filters == "depthwise":
            applying, summing = sweep(points * rows * after), 1.5 * sweep(points * rows * after)
        else:
            applying = points * (_left(after, before, rows) if left else product(rows, before, after, packed))
            summing = points * (product(after, rows, before) + rows * after * 0.15)
        if for_result:
            cost += applying
            cost += lines * transform([(b, n) for _, n, b in sides], rows * after / lines)
            cost += left * conversion(written * rows * after) + adjoint * 4 * sweep(written * rows * after)
            # Each line is gathered and split, and its results are joined twice.
            cost += packed * (points * 2 * NODE + 2 * lines * sweep(points * rows * (before + after) / lines))
            # Trained filters lie the right way round for the left side only in the backward pass.
            reading *= 0.3 if left and (conv.stored or sizes is conv.sizes) else 1
        if for_kernels:
            cost += gather(written * strips.length, conv.batch * after)
            cost += transform([(n, b) for _, n, b in sides], rows * after)
            cost += summing
            cost += (strips.count > 1) * sweep(points * weights)
        rereads = by_size(points * weights, 1, strips.count)
        return (
            strips.count * cost
            + for_result * rereads * reading
            + for_kernels * _cold(points * weights, False)
        )

    total = 0.0 if conv.stored else (1 + conv.for_kernels) * transform([(n, k) for _, k, n in axes], weights)
    total += _crossing(conv, outputs * points / cells * (conv.channels + conv.filters))
    if conv.forward:
        total += sweep(inputs * conv.channels) + one_way(
            conv.outputs, conv.channels, conv.filters, True, False
        )
    if conv.for_input or conv.for_kernels:
        total += sweep(outputs * conv.filters) * (not method.adjoint)
        tiled = conv.outputs if method.adjoint else conv.sizes
        total += one_way(tiled, conv.filters, conv.channels, conv.for_input, conv.for_kernels, method.adjoint)
    # The largest tiles are the least exact, so they have to be clearly faster.
    return total * (1.06 if max(n for _, _, n in axes) > 8 else 1)
