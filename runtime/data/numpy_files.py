"""NumPy's files, read without pickles and without trusting their headers."""

import math
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from tokenize import TokenError
from typing import IO

import numpy as np
from numpy.lib import format as npy

from netc.runtime.backend.resources import need_disk, need_memory
from netc.spec.support.errors import NetcError
from netc.spec.support.files import atomic


def read_npy(path: str | os.PathLike[str]) -> np.ndarray:
    """The array, mapped read-only: it may be larger than memory."""
    with _reading(path, ".npy"), open(path, "rb") as file:
        empty = not _check_header(file, os.fstat(file.fileno()).st_size, str(path))
        return np.asarray(np.load(path, mmap_mode=None if empty else "r"))


def read_npz(path: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    with _reading(path, ".npz"), zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        if not members:
            raise NetcError(f"{path} holds no arrays")
        need_memory(sum(member.file_size for member in members), f"the arrays of {path}")
        arrays = {}
        for member in members:
            name = member.filename.removesuffix(".npy")
            with archive.open(member) as file:
                _check_header(file, member.file_size, f"`{name}` in {path}")
                file.seek(0)
                arrays[name] = npy.read_array(file)
        return arrays


def write_npz(path: str | os.PathLike[str], arrays: Mapping[str, np.ndarray]) -> None:
    """Atomic, and unlike `numpy.savez` it takes any name, such as `file`, and stamps no time."""
    need_disk(path, sum(array.nbytes for array in arrays.values()))
    with atomic(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as file:
                npy.write_array(file, array, allow_pickle=False)


def _check_header(file: IO[bytes], size: int, what: str) -> int:
    """Gives the bytes of data, once it is known that the file holds them."""
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise NetcError(
            f"{what} holds pickled Python objects, which could run code when opened",
            "save plain arrays of numbers; pad sequences of different lengths",
        )
    promised, held = math.prod(shape) * dtype.itemsize, size - file.tell()
    if promised > held:
        raise NetcError(f"{what} is cut short: its header promises {promised:,} bytes, and it has {held:,}")
    return promised


@contextmanager
def _reading(path: str | os.PathLike[str], kind: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise NetcError(f"cannot read {path}: {(error.strerror or 'it is damaged').lower()}") from error
    except (
        *(ValueError, TypeError, OverflowError, SyntaxError, TokenError),  # from a header
        *(zipfile.BadZipFile, zlib.error, EOFError, RuntimeError),  # from an archive
    ) as error:
        raise NetcError(f"{path} is cut short, damaged or not an {kind} file") from error
