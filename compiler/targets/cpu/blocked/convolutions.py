"""A convolution and its two gradients in the blocked layout, each by the blocked convolution itself.

The input's gradient convolves the upstream gradient, with zeros between its positions if there is a stride,
by the flipped kernels. The kernels' gradient convolves the input by the upstream gradient, whose order in
memory is already that of filters. A loop takes one example after another, and adds to their sum.
"""

import math
from collections.abc import Sequence

import numpy as np

from netc.compiler.passes.constant_folding import array
from netc.compiler.targets.cpu.blocked.epilogues import Product
from netc.compiler.targets.cpu.blocked.images import Blocked, whole_blocks
from netc.compiler.targets.cpu.blocked.kernels import (
    POINTWISE,
    Activation,
    BlockedConv,
    ReorderInput,
    ReorderOutput,
)
from netc.compiler.targets.cpu.hwnc import fixed, sum_rows
from netc.spec.ir.graph import Value
from netc.spec.ir.primitives.indexing import Gather
from netc.spec.ir.primitives.movement import broadcast, crop, pad, reshape, swap_axes, transpose, zeros
from netc.spec.ir.primitives.scan import scan
from netc.spec.ir.primitives.spatial.windows import Window, spatial


def transposed_window(window: Window, sizes: tuple[int, ...]) -> Window:
    """That of the input's gradient, which has these sizes. Its padding may come out negative."""
    axes = zip(sizes, fixed(window.output(sizes)), window.stride, window.reach, window.pads, strict=True)
    pads = tuple((reach - 1 - before, size + before - n * step) for size, n, step, reach, (before, _) in axes)
    return window._replace(stride=(1, 1), pads=pads)


class Filters:
    """Kernels [taps, C / groups, K], and how to put them in the order of the blocked convolution."""

    def __init__(self, taps: Value, block: int, is_stored: bool, is_depthwise: bool) -> None:
        self.taps, self.block, self.is_stored, self.is_depthwise = taps, block, is_stored, is_depthwise

    def forward(self, x: Blocked | Value, window: Window) -> Product:
        """`x` is a Value if it is plain NCHW."""
        return self._product(x, self.taps, window, is_transposed=False)

    def backward(self, g: Blocked, window: Window, sizes: tuple[int, ...]) -> Product:
        count = math.prod(window.kernel)
        flipped = Gather(0)(self.taps, array(np.arange(count)[::-1])) if count > 1 else self.taps
        turned = transposed_window(window, sizes)
        return self._product(g.spaced(window.stride), flipped, turned, not self.is_depthwise)

    def _product(self, x: Blocked | Value, taps: Value, window: Window, is_transposed: bool) -> Product:
        batch, _, *sizes = fixed(x.shape)
        shape = (batch, fixed(taps.shape)[1 if is_transposed else 2], *fixed(window.output(tuple(sizes))))

        def product(bias: Value | None, addend: Blocked | None, activation: Activation | None) -> Blocked:
            conv = BlockedConv(self.block, window, bias is not None, activation)
            filters = self._packed(taps, is_transposed, isinstance(x, Blocked) and not self.is_depthwise)
            width = whole_blocks(shape[1], self.block)
            if self.is_depthwise:
                assert isinstance(x, Blocked)
                filters = broadcast(
                    reshape(filters, (1, width * taps.shape[0])), (batch, width * taps.shape[0])
                )
                inputs = [x.planes(), reshape(filters, (batch * width, 1, *window.kernel))]
                inputs += ([x.per_plane(bias)] if bias else []) + ([addend.planes()] if addend else [])
            else:
                image = x.batch() if isinstance(x, Blocked) else x
                inputs = [image, reshape(filters, (width, image.shape[1], *window.kernel))]
                inputs += [Blocked(image, (1, *shape[1:]), self.block).per_plane(bias)] if bias else []
                inputs += [addend.batch()] if addend else []
            return Blocked(conv(*inputs), shape, self.block)

        return product

    def _packed(self, taps: Value, is_transposed: bool, reads_blocks: bool) -> Value:
        """[K / B, C / depth, taps, depth * B], where the input has `depth` channels side by side."""
        block, depth = self.block, self.block if reads_blocks else 1
        count, rows, columns = fixed(taps.shape)
        taps = pad(taps, {1: (0, -rows % depth), 2: (0, -columns % block)})
        _, rows, columns = fixed(taps.shape)
        if is_transposed:
            if self.is_stored:
                blocks = swap_axes(reshape(taps, (count * rows // block, block, columns)))
            else:
                blocks = ReorderInput(block, False)(reshape(taps, (1, count * rows, 1, columns)))
            blocks = reshape(blocks, (count, rows * columns // block**2, block**2))
            return swap_axes(blocks, 0, 1)
        if self.is_stored:
            blocks = swap_axes(reshape(taps, (count * rows, columns // block, block)), 0, 1)
        else:
            blocks = ReorderInput(block, True)(reshape(taps, (1, 1, count * rows, columns)))
        return swap_axes(reshape(blocks, (columns // block, count, rows // depth, depth * block)), 1, 2)


def _padding(window: Window, sizes: tuple[int, ...], outputs: tuple[int, ...]) -> tuple[tuple[int, int], ...]:
    """As much as the windows read. The kernel would pad by itself, but then takes one output at a time."""
    axes = zip(sizes, fixed(window.covered(outputs)), window.pads, strict=True)
    return tuple((before, max(0, covered - size - before)) for size, covered, (before, _) in axes)


def _summed(each: Value, batch: int) -> Value:
    rows = reshape(each, (batch, math.prod(fixed(each.shape)) // batch))
    return sum_rows(rows) if batch > 1 else rows


def _as_taps(blocks: Value, rows: int, g: Blocked) -> Value:
    """From [K / B, rows, B] to [rows, K]."""
    return ReorderOutput(g.block, g.shape[1], True)(reshape(blocks, (1, g.width, 1, rows)))


def depthwise_gradient(x: Blocked, g: Blocked, window: Window) -> Value:
    """The gradient of depthwise kernels: [taps, 1, C]."""
    batch, channels = g.shape[:2]
    x = x.padded(_padding(window, x.sizes, g.sizes))
    conv = BlockedConv(g.block, Window(g.sizes, window.dilation, POINTWISE.pads, window.stride))
    each = conv(x.planes(), reshape(g.value, (batch * g.width, 1, *g.sizes)))
    found = fixed(each.shape[2:])
    taps = reshape(_as_taps(_summed(each, batch), math.prod(found), g), (*found, channels))
    taps = crop(taps, {axis: (0, size) for axis, size in enumerate(window.kernel)})
    return reshape(taps, (math.prod(window.kernel), 1, channels))


def dense_gradient(x: Blocked | Value, g: Blocked, window: Window) -> Value:
    """The gradient of dense kernels without dilation: [taps, C, K].

    An example of x is read as one plain channel, whose rows are [H, C / B] and whose columns are [W, B]. A
    dilation steps from one position to the next, so the result's rows and columns run over taps and channels.
    """
    batch, channels, *sizes = fixed(x.shape)
    pads = _padding(window, tuple(sizes), g.sizes)
    depth, images = (x.block, x.batch()) if isinstance(x, Blocked) else (1, x)
    width, outputs = fixed(images.shape)[1], g.sizes
    height, length = (size + sum(pair) for size, pair in zip(sizes, pads, strict=True))
    if window == POINTWISE:
        height, length, outputs = 1, height * length, (1, height * length)
    blocks, area = width // depth, (height * (width // depth), length * depth)
    steps = (window.stride[0] * blocks, window.stride[1] * depth)
    conv = BlockedConv(g.block, POINTWISE._replace(kernel=outputs, dilation=steps))
    rows, columns = fixed(conv.window.output(area))

    def add(sums: Sequence[Value], example: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        image, upstream = example
        if isinstance(x, Blocked):
            image = Blocked(image, (1, *x.shape[1:]), x.block).padded(pads).value
        else:
            image = pad(reshape(image, (1, channels, *sizes)), spatial(pads))
        image = reshape(swap_axes(reshape(image, (blocks, height, area[1])), 0, 1), (1, 1, *area))
        return [conv(image, reshape(upstream, (g.width, 1, *outputs)), *sums)], []

    examples = [images, g.batch()]
    (summed,), _ = (
        scan(add, [zeros((1, g.width, rows, columns))], examples) if batch > 1 else add([], examples)
    )
    taps = _as_taps(summed, rows * columns, g)
    taps = reshape(taps, (rows // blocks, blocks, columns // depth, depth * g.shape[1]))
    taps = reshape(transpose(taps, [0, 2, 1, 3]), (rows // blocks, columns // depth, width, g.shape[1]))
    taps = crop(taps, {0: (0, window.kernel[0]), 1: (0, window.kernel[1]), 2: (0, channels)})
    return reshape(taps, (math.prod(window.kernel), channels, g.shape[1]))
