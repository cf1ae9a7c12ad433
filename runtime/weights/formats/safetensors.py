"""Safetensors files, read and written one tensor at a time.

The library checks a file. It would keep all that it reads mapped, and wants all that it writes in memory at
once, either of which doubles the peak memory of a large net; so the numbers go straight to and from NumPy.
"""

import json
import math
import os
from collections.abc import Mapping

import numpy as np

from netc.runtime.backend.resources import need_disk
from netc.runtime.weights.formats.base import FLOAT_TYPES, Checkpoint, Entry, damaged, read_values
from netc.spec.support.errors import NetcError
from netc.spec.support.files import atomic
from netc.spec.support.open_file import OpenFile

_WRITTEN = "F32"


class WeightFile(Checkpoint):
    """An open safetensors file."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        from safetensors import SafetensorError, safe_open

        self._file = OpenFile(path)
        start = self._file.read_bytes(0, 9)
        try:
            with safe_open(path, "numpy"):
                pass
        except SafetensorError as error:
            if start[8:] == b"{":
                raise damaged(path) from error
            raise NetcError(f"{path} is {'not a safetensors file' if start else 'empty'}") from error
        length = int.from_bytes(start[:8], "little")
        header = json.loads(self._file.read_bytes(8, length))
        self.metadata = header.pop("__metadata__", None) or {}
        stored = {name: Entry(item["dtype"], tuple(item["shape"])) for name, item in header.items()}
        self.entries = with_ties(stored, self.metadata)
        self._offsets = {name: 8 + length + item["data_offsets"][0] for name, item in header.items()}

    def read_part(self, name: str, start: int, stop: int) -> np.ndarray:
        entry = self.entries[name]
        return read_values(self._file, self._offsets[entry.tied_to or name], entry.dtype, start, stop)


def with_ties(stored: Mapping[str, Entry], metadata: Mapping[str, str]) -> dict[str, Entry]:
    """Adds the names of tied weights, which `safetensors.torch.save_model` lists in the metadata."""
    ties = {name: first for name, first in metadata.items() if first in stored and name not in stored}
    return {**stored, **{name: stored[first]._replace(tied_to=first) for name, first in ties.items()}}


def write_weight_file(
    path: str | os.PathLike[str],
    shapes: Mapping[str, tuple[int, ...]],
    arrays: Mapping[str, np.ndarray],
    metadata: Mapping[str, str],
) -> None:
    """Writes float32 tensors. The same arguments give the same bytes."""
    dtype = FLOAT_TYPES[_WRITTEN]
    header: dict[str, object] = {"__metadata__": dict(metadata)}
    end = 0
    for name, shape in shapes.items():
        start, end = end, end + dtype.itemsize * math.prod(shape)
        header[name] = {"dtype": _WRITTEN, "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    need_disk(path, end + len(text))
    with atomic(path, durable=True) as partial, partial.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for name in shapes:
            file.write(np.ascontiguousarray(arrays[name], dtype).data)
