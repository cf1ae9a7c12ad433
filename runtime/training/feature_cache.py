"""Keeps precomputed features in the user's cache. A file is named by all that decides its content.

Files appear whole and never change, so runs may share the folder and be killed at any time. Whatever goes
wrong here only means that the features are computed again.
"""

import math
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from netc.spec.support.errors import NetcError
from netc.spec.support.files import atomic, remove_leftovers
from netc.spec.support.folders import cache_folder

MOST_BYTES = 10 * 10**9
# What must stay free on the disk.
SPARE_BYTES = 2 * 10**9


def _path(key: str) -> Path:
    return cache_folder() / "features" / f"{key}.npy"


def read_features(key: str, shape: tuple[int, int]) -> np.ndarray | None:
    try:
        features: np.ndarray = np.load(_path(key), mmap_mode="r")
    except (OSError, ValueError, EOFError):
        return None
    with suppress(OSError):
        os.utime(_path(key))
    return features if features.shape == shape and features.dtype == np.float32 else None


def write_features(key: str, shape: tuple[int, int], blocks: Iterable[np.ndarray]) -> bool:
    """Whether they were stored. Where there is no room, no block is asked for."""
    with suppress(OSError, NetcError):
        if _make_room(_path(key).parent, 4 * math.prod(shape)):
            with atomic(_path(key), durable=True) as partial, partial.open("wb") as file:
                header = {"descr": np.dtype(np.float32).str, "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(file, header)
                for block in blocks:
                    file.write(block.data)
            return True
    return False


def _make_room(folder: Path, size: int) -> bool:
    """Removes the files that were used longest ago, until `size` more bytes are within the bound."""
    # Features tell much about the photos, so other users are kept out.
    folder.mkdir(0o700, parents=True, exist_ok=True)
    remove_leftovers(folder)
    files = []
    for path in folder.iterdir():
        # Another run may be tidying too.
        with suppress(FileNotFoundError):
            status = path.stat()
            files.append((status.st_mtime, status.st_size, path))
    if size > min(MOST_BYTES, shutil.disk_usage(folder).free - SPARE_BYTES):
        return False
    excess = size + sum(held for _, held, _ in files) - MOST_BYTES
    for _, held, path in sorted(files):
        if excess > 0 and path.suffix == ".npy":
            path.unlink(missing_ok=True)
            excess -= held
    return excess <= 0
