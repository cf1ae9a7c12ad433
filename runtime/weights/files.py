"""Safetensors files, read and written one tensor at a time.

The library checks a file. It would keep all that it reads mapped, and wants all that it writes in memory at
once, either of which doubles the peak memory of a large net; so the numbers go straight to and from NumPy.
"""

import json
import math
import os
import threading
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from netc.runtime.backend.resources import need_disk
from netc.spec.support.errors import NetcError
from netc.spec.support.files import atomic

# NumPy has no bfloat16, which is the upper half of a float32.
FLOAT_TYPES = {"F32": "<f4", "F16": "<f2", "F64": "<f8", "BF16": "<u2"}
PICKLE_HELP = (
    "if you trust the file, convert it with PyTorch:\n"
    '  python -c "import sys, torch, safetensors.torch as st; '
    "w = torch.load(sys.argv[1], map_location='cpu', weights_only=True); "
    "st.save_file({k: v.contiguous().clone() for k, v in w.get('state_dict', w).items()}, sys.argv[2])\" "
    "CHECKPOINT weights.safetensors"
)


class Entry(NamedTuple):
    """What a header says of one tensor. `dtype` is spelled as in safetensors."""

    dtype: str
    shape: tuple[int, ...]


class WeightFile:
    """An open safetensors file. It stays readable if another file takes its place."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        from safetensors import SafetensorError, safe_open

        self.path = path
        try:
            self._file = Path(path).open("rb")  # noqa: SIM115 (closed with this object)
        except OSError as error:
            raise NetcError(f"cannot read {path}: {str(error.strerror).lower()}") from error
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._stamp = self._current_stamp()
        start = self._file.read(9)
        try:
            with safe_open(path, "numpy"):
                pass
        except SafetensorError as error:
            raise _refusal(path, start) from error
        length = int.from_bytes(start[:8], "little")
        header = json.loads(start[8:] + self._file.read(length - 1))
        self.metadata: dict[str, str] = header.pop("__metadata__", None) or {}
        self.entries = {name: Entry(item["dtype"], tuple(item["shape"])) for name, item in header.items()}
        self._offsets = {name: 8 + length + item["data_offsets"][0] for name, item in header.items()}

    def read(self, name: str) -> np.ndarray:
        """A tensor of one of the FLOAT_TYPES, as float32."""
        shape = self.entries[name].shape
        return self.read_part(name, 0, math.prod(shape)).reshape(shape)

    def read_part(self, name: str, start: int, stop: int) -> np.ndarray:
        """These values of the flattened tensor."""
        dtype = self.entries[name].dtype
        stored = np.empty(stop - start, FLOAT_TYPES[dtype])
        with self._lock:
            self._file.seek(self._offsets[name] + start * stored.itemsize)
            self._file.readinto(stored.view(np.uint8).data)
        if self._current_stamp() != self._stamp:
            raise NetcError(f"{self.path} was changed while it was in use", "load it again")
        if dtype == "BF16":
            wide = stored.astype(np.uint32)
            wide <<= 16
            return wide.view(np.float32)
        return stored.astype(np.float32, copy=False)

    def _current_stamp(self) -> tuple[int, int]:
        status = os.fstat(self._file.fileno())
        return status.st_size, status.st_mtime_ns


def write_weight_file(
    path: str | os.PathLike[str],
    shapes: Mapping[str, tuple[int, ...]],
    arrays: Mapping[str, np.ndarray],
    metadata: Mapping[str, str],
) -> None:
    """Writes float32 tensors. The same arguments give the same bytes."""
    header: dict[str, object] = {"__metadata__": dict(metadata)}
    end = 0
    for name, shape in shapes.items():
        start, end = end, end + 4 * math.prod(shape)
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    need_disk(path, end + len(text))
    with atomic(path, durable=True) as partial, partial.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for name in shapes:
            file.write(np.ascontiguousarray(arrays[name], "<f4").data)


def _refusal(path: str | os.PathLike[str], start: bytes) -> NetcError:
    if start[8:] == b"{":
        return NetcError(f"{path} is cut short or damaged", "copy or download it again")
    # torch.save writes a zip archive of pickles, and before 1.6 a bare pickle.
    if start.startswith((b"PK", b"\x80")) and not str(path).lower().endswith((".npz", ".keras")):
        return NetcError(f"{path} is a pickled checkpoint, which could run code when opened", PICKLE_HELP)
    if start.startswith(b"version h"):
        return NetcError(f"{path} is a Git LFS pointer, not the weights", "fetch them with `git lfs pull`")
    return NetcError(f"{path} is {'not a safetensors file' if start else 'empty'}")
