"""How stored numbers and photos become a float input or target.

Training decides it once, from all of its data. It is stored with the model, and every entry applies it.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from netc.spec.ir.graph import Type
from netc.spec.support.errors import NetcError
from netc.spec.support.options import option

Kind: TypeAlias = Literal[
    "numbers", "binary", "pixels", "unit", "bytes", "rescaled", "standardized", "format1"
]


class _Divisors(NamedTuple):
    """What each form of data is divided by. None refuses it."""

    photos: int | None
    uint8: int | None
    others: int


_DIVISORS: dict[Kind, _Divisors] = {
    # No image.
    "numbers": _Divisors(None, 1, 1),
    # Images of only 0 and 1.
    "binary": _Divisors(255, 1, 1),
    # Images, for weights that do not say what they were trained on.
    "pixels": _Divisors(255, 255, 1),
    # Images that the net takes in 0..1.
    "unit": _Divisors(255, 255, 1),
    # Images that the net takes in 0..255.
    "bytes": _Divisors(1, 1, 1),
    # Images stored in 0..255 whatever their type, that the net takes in 0..1.
    "rescaled": _Divisors(255, 255, 255),
    # Images that were standardised outside netc. With `mean` and `std`, photos are standardised likewise.
    "standardized": _Divisors(None, None, 1),
    # Any input of a model in format 1, which took every uint8 array for pixels.
    "format1": _Divisors(255, 255, 1),
}
# In a model's scalings: every image input that has no entry of its own.
ANY = "*"
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_FORMS = "imagenet, none or MEAN:STD, such as 0.5:0.5 or 0.5,0.4,0.4:0.2,0.2,0.2"


def is_image(type: Type) -> bool:
    return "float" in type[0] and len(type[1]) == 4


@dataclass(frozen=True)
class Scaling:
    kind: Kind
    # What then normalises pixels in 0..1: one number, or one for each channel.
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        for name in ("mean", "std"):
            object.__setattr__(self, name, tuple(map(float, getattr(self, name))))
        finite = all(map(math.isfinite, self.mean + self.std)) and all(value > 0 for value in self.std)
        if self.kind not in _DIVISORS or bool(self.mean) != bool(self.std) or not finite:
            raise ValueError(f"not a possible scaling: {self}")

    @staticmethod
    def parse(normalize: str) -> Scaling:
        """From the value of the option `normalize`."""
        word = str(normalize).strip().lower()
        try:
            if word in ("none", "imagenet"):
                return Scaling("unit") if word == "none" else Scaling("standardized", *IMAGENET)
            mean, std = (tuple(map(float, side.split(","))) for side in word.split(":"))
            return Scaling("standardized", mean, std)
        except ValueError:
            raise NetcError(f"cannot read {option('normalize', normalize)}", f"it takes {_FORMS}") from None

    @property
    def effect(self) -> object:
        """Equal for scalings that give the same numbers."""
        return _DIVISORS[self.kind], self.mean, self.std

    def unnormalized(self) -> Scaling:
        """Without `mean` and `std`, which a model's file may apply in place of netc."""
        return Scaling("unit" if self.kind == "standardized" else self.kind) if self.mean else self

    def for_photos(self, name: str) -> Scaling:
        """The scaling whose rule for uint8 arrays is this one's for photos."""
        if _DIVISORS[self.kind].photos is None and not self.mean:
            raise self._refusal(name, "photos")
        return Scaling("pixels") if self.kind == "binary" else self

    def apply(self, name: str, array: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """The net's numbers. An array that needs no scaling is given back as it is."""
        divisors, eight_bit = _DIVISORS[self.kind], array.dtype == np.uint8
        if self.kind == "standardized" and self.mean:
            return replace(self, kind="unit").apply(name, array, dtype) if eight_bit else array
        divisor = divisors.uint8 if eight_bit else divisors.others
        if divisor is None:
            raise self._refusal(name, "8-bit pixels")
        if divisor == 1 and not self.mean:
            return array
        scaled: np.ndarray = np.divide(array, dtype.type(divisor), dtype=dtype, order="C")
        if self.mean:
            self._check_channels(name, array.shape[1])
            shape = (-1, *[1] * (array.ndim - 2))
            scaled -= np.array(self.mean, dtype).reshape(shape)
            scaled /= np.array(self.std, dtype).reshape(shape)
        return scaled

    def _check_channels(self, name: str, channels: object) -> None:
        if not {len(self.mean), len(self.std)} <= {1, channels}:
            count = max(len(self.mean), len(self.std))
            raise NetcError(f"{option('normalize')} is for {count} channels, and `{name}` has {channels}")

    def _refusal(self, name: str, what: str) -> NetcError:
        return NetcError(
            f"the model does not say how {what} become the numbers of `{name}`",
            f"say how its training images were normalised, with {option('normalize')}: {_FORMS}",
        )

    def check_scale(self, name: str, array: np.ndarray) -> None:
        """Refuses images that are plainly on another scale than those of training."""
        divisors = _DIVISORS[self.kind]
        if self.kind not in ("binary", "unit", "bytes", "rescaled") or not array.ndim:
            return
        as_bytes = (
            self.kind == "bytes" or (divisors.uint8 if array.dtype == np.uint8 else divisors.others) == 255
        )
        if as_bytes and array.dtype.kind != "f":
            return
        # A sample keeps this far cheaper than running the net.
        sample = array[:: -(-len(array) // 16)]
        high = sample.max()
        if as_bytes and 0 < high <= 1 and (sample % 1).any():
            raise NetcError(
                f"`{name}` holds values within 0..1, but the model was trained on images in 0..255",
                "multiply them by 255",
            )
        if not as_bytes and 1 < high <= 255 and sample.min() >= 0 and sample.mean() > 1.5:
            raise NetcError(
                f"`{name}` holds values up to {high:g}, but the model was trained on images in 0..1",
                "divide them by 255" + (", or store them as uint8" if divisors.uint8 == 255 else ""),
            )

    def __str__(self) -> str:
        if self.mean:
            mean, std = (", ".join(f"{number:g}" for number in side) for side in (self.mean, self.std))
            return f"pixels, normalised with mean {mean} and std {std}"
        return {
            "numbers": "numbers, taken as they are",
            "binary": "images of 0 and 1",
            "bytes": "pixels in 0..255, taken as they are",
            "rescaled": "values in 0..255, divided by 255",
            "standardized": "images that are scaled already, taken as they are",
            "format1": "8-bit values are divided by 255, as these weights were trained",
        }.get(self.kind, "pixels in 0..1; 8-bit ones are divided by 255")
