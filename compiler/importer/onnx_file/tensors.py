"""The tensors that an ONNX file stores, in itself or in data files beside it."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from netc.compiler.importer.onnx_file.wire import Malformed, Message
from netc.spec.support.errors import NetcError
from netc.spec.support.open_file import OpenFile

# ONNX's numbers for the element types that NumPy has.
_NUMBERS = {1: "f4", 2: "u1", 3: "i1", 4: "u2", 5: "i2", 6: "i4", 7: "i8", 9: "?", 10: "f2", 11: "f8"}
DTYPES = {number: np.dtype(name) for number, name in (_NUMBERS | {12: "u4", 13: "u8"}).items()}
_BFLOAT16 = 16
# The fields of a TensorProto.
_DIMS, _TYPE, _NAME, _RAW, _EXTERNAL, _LOCATION = 1, 2, 8, 9, 13, 14
_FLOATS = {"float32": 4, "float64": 10}
_INTEGERS = {"int64": 7, "uint32": 11, "uint64": 11}
_NARROW_INTEGERS = 5


class Storage:
    """A model file, and the data files that it names."""

    def __init__(self, path: Path) -> None:
        self.model = OpenFile(path)
        self._others: dict[Path, OpenFile] = {}

    def beside(self, location: str) -> OpenFile:
        model = Path(self.model.path)
        # In Hugging Face's cache, a model and its data are both links into one other folder.
        folders = {Path(os.path.realpath(model.parent)), Path(os.path.realpath(model)).parent}
        if not location.isprintable():
            raise Malformed("the name of a data file is garbled")
        path = Path(os.path.realpath(model.parent / location))
        if os.path.isabs(location) or not any(path.is_relative_to(folder) for folder in folders):
            raise NetcError(f"{model} names a data file outside its folder: {location[:200]!r}")
        if not os.path.isfile(path):
            raise NetcError(
                f"{model} keeps its weights in {location[:200]!r}, which is missing",
                "keep the data file beside the model, under the name that it was written with",
            )
        if path not in self._others:
            self._others[path] = OpenFile(path)
        return self._others[path]


@dataclass(frozen=True, eq=False)
class StoredTensor:
    name: str
    shape: tuple[int, ...]
    # bfloat16 is read as float32, of which it is the upper half.
    dtype: np.dtype
    bfloat16: bool
    # Its flattened values, or the file and the offset where they lie.
    data: np.ndarray | tuple[OpenFile, int]

    @staticmethod
    def of(array: np.ndarray) -> StoredTensor:
        return StoredTensor("", array.shape, array.dtype, False, array.ravel())

    def read(self) -> np.ndarray:
        return self.read_part(0, math.prod(self.shape)).reshape(self.shape)

    def read_part(self, start: int, stop: int) -> np.ndarray:
        """These values of the flattened tensor."""
        if isinstance(self.data, np.ndarray):
            values = self.data[start:stop].copy()
        else:
            file, offset = self.data
            stored = _stored_type(self.dtype, self.bfloat16)
            values = np.empty(stop - start, stored)
            file.read_into(offset + start * stored.itemsize, values.view(np.uint8).data)
        if self.bfloat16:
            return (values.astype(np.uint32) << 16).view(np.float32)
        return values.astype(self.dtype, copy=False)


def _stored_type(dtype: np.dtype, bfloat16: bool) -> np.dtype:
    return np.dtype("<u2") if bfloat16 else np.dtype("u1") if dtype.kind == "b" else dtype.newbyteorder("<")


def read_tensor(message: Message, storage: Storage) -> StoredTensor:
    name, shape, kind = message.text(_NAME), tuple(message.integers(_DIMS).tolist()), message.integer(_TYPE)
    bfloat16 = kind == _BFLOAT16
    if kind not in DTYPES and not bfloat16:
        raise NetcError(
            f"{storage.model.path} holds {name[:200]!r} in a type that netc lacks (ONNX's type {kind})"
        )
    if len(shape) > 32 or min(shape, default=0) < 0 or math.prod(filter(None, shape)) >= 2**56:
        raise Malformed(f"the tensor {name[:200]!r} has an impossible shape")
    dtype = DTYPES[1 if bfloat16 else kind]
    stored = _stored_type(dtype, bfloat16)
    wanted = math.prod(shape) * stored.itemsize
    number = _RAW if _RAW in message or bfloat16 else _FLOATS.get(dtype.name, _RAW)
    data: np.ndarray | tuple[OpenFile, int]
    if message.integer(_LOCATION):
        place = message.pairs(_EXTERNAL)
        file, offset = storage.beside(place.get("location", "")), place.get("offset", "0")
        if not (offset.isdecimal() and len(offset) < 20) or int(offset) + wanted > file.size:
            raise NetcError(f"{file.path} is cut short, or is not the data file of {storage.model.path}")
        data, found = (file, int(offset)), wanted
    elif len(spans := message.spans(number)) == 1:
        data, found = (storage.model, spans[0].start), spans[0].stop - spans[0].start
    else:
        if spans:
            raw = message.bytes(number)
            data = np.frombuffer(raw, stored, len(raw) // stored.itemsize)
        elif dtype == np.float16:
            data = message.integers(_NARROW_INTEGERS).astype(np.uint16).view(np.float16)
        else:
            data = message.integers(_INTEGERS.get(dtype.name, _NARROW_INTEGERS)).astype(stored)
        found = data.nbytes
    if found != wanted:
        raise Malformed(f"the tensor {name[:200]!r} has {found:,} bytes, and its shape needs {wanted:,}")
    return StoredTensor(name, shape, dtype, bfloat16, data)
