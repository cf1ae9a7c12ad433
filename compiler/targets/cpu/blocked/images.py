"""Images in the blocked layout, [N, C / B, H, W, B], and what works on each of their planes by itself.

A plane is one example's block of channels. Seen as one image of N * C channels, a batch can have a depthwise
filter for each plane. A 1x1 filter then scales and shifts, and a filter that is itself an image gives the dot
product of each channel, with no tensor in between.

Channels that only fill up the last block hold finite numbers that mean nothing. Filters are zero there.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from netc.compiler.passes.constant_folding import array
from netc.compiler.targets.cpu.blocked.kernels import (
    POINTWISE,
    Activation,
    BlockedConv,
    BlockedPool,
    BlockedUpsample,
    ReorderInput,
    ReorderOutput,
)
from netc.compiler.targets.cpu.hwnc import fixed
from netc.spec.ir.graph import Primitive, Type, Value, primitive
from netc.spec.ir.primitives.leaves import scalar
from netc.spec.ir.primitives.movement import broadcast, crop, pad, reshape
from netc.spec.ir.primitives.spatial.windows import Window

# The most positions that one stage of a sum adds up, so that float32 keeps its digits.
_SUMMED = 1024


def whole_blocks(channels: int, block: int) -> int:
    return -(-channels // block) * block


class Blocked(NamedTuple):
    # Of any shape: only the order of its numbers counts.
    value: Value
    # As in NCHW.
    shape: tuple[int, ...]
    block: int

    @property
    def width(self) -> int:
        """The channels in memory."""
        return whole_blocks(self.shape[1], self.block)

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.shape[2:]

    def batch(self) -> Value:
        return reshape(self.value, (self.shape[0], self.width, *self.sizes))

    def planes(self) -> Value:
        return reshape(self.value, (1, self.shape[0] * self.width, *self.sizes))

    def lines(self) -> Value:
        """Each plane as one row, since the kernels make a call for each row."""
        return reshape(self.value, (1, self.shape[0] * self.width, 1, self.sizes[0] * self.sizes[1]))

    def holding(self, value: Value) -> "Blocked":
        return self._replace(value=value)

    def resized(self, value: Value) -> "Blocked":
        """The same channels, with the height and width of this value."""
        return Blocked(value, (*self.shape[:2], *fixed(value.shape[2:])), self.block)

    def per_plane(self, numbers: Value) -> Value:
        """Numbers that broadcast to [N, C], as a vector with one for each channel of `planes`."""
        batch, channels = self.shape[:2]
        if numbers.shape[-1:] == (channels,):
            numbers = pad(numbers, {numbers.rank - 1: (0, self.width - channels)})
        return reshape(broadcast(numbers, (batch, self.width)), (batch * self.width,))

    def scaled(
        self, scale: Value, shift: Value | None, addend: "Blocked | None", activation: Activation | None
    ) -> "Blocked":
        """`activation(x * scale + shift + addend)`, in one pass."""
        filters = reshape(self.per_plane(scale), (self.shape[0] * self.width, 1, 1, 1))
        others = ([self.per_plane(shift)] if shift else []) + ([addend.lines()] if addend else [])
        conv = BlockedConv(self.block, POINTWISE, shift is not None, activation)
        return self.holding(conv(self.lines(), filters, *others))

    def padded(self, pads: tuple[tuple[int, int], ...]) -> "Blocked":
        if not any(map(any, pads)):
            return self
        ones = broadcast(scalar(1), (self.shape[0] * self.width, 1, 1, 1))
        return self.resized(BlockedConv(self.block, POINTWISE._replace(pads=pads))(self.planes(), ones))

    def repeated(self, factors: tuple[int, ...]) -> "Blocked":
        return self.resized(BlockedUpsample(self.block, factors)(self.planes())) if max(factors) > 1 else self

    def spaced(self, factors: tuple[int, ...]) -> "Blocked":
        """With `factor - 1` zeros after each position."""
        if max(factors) == 1:
            return self
        larger = self.repeated(factors)
        kept = np.zeros((*larger.sizes, self.block))
        kept[:: factors[0], :: factors[1]] = 1
        rows = reshape(larger.value, (self.shape[0] * self.width // self.block, kept.size))
        return larger.holding(rows * array(kept.reshape(-1)))

    def means(self, times: "Blocked | None" = None) -> Value:
        """[N, C]: each channel's mean over its positions, or that of its product with another image."""
        (batch, channels, height, width), planes = self.shape, self.shape[0] * self.width
        rows = max(n for n in range(1, height + 1) if height % n == 0 and (n == 1 or n * width <= _SUMMED))
        strips, length = height // rows, rows * width
        x = reshape(self.value, (1, planes * strips, 1, length))
        if times:
            filters = reshape(times.value, (planes * strips, 1, 1, length))
            x = BlockedConv(self.block, _row(length))(x, filters)
        else:
            x = BlockedPool(self.block, "Average", _row(length))(x)
        if strips > 1:
            x = BlockedPool(self.block, "Average", _row(strips))(reshape(x, (1, planes, 1, strips)))
        x = crop(reshape(x, (batch, self.width)), {1: (0, channels)})
        return x / length if times else x


def _row(length: int) -> Window:
    return POINTWISE._replace(kernel=(1, length))


@primitive
class Block(Primitive):
    """From NCHW to the blocked layout. It stays whole until the other layouts have been chosen."""

    block: int

    def types(self, x: Value) -> Sequence[Type]:
        batch, channels, *sizes = fixed(x.shape)
        return [(x.dtype, (batch, whole_blocks(channels, self.block), *sizes))]

    def expand(self, x: Value) -> Value:
        return self.reordered(x, channels_last=False)

    def reordered(self, x: Value, channels_last: bool) -> Value:
        axis = 3 if channels_last else 1
        x = pad(x, {axis: (0, -fixed(x.shape)[axis] % self.block)})
        return ReorderInput(self.block, channels_last)(x)

    def from_hwnc(self, rows: Value, sizes: Sequence[int]) -> Value:
        """HWNC is the NHWC of one image that has the channels of all examples."""
        count, batch, channels = fixed(rows.shape)
        width = whole_blocks(channels, self.block)
        rows = reshape(pad(rows, {2: (0, width - channels)}), (1, 1, count, batch * width))
        return reshape(ReorderInput(self.block, True)(rows), (batch, width, *sizes))


@primitive
class Unblock(Primitive):
    """From the blocked layout to NCHW, with this many channels."""

    block: int
    channels: int

    def types(self, x: Value) -> Sequence[Type]:
        return [(x.dtype, (x.shape[0], self.channels, *x.shape[2:]))]

    def expand(self, x: Value) -> Value:
        return ReorderOutput(self.block, self.channels, False)(x)

    def to_hwnc(self, x: Value) -> Value:
        batch, padded, height, width = fixed(x.shape)
        planes = reshape(x, (1, batch * padded, height, width))
        rows = ReorderOutput(self.block, batch * padded, True)(planes)
        return crop(reshape(rows, (height * width, batch, padded)), {2: (0, self.channels)})
