"""The interface of a checkpoint's reader, and what the readers share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from netc.spec.support.errors import NetcError
from netc.spec.support.open_file import OpenFile

# The types that a weight can be read from. NumPy has no bfloat16, which is the upper half of a float32.
FLOAT_TYPES: dict[str, np.dtype] = {
    "F16": np.dtype("<f2"),
    "BF16": np.dtype("<u2"),
    "F32": np.dtype("<f4"),
    "F64": np.dtype("<f8"),
}
# The names of safetensors, by those of NumPy and PyTorch.
TYPE_NAMES = {
    "bfloat16": "BF16",
    "bool": "BOOL",
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
}


class Entry(NamedTuple):
    """What a header says of one tensor. `dtype` is spelled as in safetensors."""

    dtype: str
    shape: tuple[int, ...]
    # For the second name of a tied weight: its first name.
    tied_to: str | None = None


class Checkpoint(ABC):
    """Named tensors, each read when it is asked for."""

    entries: Mapping[str, Entry]
    metadata: Mapping[str, str] = MappingProxyType({})

    @abstractmethod
    def read_part(self, name: str, start: int, stop: int) -> np.ndarray:
        """These values of a flattened tensor of one of the FLOAT_TYPES, as a new float32 array."""

    def read(self, name: str) -> np.ndarray:
        shape = self.entries[name].shape
        return self.read_part(name, 0, math.prod(shape)).reshape(shape)


def read_values(file: OpenFile, offset: int, dtype: str, start: int, stop: int) -> np.ndarray:
    """These values of the array of one of the FLOAT_TYPES that begins at byte `offset`, as float32."""
    stored = np.empty(stop - start, FLOAT_TYPES[dtype])
    file.read_into(offset + start * stored.itemsize, stored.view(np.uint8).data)
    if dtype == "BF16":
        wide = stored.astype(np.uint32)
        wide <<= 16
        return wide.view(np.float32)
    return stored.astype(np.float32, copy=False)


def damaged(path: object) -> NetcError:
    return NetcError(f"{path} is cut short or damaged", "copy or download it again")
