"""What a geometric layer did to an image, and a primitive that does the same to a target."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING

from netc.spec.ir import dims
from netc.spec.ir.dims import Shape
from netc.spec.ir.graph import Primitive, Type, Value, made_by, primitive
from netc.spec.ir.primitives.elementwise import ByMode
from netc.spec.ir.primitives.leaves import Constant, vector
from netc.spec.ir.primitives.movement import along, broadcast, concat, reshape
from netc.spec.ir.primitives.spatial.resampling import Move, Resample, extent

if TYPE_CHECKING:
    from netc.spec.ir.net import Step

# A target may be up to so many times as fine, or as coarse, as the image.
_SCALES = [Fraction(1), *[scale for k in range(2, 65) for scale in (Fraction(k), Fraction(1, k))]]


@dataclass(eq=False)
class Motion:
    """One application of a geometric layer."""

    step: Step
    kind: Move
    move: Value
    # The image's height and width.
    before: Shape
    after: Shape
    # Whether it shares one resampling with the layer before it.
    joined: bool
    earlier: Motion | None = None
    # Why nothing can follow it, if so.
    obstacle: str | None = None


@primitive
class Follow(Primitive):
    """A tensor [N, ..., H, W] after an image's motions. The checker replaces it by `resampled`."""

    # By this the checker knows it, without loading this module for every net.
    moves_pixels = True
    motions: Sequence[Motion]
    # For each motion: the tensor's pixels per pixel of the image, and its size afterwards.
    scales: Sequence[Fraction]
    sizes: Sequence[Shape]

    def types(self, x: Value) -> Sequence[Type]:
        return [(x.dtype, (*x.shape[:-2], *self.sizes[-1]))]

    def resampled(self, x: Value, nearest: bool) -> Value:
        """At inference it is cropped as the image is. Outside lies its edge, which any loss can read."""
        y = reshape(x, (x.shape[0], dims.product(x.shape[1:-2]), *x.shape[-2:]))
        training = inference = y
        nearest = nearest or x.dtype != "float32"
        for motion, scale, size in zip(self.motions, self.scales, self.sizes, strict=True):
            with made_by(motion.step):
                # A shift by whole pixels of the image may end between those of a coarser tensor.
                shifts_between = scale < 1 and motion.kind == "pixels" and motion.step.title == "random_crop"
                kind: Move = "affine" if shifts_between else motion.kind
                resample = Resample((kind,), size, True, nearest)
                move = _scaled(motion.move, kind, float(scale))
                training = (
                    resample.after(training, move)
                    if motion.joined and training is not y
                    else resample(training, move)
                )
                if motion.before != motion.after:
                    inference = resample(inference, _scaled(_to_centre(motion), kind, float(scale)))
        return reshape(ByMode()(training, inference), self.types(x)[0][1])


def follow(x: Value, motions: Sequence[Motion]) -> Value | None:
    """None unless `x` has the images' batch, and their height and width at some scale."""
    scales, sizes = [], [x.shape[-2:]]
    for motion in motions:
        if x.rank < 3 or x.shape[0] != motion.move.shape[0]:
            return None
        # A crop must end on the edges of the coarser pixels.
        keeps = motion.before == motion.after
        scale = next((s for s in _SCALES if sizes[-1] in _at_scale(motion.before, s, not keeps)), None)
        after = [sizes[-1]] if keeps or scale is None else _at_scale(motion.after, scale, True)
        if scale is None or not after:
            return None
        scales.append(scale)
        sizes.append(after[0])
    return Follow(motions, scales, sizes[1:])(x)


def size_before(size: Shape, before: Shape, after: Shape) -> Shape:
    """The size that a tensor starts with, if it has `size` once its image is cropped to `after`."""
    scale = next((s for s in _SCALES if size in _at_scale(after, s, True)), None)
    return size if scale is None or before == after else _at_scale(before, scale, False)[0]


def _at_scale(size: Shape, scale: Fraction, exactly: bool) -> list[Shape]:
    """The size rounded down and up, as strided layers round. With `exactly`, nothing if those differ."""
    times, part = scale.numerator, scale.denominator
    down, up = (tuple((n * times + extra) // part for n in size) for extra in (0, part - 1))
    return [] if exactly and down != up else [down, up]


def _scaled(move: Value, kind: Move, scale: float) -> Value:
    """The move in pixels that are `scale` times as fine."""
    if scale == 1:
        return move
    return move * vector([1 / scale, 1 / scale, 1, scale, scale] if kind == "waves" else [1, 1, scale])


def _to_centre(motion: Motion) -> Value:
    """The move of a centre crop, which lies half a pixel up or left where the margins cannot be equal."""
    odd = [(before - after) % 2 for before, after in zip(motion.before, motion.after, strict=True)]
    move = concat([Constant(((1, 0), (0, 1)), "float32", (2, 2))(), along(extent(*odd) / -2, 0, 2)], 1)
    return broadcast(move, motion.move.shape)
