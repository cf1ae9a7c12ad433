"""Decides how an array is scaled, from all of its values. See `netc.runtime.schema.scaling`."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netc.runtime.schema.metadata import Metadata
from netc.runtime.schema.scaling import Kind, Scaling, is_image
from netc.runtime.schema.signature import Signature
from netc.spec.support.errors import NetcError

# Pictures in 0..255 reach at least this. Below it, small whole numbers are codes or counts.
_LEAST_WHITE = 32
# Resampling overshoots a range by up to this part of it, and this share of the values may be outliers.
_OVERSHOOT, _OUTLIERS = 0.1, 0.01
# Shares are measured on about so many values, from examples all over the data.
_SAMPLE = 2**22
_CHUNK_BYTES = 2**22


def decided_scaling(
    arrays: Mapping[str, NDArray[Any]],
    signature: Signature,
    metadata: Metadata,
    training: bool,
    images: Collection[str] = (),
) -> dict[str, Scaling]:
    """For each float array. Only `training` decides anew; else only what the model leaves open is decided."""
    decided: dict[str, Scaling] = {}
    probabilities = {allowed.name: allowed for allowed in signature.ranges if allowed.role == "probability"}
    for name in signature.scaling:
        array, type = arrays[name], signature.types[name]
        if name not in signature.targets:
            stored = metadata.stored_scaling(name, type)
            declared = stored is not None and stored.kind not in ("numbers", "format1")
            if (is_image(type) or name in images or declared) and (
                training or (name in images and not stored)
            ):
                decided[name] = _image_scaling(array, stored)
            elif training and array.dtype != np.uint8:
                decided[name] = Scaling("numbers")
            else:
                decided[name] = metadata.input_scaling(name, type)
        elif name in probabilities:
            # A mask means the same in 0 and 1 as in 0 and 255, whichever the model was trained on.
            ignores = probabilities[name].ignore is not None
            decided[name] = Scaling("numbers") if ignores else _probability_scaling(name, array)
        elif not training and name in metadata.scaling:
            decided[name] = metadata.scaling[name]
        else:
            like_input = any(
                decided[other].kind in ("unit", "format1")
                for other in decided
                if signature.types[other] == type
            )
            decided[name] = _picture_scaling(array) if is_image(type) or like_input else Scaling("numbers")
    return decided


def _image_scaling(array: NDArray[Any], stored: Scaling | None) -> Scaling:
    """For an input that holds images. `stored` is that of the weights that training starts from."""
    kind = _image_kind(array, stored.kind if stored else None, bool(stored and stored.mean))
    return Scaling(kind, stored.mean, stored.std) if stored and kind != "numbers" else Scaling(kind)


def _image_kind(array: NDArray[Any], before: Kind | None, is_normalized: bool) -> Kind:
    takes_unit = is_normalized or before in ("unit", "rescaled")
    if array.dtype == np.uint8:
        if before in ("bytes", "rescaled") or (before == "standardized" and not is_normalized):
            return before
        high = array.max()
        if takes_unit or high >= _LEAST_WHITE or (before == "format1" and high > 1):
            return "unit"
        return "binary" if high <= 1 else "numbers"
    sample = array[:: -(-array.size // _SAMPLE)]
    if _mostly_within(sample, 1):
        return "binary" if not takes_unit and np.isin(sample, (0, 1)).all() else "unit"
    if not _mostly_within(sample, 255):
        return "standardized"
    if array.max() < _LEAST_WHITE:
        return "numbers"
    return "rescaled" if takes_unit else "bytes"


def _picture_scaling(array: NDArray[Any]) -> Scaling:
    """For a target in the shape of images. In uint8 it is pixels, as an autoencoder's is, or small counts."""
    return Scaling("unit" if array.dtype == np.uint8 and array.max() >= _LEAST_WHITE else "numbers")


def _probability_scaling(name: str, array: NDArray[Any]) -> Scaling:
    """For a target that must lie in 0..1, and may be a mask or picture in 0..255."""
    if array.ndim < 3 or not _LEAST_WHITE <= array.max() <= 255:
        return Scaling("numbers")
    found = np.zeros(256, bool)
    for rows in chunks(len(array), array.nbytes):
        found[np.clip(np.nan_to_num(array[rows]), 0, 255).astype(np.uint8)] = True
    levels = np.flatnonzero(found)
    # A picture has many levels between black and white. A few are the codes of a mask.
    if set(levels) <= {0, 255} or len(levels) >= _LEAST_WHITE:
        return Scaling("rescaled")
    raise NetcError(
        f"`{name}` holds {', '.join(map(str, levels[:8]))}, but a mask holds 0 and 1, or 0 and 255",
        f"if {levels[-1]} marks values that do not count, give the loss `ignore = {levels[-1]}`",
    )


def chunks(count: int, size: int) -> Iterator[slice]:
    """Runs of `count` rows, which take `size` bytes together."""
    step = max(1, _CHUNK_BYTES * count // max(size, 1))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def _mostly_within(values: NDArray[Any], white: int) -> bool:
    outside = (values < -_OVERSHOOT * white) | (values > (1 + _OVERSHOOT) * white)
    # Standardised images fit into 0..255 with its overshoot too, but much of them is below 0.
    is_centred = white > 1 and values.max() < _LEAST_WHITE and values.min() < 0
    return bool(outside.mean() <= _OUTLIERS) and not is_centred
