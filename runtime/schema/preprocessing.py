"""How a photo becomes a net's input. It is kept apart from `images` so that compiling loads no Pillow."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from netc.spec.ir.dims import Dim, multiple_of_symbol
from netc.spec.ir.graph import Type

INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "box", "hamming", "lanczos")


@dataclass(frozen=True)
class Preprocessing:
    """Resize, keeping the proportions, to cover `size / crop_fraction`; then take `size` from the centre."""

    # Height and width.
    size: tuple[int, int] = (224, 224)
    # 3 for RGB, 1 for grey.
    channels: int = 3
    crop_fraction: float = 1.0
    interpolation: str = "bilinear"
    # "squash" resizes each side on its own, without keeping the proportions.
    crop_mode: str = "center"

    def __post_init__(self) -> None:
        height, width = self.size
        object.__setattr__(self, "size", (height, width))
        if not (
            all(isinstance(count, int) and count > 0 for count in (height, width, self.channels))
            and 0.01 <= self.crop_fraction <= 1
            and self.interpolation in INTERPOLATIONS
            and self.crop_mode in ("center", "squash")
        ):
            raise ValueError(f"not a possible preprocessing: {self}")

    def uncropped(self) -> Preprocessing:
        """At the same scale, but with the margin that `crop_fraction` cuts off."""
        height, width = (math.floor(side / self.crop_fraction) for side in self.size)
        return replace(self, size=(height, width), crop_fraction=1.0)

    def resized(self, height: int, width: int) -> tuple[int, int]:
        """The size that a picture gets before it is cropped, rounded as torchvision and timm do."""
        least_height, least_width = self.uncropped().size
        if self.crop_mode == "squash":
            return least_height, least_width
        if least_height * width >= least_width * height:
            return least_height, width * least_height // height
        return height * least_width // width, least_width


def preprocessing_for(type: Type, stored: Preprocessing | None = None) -> Preprocessing | None:
    """The stored or the default preprocessing, fitted to an input; None if that is no RGB or grey image."""
    base = stored or Preprocessing()
    match type:
        case "float32", (_, channels, height, width) if channels in (1, 3) or not isinstance(channels, int):
            # Where only one side is fixed, the other keeps the proportions.
            if isinstance(height, int):
                size = height, _nearest(width, height * base.size[1] / base.size[0])
            elif isinstance(width, int):
                size = _nearest(height, width * base.size[0] / base.size[1]), width
            else:
                size = _nearest(height, base.size[0]), _nearest(width, base.size[1])
            return replace(base, size=size, channels=channels if isinstance(channels, int) else base.channels)
    return None


def _nearest(size: Dim, wanted: float) -> int:
    if isinstance(size, int):
        return size
    _, factor = multiple_of_symbol(size) or ("", 1)
    return factor * max(1, round(wanted / factor))
