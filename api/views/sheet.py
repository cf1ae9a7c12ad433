"""A sheet of images with their augmented samples."""

import os

import numpy as np
from PIL import Image

from netc.spec.support.files import atomic

_GAP = 4
# Smaller images are enlarged by a whole factor, so that their pixels stay sharp.
_LEAST_SIDE = 112


def write_sheet(plain: np.ndarray, varied: np.ndarray, path: str | os.PathLike[str], format: str) -> None:
    """`plain` is [rows, C, H, W], and `varied` [rows, columns, C, H, W], with one channel or three."""
    cells = np.concatenate([plain[:, None], varied], 1)
    if plain.min() < 0 or plain.max() > 1:
        # The layers stand after a `normalize`, say.
        low, high = plain.min((0, 2, 3), keepdims=True), plain.max((0, 2, 3), keepdims=True)
        cells = (cells - low) / np.maximum(high - low, 1e-12)
    pixels = np.rint(np.nan_to_num(cells).clip(0, 1) * 255).astype(np.uint8)
    rows, columns, channels, height, width = cells.shape
    zoom = max(1, _LEAST_SIDE // max(height, width))
    height, width = zoom * height, zoom * width
    sheet = Image.new("RGB", (columns * (width + _GAP) + 4 * _GAP, rows * (height + _GAP) + _GAP), "white")
    for row, column in np.ndindex(rows, columns):
        cell = pixels[row, column].repeat(3 // channels, 0).repeat(zoom, 1).repeat(zoom, 2)
        # A wider gap sets the first column apart.
        left = column * (width + _GAP) + (4 if column else 1) * _GAP
        sheet.paste(Image.fromarray(cell.transpose(1, 2, 0)), (left, row * (height + _GAP) + _GAP))
    with atomic(path) as partial:
        sheet.save(partial, format)
