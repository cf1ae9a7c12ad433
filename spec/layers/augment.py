"""Layers that vary each image at random in training. At inference they do nothing, or crop the centre."""

import math
from typing import Annotated, ClassVar

from pydantic import Field

from netc.spec.diagnostics.diagnostic import Problem
from netc.spec.ir import dims
from netc.spec.ir.dims import Dim, Symbolic
from netc.spec.ir.graph import Node, Value
from netc.spec.ir.primitives.elementwise import ByMode, binary, cast, unary
from netc.spec.ir.primitives.leaves import vector
from netc.spec.ir.primitives.movement import concat, crop, pad, reshape, split
from netc.spec.ir.primitives.products import matmul
from netc.spec.ir.primitives.random import to_normal
from netc.spec.ir.primitives.spatial.colors import COMPONENTS, ColorComponents
from netc.spec.ir.primitives.spatial.motion import Motion
from netc.spec.ir.primitives.spatial.resampling import Move, Resample, extent
from netc.spec.layers import checks
from netc.spec.layers.base import Layer, Site, literal
from netc.spec.layers.settings import Amount, Flag, Fraction, Margins, Positive

# A longer row of geometric layers starts anew, so that checking it takes linear time.
_MOST_MOVES = 32
_WAVES = 3
_MOST_CYCLES = 2


class Augmentation(Layer):
    """A layer on images [N, C, H, W] whose draws differ from image to image."""

    def draws(self, site: Site, x: Value, count: Dim) -> Value:
        """`count` numbers in -1..1 for each image."""
        checks.channels_first(self.name, x, 4)
        if reason := self.idle(x):
            message = f"`{self.name}` does nothing: {reason}"
            site.warn("idle-augmentation", message, self.idle_help(x), [x])
        return site.uniform((x.shape[0], count)) * 2 - 1

    def idle(self, x: Value) -> str | None:
        """Why the layer can never change `x`, if so."""
        zero = [name for name in ("degrees", "strength", "amount") if getattr(self, name, None) == 0]
        return f"`{zero[0]}` is 0" if zero else None

    def idle_help(self, x: Value) -> str:
        return "remove it, or put it in an `if` where a setting turns it off"


class Geometric(Augmentation):
    """One that moves pixels. Targets with a value for each pixel move along, unless it is `alone`."""

    moves_pixels: ClassVar[bool] = True
    alone: Flag = False

    @classmethod
    def setting_names(cls) -> list[str]:
        return sorted(cls.model_fields, key=lambda name: name == "alone")


def _moved(x: Value, kind: Move, move: Value, at_inference: Value, stays_inside: bool = False) -> Value:
    """Joins the moves that made x, if geometric layers did."""
    resample = Resample((kind,), at_inference.shape[2:], stays_inside=stays_inside)
    earlier = x.node.inputs[0] if isinstance(x.op, ByMode) else None
    if earlier and isinstance(earlier.op, Resample) and len(earlier.op.moves) < _MOST_MOVES:
        return ByMode()(resample.after(earlier, move), at_inference)
    return ByMode()(resample(x, move), at_inference)


def motion_of(node: Node) -> Motion | None:
    """What targets must follow, if this node is the result of a geometric layer."""
    step = node.origin
    if not (isinstance(node.op, ByMode) and step and isinstance(step.settings, Geometric)):
        return None
    resample, before = node.inputs[0].node, step.inputs[0].shape[2:]
    if step.settings.alone or not isinstance(resample.op, Resample):
        return None
    kinds, move = resample.op.moves, resample.inputs[-1]
    return Motion(step, kinds[-1], move, before, resample.op.size, len(kinds) > 1)


def _affine(constant: list[float], *terms: tuple[Value, list[float]]) -> Value:
    """A move [N, 2, 3], row by row: a constant one, plus others times a number [N, 1] each."""
    move = sum((factor * vector(entries) for factor, entries in terms), vector(constant))
    return reshape(move, (move.shape[0], 2, 3))


_STILL: list[float] = [1, 0, 0, 0, 1, 0]


class RandomMirror(Geometric):
    """In training, swaps left and right in half of the images."""

    name = "random_mirror"

    def apply(self, site: Site, x: Value) -> Value:
        mirrored = cast(binary("Greater", self.draws(site, x, 1), 0))
        return _moved(x, "pixels", _affine(_STILL, (mirrored, [-2, 0, 0, 0, 0, 0])), x, stays_inside=True)

    def idle(self, x: Value) -> str | None:
        return f"{x} is one pixel wide" if x.shape[3] == 1 else None


class RandomCrop(Geometric):
    """Cuts `size` out of each image with `pad` zeros around it: anywhere in training, else at the centre."""

    name = "random_crop"
    size: Annotated[
        Positive | Symbolic | list[Positive | Symbolic],
        Field(description="a positive integer or a size, or [height, width]"),
    ]
    pad: Margins = 0

    def apply(self, site: Site, x: Value) -> Value:
        draws = self.draws(site, x, 2)
        centre, rooms = x, []
        for axis, size, margin in zip((2, 3), self.pair("size"), self.pair("pad"), strict=True):
            spare = x.shape[axis] - size
            rooms.append(room := spare + 2 * margin)
            if dims.is_below(room, 0) or dims.is_below(size, 1):
                message = f"a crop of {size} does not fit into {x}" + f" padded by {margin}" * (margin != 0)
                help = "crop less, or add zeros around the image with `pad = ...`"
                raise Problem("does-not-fit", message, help, setting="size", about=[x])
            margin = 0 if isinstance(spare, int) and spare >= 0 else margin
            start = spare // 2 + margin
            centre = crop(pad(centre, {axis: (margin, margin)}), {axis: (start, start + size)})
        room_xy = extent(*rooms)
        # Rounding could reach one place too far.
        starts = binary("Min", unary("Floor", (draws + 1) * ((room_xy + 1) / 2)), room_xy)
        right, down = split(starts - room_xy / 2, [1, 1], 1)
        move = _affine(_STILL, (right, [0, 0, 1, 0, 0, 0]), (down, [0, 0, 0, 0, 0, 1]))
        return _moved(x, "pixels", move, centre, stays_inside=self.pair("pad") == [0, 0])

    def idle(self, x: Value) -> str | None:
        no_room = self.pair("size") == list(x.shape[2:]) and self.pair("pad") == [0, 0]
        return f"{x} has no pixels to spare" if no_room else None

    def idle_help(self, x: Value) -> str:
        return (
            f"write `random_crop({literal(self.size)}, pad = 4)` to shift the images, or give it larger ones"
        )

    def pair(self, setting: str) -> list[Dim]:
        """`size` or `pad`, for the height and the width."""
        value = getattr(self, setting)
        if isinstance(value, list) and len(value) != 2:
            message = f"`{setting}` of `{self.name}` must be one number or two, not {len(value)}"
            raise Problem("bad-setting", message, setting=setting)
        return value if isinstance(value, list) else [value, value]


class RandomRotate(Geometric):
    """In training, turns each image about its centre by up to `degrees` either way. Corners get zeros."""

    name = "random_rotate"
    degrees: Annotated[float, Field(ge=0, le=360, description="a number from 0 to 360")]

    def apply(self, site: Site, x: Value) -> Value:
        angle = self.draws(site, x, 1) * math.radians(self.degrees)
        move = _affine([0] * 6, (unary("Cos", angle), _STILL), (unary("Sin", angle), [0, -1, 0, 1, 0, 0]))
        return _moved(x, "affine", move, x) if self.degrees else x


class RandomShear(Geometric):
    """In training, slants each image to the left or right by up to `degrees`."""

    name = "random_shear"
    degrees: Annotated[float, Field(ge=0, le=89, description="a number from 0 to 89")]

    def apply(self, site: Site, x: Value) -> Value:
        angle = self.draws(site, x, 1) * math.radians(self.degrees)
        slope = unary("Sin", angle) / unary("Cos", angle)
        return _moved(x, "affine", _affine(_STILL, (slope, [0, 1, 0, 0, 0, 0])), x) if self.degrees else x

    def idle(self, x: Value) -> str | None:
        return f"{x} is one pixel high" if x.shape[2] == 1 else super().idle(x)


class RandomWarp(Geometric):
    """In training, bends each image with smooth waves, which move a pixel by at most `strength` of its size.

    0.03 is subtle, and 0.1 is strong.
    """

    name = "random_warp"
    strength: Fraction

    def apply(self, site: Site, x: Value) -> Value:
        draws = reshape(self.draws(site, x, 5 * _WAVES), (x.shape[0], _WAVES, 5))
        size = extent(*x.shape[2:])
        most = [2 * math.pi * _MOST_CYCLES / size, vector([math.pi]), size * (self.strength / _WAVES)]
        return _moved(x, "waves", draws * concat(most, 0), x) if self.strength else x


def _shifted(x: Value, shifts: Value) -> Value:
    return ByMode()(x + reshape(shifts, (*x.shape[:2], 1, 1)), x)


class ColorShift(Augmentation):
    """In training, adds a number from `-amount` to `amount` to each channel of each image, unclipped."""

    name = "color_shift"
    amount: Amount

    def apply(self, site: Site, x: Value) -> Value:
        checks.channels_first(self.name, x, 4)
        return _shifted(x, self.draws(site, x, x.shape[1]) * self.amount)


class PcaColor(Augmentation):
    """In training, shifts each image's colours along the three main principal components of the pixels.

    Each shift is normal, with `strength` times the pixels' own deviation along that component.
    `netc train` measures the components on its data; elsewhere they are those of everyday photos.
    """

    name = "pca_color"
    strength: Amount = 0.1

    def apply(self, site: Site, x: Value) -> Value:
        normal = to_normal(*split((self.draws(site, x, 3 * COMPONENTS) + 1) / 2, [COMPONENTS] * 3, 1))
        return _shifted(x, matmul(normal * self.strength, ColorComponents()(x)))
