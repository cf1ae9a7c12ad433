"""IDX files, the format of MNIST: a type code, the sizes, and then big-endian values."""

from __future__ import annotations

import gzip
import math
import re
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netc.runtime.backend.resources import need_memory
from netc.runtime.data.dataset import Dataset
from netc.runtime.data.forms.arrays import Arrays
from netc.runtime.data.forms.base import Source, entries_of
from netc.runtime.data.needs import Needs
from netc.spec.support.errors import NetcError

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
# train-images-idx3-ubyte.gz, t10k-labels.idx1-ubyte, emnist-digits-test-images-idx3-ubyte
_NAME = re.compile(r"(?!\.)(?:(.*)[-_.])?(images|labels)[-_.]idx\d+[-_.]\w+(?:\.gz)?", re.IGNORECASE)
# Deflate cannot pack more bytes than this into one.
_BEST_COMPRESSION = 1032


@dataclass
class Idx(Source):
    description = "a folder of IDX files"

    origin: str
    # Both by role: "images" and "labels", whatever the net calls its input and its target.
    files: dict[str, Path]
    arrays: dict[str, NDArray[Any]]

    @classmethod
    def read(cls, path: Path) -> Idx | None:
        sets = find_idx(path)
        return cls.of_files(*sets.values()) if len(sets) == 1 else None

    @staticmethod
    def of_files(files: dict[str, Path]) -> Idx:
        folder = next(iter(files.values())).parent
        return Idx(str(folder), files, {role: read_idx(file) for role, file in files.items()})

    def dataset(self, needs: Needs, training: bool = False) -> Dataset:
        image, target = needs.image_and_target(self.origin)
        names = {"images": image} | ({"labels": target} if target else {})
        if missing := names.keys() - self.arrays.keys():
            raise NetcError(f"{next(iter(self.files.values()))} has no file of {min(missing)} beside it")
        arrays = {name: self.arrays[role] for role, name in names.items()}
        # EMNIST stores each image column by column.
        if self.files["images"].name.lower().startswith("emnist") and arrays[image].ndim == 3:
            arrays[image] = arrays[image] if needs.format1 else arrays[image].swapaxes(1, 2)
        # The format fixes the images' shape, so a net of dense layers gets them flat.
        if len(needs.signature.types[image][1]) == 2:
            arrays[image] = arrays[image].reshape(len(arrays[image]), -1)
        return Arrays(self.origin, arrays, (image,)).dataset(needs, training)


def find_idx(folder: Path) -> dict[str, dict[str, Path]]:
    """The IDX files by prefix and role: `{"train": {"images": ..., "labels": ...}}`."""
    found: dict[str, dict[str, Path]] = {}
    # Sorting puts an unpacked file before its archive, and it is the quicker one to read.
    for path in entries_of(folder):
        if (match := _NAME.fullmatch(path.name)) and path.is_file():
            found.setdefault((match[1] or "").lower(), {}).setdefault(match[2].lower(), path)
    return found


def read_idx(path: Path) -> NDArray[Any]:
    """The file's array; memory-mapped unless the file is gzipped."""
    size = path.stat().st_size
    with open(path, "rb") as file:
        # Browsers unpack a download and keep its name, so the name says nothing.
        packed = file.read(2) == b"\x1f\x8b"
    try:
        with gzip.open(path) if packed else open(path, "rb") as stream:
            head = stream.read(4)
            if len(head) < 4 or head[:2] != b"\0\0" or head[2] not in _TYPES or not 0 < head[3] <= 8:
                raise NetcError(f"{path} is not an IDX file")
            sizes = stream.read(4 * head[3])
            if len(sizes) < 4 * head[3]:
                raise EOFError
            shape, dtype = tuple(np.frombuffer(sizes, ">u4").tolist()), np.dtype(_TYPES[head[2]])
            promised, start = math.prod(shape) * dtype.itemsize, 4 + len(sizes)
            if not promised:
                raise NetcError(f"{path} holds no examples")
            if not packed and promised == size - start:
                return np.memmap(path, dtype, "r", start, shape)
        if packed and promised <= size * _BEST_COMPRESSION:
            need_memory(2 * promised, f"unpacking {path}")
            data = _unpack(path.read_bytes(), start + promised + 1)
            if len(data) == start + promised:
                return np.frombuffer(data, dtype, offset=start).reshape(shape)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise NetcError(f"{path} is cut short or damaged", "download or copy it again") from None
    raise NetcError(
        f"{path} does not hold the {' x '.join(map(str, shape))} values that its header promises",
        "download or copy it again",
    )


def _unpack(packed: bytes, most: int) -> bytes:
    """At most so many bytes. Unlike the gzip module's small reads, one call lets other threads run."""
    parts = []
    while packed and most:
        member = zlib.decompressobj(wbits=31)
        parts.append(member.decompress(packed, most))
        most -= len(parts[-1])
        if most and not member.eof:
            raise EOFError
        packed = member.unused_data.lstrip(b"\0")
    return b"".join(parts)
