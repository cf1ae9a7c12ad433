"""Finds photos by their names. Data of other forms need not wait for Pillow to load."""

import os
from pathlib import Path

from netc.spec.support.errors import NetcError

# Pillow cannot decode HEIC. Such a photo still counts as one, so that it is named and not silently left out.
_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".avif", ".heic", ".heif"),
}


def is_image(path: str | os.PathLike[str]) -> bool:
    return os.path.splitext(path)[1].lower() in _SUFFIXES


def find_images(folder: str | os.PathLike[str]) -> list[Path]:
    """The images at any depth, sorted. Hidden files and folders are passed over."""
    found: list[Path] = []

    def visit(place: Path, above: frozenset[Path]) -> None:
        real = place.resolve()
        if real in above:  # A link that leads back up.
            return
        try:
            entries = sorted(os.scandir(place), key=lambda entry: entry.name)
        except OSError as error:
            raise NetcError(f"cannot read {place}: {str(error.strerror).lower()}") from error
        for entry in entries:
            if entry.name.startswith(".") or entry.name in ("__MACOSX", "@eaDir"):
                continue
            if entry.is_dir():
                visit(place / entry.name, above | {real})
            elif is_image(entry.name):
                found.append(place / entry.name)

    visit(Path(folder), frozenset())
    return found
