"""What each method of convolution costs, in nanoseconds: the sum of its operators on `conv.processor`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from netc.compiler.targets.cpu.conv.strips import Strips
from netc.compiler.targets.cpu.costs import AVX512, Processor
from netc.compiler.targets.cpu.hwnc import fixed

if TYPE_CHECKING:
    from netc.compiler.targets.cpu.conv.blocks import Blocks
    from netc.compiler.targets.cpu.conv.im2col import Im2col
    from netc.compiler.targets.cpu.conv.methods import Convolution
    from netc.compiler.targets.cpu.conv.winograd import Winograd

# A near tie goes to the transform with fewer multiplications, which wins on narrower cores.
_SEPARABLE_MARGIN = 1.05
# Tiles of more than eight points are the least exact, so they have to be clearly faster.
_LARGEST_TILE_MARGIN = 1.06

# The shapes of small matrices, each of which is applied along one axis of a tile.
Shapes = Sequence[tuple[int, ...]]


def _stages(cpu: Processor, shapes: Shapes, traffic: float) -> float:
    """For one column."""
    cells, cost = math.prod(depth for _, depth in shapes), 0.0
    for rows, depth in shapes:
        narrow = cpu.narrow_product_factor if rows < cpu.short_product_rows else 1
        cost += cells * rows * cpu.multiply_add + cells * (1 + rows / depth) * traffic * narrow
        cells = cells // depth * rows
    return cost


def _merged(shapes: Shapes) -> Shapes:
    return [tuple(map(math.prod, zip(*shapes, strict=True)))]


def separates(shapes: Shapes) -> bool:
    """Whether the matrices are faster one after another than as their Kronecker product, on any processor."""
    apart, merged = (_stages(AVX512, each, AVX512.transform_traffic[0]) for each in (shapes, _merged(shapes)))
    return apart < _SEPARABLE_MARGIN * merged


def _transform(cpu: Processor, shapes: Shapes, columns: float) -> float:
    traffic = cpu.by_size(max(_merged(shapes)[0]) * columns, cpu.transform_traffic)
    return 2 * cpu.node + columns * _stages(cpu, shapes if separates(shapes) else _merged(shapes), traffic)


def _left_product(cpu: Processor, rows: float, depth: float, columns: float) -> float:
    """With filters on the left. A wide right side makes it read them in short runs."""
    wide = cpu.wide_right_side_factor if columns > 2 * cpu.lanes else 1
    return wide * cpu.product(rows, depth, columns) + depth * columns * cpu.transposed


def _cold(cpu: Processor, floats: float, packed: bool) -> float:
    """Weights come from memory, since a whole pass lies between two uses of them."""
    return floats * (cpu.cold_packed_weight if packed else cpu.cold_weight)


def _crossing(conv: Convolution, floats: float) -> float:
    """Between a method's stages, tiles pass from one core's cache to another's."""
    return floats * conv.processor.between_cores if conv.threads > 1 and conv.stored else 0


def _counts(conv: Convolution) -> tuple[Processor, int, int, int]:
    """The processor; input and output positions over the batch; and taps."""
    inputs, outputs = (conv.batch * math.prod(sizes) for sizes in (conv.sizes, conv.outputs))
    return conv.processor, inputs, outputs, math.prod(conv.window.kernel)


def conversions(conv: Convolution) -> float:
    cpu, inputs, outputs, _ = _counts(conv)
    return cpu.conversion(inputs * conv.channels) + cpu.conversion(outputs * conv.filters)


def pooling_apart(conv: Convolution) -> float:
    """Writing the whole result, with its bias and activation, before pooling it."""
    cpu, _, outputs, _ = _counts(conv)
    return 2 * cpu.sweep(outputs * conv.filters)


def space_to_depth(inner: Convolution) -> float:
    """Moving a stride's phases into the channels of this convolution's input."""
    cpu, rows = inner.processor, math.prod(inner.sizes) * inner.channels
    return (1 + inner.for_input) * (cpu.gather(rows, inner.batch) + 2 * cpu.conversion(rows * inner.batch))


def on_threads(conv: Convolution, cost: float) -> float:
    """A method's cost, with the time that the threads inside its operators lose."""
    cpu = conv.processor
    if conv.threads == 1:
        return cost
    cost *= cpu.threaded_factor + cpu.short_threaded_factor / (1 + cost / cpu.short_method)
    return cost * cpu.threaded_inference_factor if conv.stored else cost


def native(conv: Convolution) -> float:
    """ONNX Runtime's Conv and ConvTranspose."""
    cpu, _, outputs, taps = _counts(conv)
    channels, filters = conv.channels // conv.groups, conv.filters // conv.groups
    # Without constant kernels, each image and group is unfolded and multiplied by itself.
    unfolded, weights = outputs * taps * conv.channels, taps * channels * conv.filters
    arithmetic = unfolded * max(filters, 4) * cpu.multiply_add * cpu.native_factor
    arithmetic += conv.batch * conv.groups * cpu.native_call
    reread = conv.batch * weights * cpu.native_weight
    forward = arithmetic + reread + unfolded * (cpu.native_unfolded if taps > 1 else cpu.native_pointwise)
    blocked = conv.stored and len(conv.sizes) == 2
    if blocked and channels == 1 == filters:
        forward = unfolded * cpu.blocked_depthwise
    elif blocked and (conv.groups == 1 or channels % cpu.lanes == filters % cpu.lanes == 0):
        # The blocked kernels run near the core's peak, and add the bias and apply the activation for free.
        depth = channels + 4 / taps if channels < cpu.lanes else cpu.padded(channels)
        slowdown = cpu.blocked_factors[min(math.ceil(filters / cpu.lanes), 3) - 1]
        forward = outputs * taps * depth * cpu.padded(conv.filters) * cpu.multiply_add * slowdown
        forward += weights * cpu.blocked_weight - outputs * conv.filters * cpu.blocked_epilogue
    backward = arithmetic + 4 * reread + unfolded * cpu.native_folded + cpu.conversion(weights)
    return cpu.node + conv.total(forward, backward, backward + conversions(conv))


def im2col(conv: Convolution, method: Im2col) -> float:
    cpu, inputs, outputs, taps = _counts(conv)
    channels, filters, weights = conv.channels, conv.filters, taps * conv.channels * conv.filters
    pointwise = taps == 1 and inputs == outputs
    strips = 1 if pointwise else Strips(conv.outputs, [1] * len(conv.outputs), method.strip).count
    rows, collect = outputs / strips, 0.0
    for_input = cpu.product(inputs / strips, taps * filters * outputs / inputs, channels)
    if not pointwise:
        padding = cpu.sweep(inputs * channels)
        collect = 4 * cpu.node + cpu.gather(rows * taps, channels) + padding / strips
        for_input += cpu.gather(rows * taps, filters) + 2 * (padding + cpu.sweep(weights)) / strips
    forward = collect + cpu.product(rows, taps * channels, filters, conv.stored)
    for_kernels = collect + rows * taps * channels * cpu.transposed_operand
    for_kernels += cpu.product(taps * channels, rows, filters) + cpu.sweep(rows * filters)
    if strips > 1:
        for_kernels += cpu.sweep(weights)
    cold = _cold(cpu, weights, conv.stored)
    return strips * conv.total(forward, for_input, for_kernels) + conv.total(cold, cold, cold)


def blocks(conv: Convolution, method: Blocks) -> float:
    cpu, cells = conv.processor, math.prod(method.tile)
    inputs = math.prod(fixed(conv.window.covered(method.tile)))

    def one_way(sizes: tuple[int, ...], before: int, after: int) -> float:
        strips = Strips(sizes, method.tile, method.strip)
        columns = strips.length * conv.batch
        cost = 5 * cpu.node + cpu.gather(inputs * before * strips.length, conv.batch)
        cost += columns * cells * after * cpu.block_output
        cost += cpu.product(max(cells * after, cpu.short_product_rows), inputs * before, columns)
        cost += _crossing(conv, columns * (inputs * before + cells * after))
        return strips.count * cost + conv.batch * math.prod(sizes) * before * cpu.block_input

    forward = one_way(conv.outputs, conv.channels, conv.filters)
    for_input = one_way(conv.sizes, conv.filters, conv.channels)
    return conv.total(forward, for_input, cpu.block_gradient_factor * forward)


def depthwise(conv: Convolution) -> float:
    cpu, _, outputs, taps = _counts(conv)
    each = taps * (3 * cpu.sweep(outputs * conv.channels) + 2 * cpu.node)
    return conv.total(each, each, each)


def winograd(conv: Convolution, method: Winograd) -> float:
    cpu, inputs, outputs, _ = _counts(conv)
    # For each axis: the tile's side, the kernel's, and the points.
    axes = [(m, k, m + k - 1) for m, k in zip(method.tile, conv.window.kernel, strict=True)]
    points, weights = math.prod(n for _, _, n in axes), conv.channels * conv.filters // conv.groups
    packed, left = method.filters == "packed", method.filters == "left"
    # With packed filters, the stages take one line of a tile at a time.
    lines = math.prod(n for _, _, n in axes[:-1]) if packed else 1

    def one_way(backward: bool, before: int, after: int, for_result: bool, for_kernels: bool) -> float:
        adjoint = backward and method.adjoint
        strips = method.strips(conv.sizes if backward and not adjoint else conv.outputs)
        rows = strips.length * conv.batch
        # The sides of the tiles that are read, the points, and the sides of the tiles that are written.
        sides = [(m, n, n) if adjoint else (n, n, m) for m, _, n in axes]
        read, written = (math.prod(side[end] for side in sides) for end in (0, 2))
        cost = 6 * cpu.node + lines * cpu.gather(read * strips.length / lines, conv.batch * before)
        cost += lines * _transform(cpu, [(n, a) for a, n, _ in sides], rows * before / lines)
        if method.filters == "depthwise":
            applying = cpu.sweep(points * rows * after)
            summing = cpu.depthwise_sum_factor * applying
        else:
            each = (
                _left_product(cpu, after, before, rows) if left else cpu.product(rows, before, after, packed)
            )
            applying = points * each
            summing = points * (cpu.product(after, rows, before) + rows * after * cpu.transposed_operand)
        cold = 0.0
        if for_result:
            cost += applying + lines * _transform(cpu, [(b, n) for _, n, b in sides], rows * after / lines)
            cold = cpu.by_size(points * weights, (1, strips.count)) * _cold(cpu, points * weights, packed)
            if left:
                cost += cpu.conversion(written * rows * after)
                # Trained filters lie the right way round for the left side only in the backward pass.
                cold *= cpu.left_filters_factor if conv.stored or backward else 1
            if adjoint:
                cost += 4 * cpu.sweep(written * rows * after)
            if packed:
                # Each line is gathered and split, and its results are joined twice.
                cost += points * 2 * cpu.node + 2 * lines * cpu.sweep(
                    points * rows * (before + after) / lines
                )
        if for_kernels:
            cost += cpu.gather(written * strips.length, conv.batch * after) + summing
            cost += _transform(cpu, [(n, b) for _, n, b in sides], rows * after)
            cost += cpu.sweep(points * weights) if strips.count > 1 else 0
            cold += _cold(cpu, points * weights, False)
        return strips.count * cost + cold

    total = _crossing(conv, outputs * points / math.prod(method.tile) * (conv.channels + conv.filters))
    if not conv.stored:
        total += (1 + conv.for_kernels) * _transform(cpu, [(n, k) for _, k, n in axes], weights)
    if conv.forward:
        total += cpu.sweep(inputs * conv.channels) + one_way(False, conv.channels, conv.filters, True, False)
    if conv.for_input or conv.for_kernels:
        total += 0 if method.adjoint else cpu.sweep(outputs * conv.filters)
        total += one_way(True, conv.filters, conv.channels, conv.for_input, conv.for_kernels)
    return total * _LARGEST_TILE_MARGIN if max(n for _, _, n in axes) > 8 else total
