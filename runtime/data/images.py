"""Photos as people have them, read as the upright 8-bit picture that a viewer shows."""

import math
import os
import threading
import warnings

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from netc.runtime.schema.preprocessing import Preprocessing
from netc.spec.support.errors import NetcError

# Whatever a file's name, no other decoder sees it: some of Pillow's start outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "AVIF")
_PIXEL_LIMIT = 100_000_000
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# Warning filters are shared by all threads.
_quiet = threading.Lock()


def read_image(path: str | os.PathLike[str], preprocessing: Preprocessing) -> np.ndarray:
    """The picture, resized and centre-cropped, as uint8 [channels, height, width]."""
    picture, (x, y, across, down), shrunk_by = _decode(path, preprocessing)
    height, width = preprocessing.resized(down, across)
    rows, columns = preprocessing.size
    top, left = round((height - rows) / 2), round((width - columns) / 2)
    # Resizing just the part that the crop keeps gives the same pixels, also for a very long picture.
    box = (
        (x + left * across / width) / shrunk_by,
        (y + top * down / height) / shrunk_by,
        (x + (left + columns) * across / width) / shrunk_by,
        (y + (top + rows) * down / height) / shrunk_by,
    )
    picture = picture.resize((columns, rows), Image.Resampling[preprocessing.interpolation.upper()], box)
    pixels = np.asarray(picture.convert("L" if preprocessing.channels == 1 else "RGB"))
    return pixels.reshape(rows, columns, -1).transpose(2, 0, 1).copy()


def photo_size(path: str | os.PathLike[str]) -> tuple[int, int]:
    """The height and the width of the upright picture."""
    _, (_, _, width, height), _ = _decode(path, Preprocessing((1, 1)))
    return height, width


def _decode(
    path: str | os.PathLike[str], preprocessing: Preprocessing
) -> tuple[Image.Image, tuple[int, int, int, int], int]:
    """The upright picture in grey or RGB, shrunk by the factor that is given last.

    Shrinking rounds the size up, so this also gives the photo's left, top, width and height within
    the picture, in pixels of the full size.
    """
    try:
        with open(path, "rb") as file:
            with _quiet, warnings.catch_warnings(action="ignore"):
                picture = Image.open(file, formats=_FORMATS)
                # Pillow turns a TIFF upright by itself, and a PNG's tags may follow its pixels.
                orientation = _orientation(picture) if picture.format not in ("TIFF", "PNG") else 1
                if picture.format == "TIFF":
                    _orientation(picture)  # Else `load` would read the tags, and warn of damaged ones.
            # A large JPEG is decoded at a half, quarter or eighth, but at no less than twice what is needed.
            scale = 2 * max(preprocessing.size) / preprocessing.crop_fraction / min(picture.size)
            width, height = picture.size
            draft = picture.draft(None, (math.ceil(width * scale), math.ceil(height * scale)))
            shrunk_by = round(width / draft[1][2]) if draft else 1
            if picture.width * picture.height > _PIXEL_LIMIT:
                raise Image.DecompressionBombError
            picture.load()
            if picture.format == "PNG":
                orientation = _orientation(picture)
            flat = _eight_bit(picture, path)
    except Image.DecompressionBombError as error:
        raise NetcError(f"{path} is past the limit of {_PIXEL_LIMIT:,} pixels") from error
    except UnidentifiedImageError as error:
        raise NetcError(
            f"{path} is not an image that netc can read", "the formats are " + ", ".join(_FORMATS)
        ) from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        if isinstance(error, OSError) and error.strerror:
            raise NetcError(f"cannot read {path}: {error.strerror.lower()}") from error
        raise NetcError(f"the image {path} is cut short or damaged") from error
    if orientation in _UPRIGHT:
        flat = flat.transpose(_UPRIGHT[orientation])
        width, height = (height, width) if orientation >= 5 else (width, height)
    # Turning may bring the excess to the left or the top.
    x = -width % shrunk_by if orientation in (2, 3, 6, 7) else 0
    y = -height % shrunk_by if orientation in (3, 4, 7, 8) else 0
    return flat, (x, y, width, height), shrunk_by


def _orientation(picture: Image.Image) -> int:
    value = picture.getexif().get(ExifTags.Base.Orientation)
    return value if isinstance(value, int) else 1


def _eight_bit(picture: Image.Image, path: str | os.PathLike[str]) -> Image.Image:
    if picture.mode[0] in "IF":
        # Pillow's own conversion would clamp these at 255.
        values, white = np.asarray(picture, np.float32), 1 if picture.mode == "F" else 65535
        if not (values.min() >= 0 and values.max() <= white):
            raise NetcError(f"{path} has pixels outside 0..{white}", "scale them and save them as .npy")
        return Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))
    if picture.has_transparency_data:
        paper = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(paper, picture.convert("RGBA"))
    return picture if picture.mode in ("L", "RGB") else picture.convert("RGB")
