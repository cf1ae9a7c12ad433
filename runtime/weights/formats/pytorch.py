"""The files of `torch.save`, read without PyTorch.

Both of its formats hold a pickle that describes the tensors, and the bytes of each storage.

    since 1.6   a zip archive with NAME/data.pkl, and NAME/data/KEY for each storage, none compressed
    before      five pickles (a magic number, a version, the machine, the tensors, the storages' keys),
                then for each key a count of 8 bytes and the storage
"""

import io
import math
import mmap
import os
import struct
import zipfile
from typing import Any, BinaryIO, cast

import numpy as np

from netc.runtime.weights.formats.base import Checkpoint, Entry, damaged, read_values
from netc.runtime.weights.formats.pickles import Placeholder, TooLarge, read_pickle
from netc.runtime.weights.formats.torch_tensors import BUILDERS, Storage, Tensor, state_dict, storage_of
from netc.spec.support.errors import NetcError
from netc.spec.support.open_file import OpenFile

_MAGIC = 0x1950A86A20F9469CFC6C
# The header before each member of a zip archive: a signature, and at its end the lengths of what follows it.
_ZIP_HEADER = struct.Struct("<4s22xHH")
_DAMAGE = (
    ValueError,
    TypeError,
    LookupError,
    OverflowError,
    NotImplementedError,
    struct.error,
    zipfile.BadZipFile,
)
_RESAVE = "save the weights alone: torch.save(model.state_dict(), PATH)"


class TorchFile(Checkpoint):
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._file = OpenFile(path)
        self._storages: dict[str, Storage] = {}
        # Where each storage begins in the file, by its key.
        self._offsets: dict[str, int] = {}
        try:
            saved = self._read_archive() if self._file.read_bytes(0, 2) == b"PK" else self._read_legacy()
            if self._storages.keys() - self._offsets.keys():
                raise damaged(path)
            found = state_dict(saved)
        except TooLarge as error:
            raise NetcError(f"{path} holds {error}, which is past the limit", _RESAVE) from error
        except _DAMAGE as error:
            raise damaged(path) from error
        if not found:
            raise NetcError(f"{path} holds no named tensors", _RESAVE)
        self._tensors = {name: tensor for name, tensor in found.items() if isinstance(tensor, Tensor)}
        self.entries = _entries(found)

    def read_part(self, name: str, start: int, stop: int) -> np.ndarray:
        tensor = self._tensors[name]
        place, first = self._offsets[tensor.storage.key], tensor.offset
        if _is_contiguous(tensor):
            return read_values(self._file, place, tensor.dtype, first + start, first + stop)
        stored = read_values(self._file, place, tensor.dtype, first, first + tensor.span)
        # An axis of size 1 may have any stride.
        strides = [
            stride * stored.itemsize if size > 1 else 0
            for size, stride in zip(tensor.shape, tensor.strides, strict=True)
        ]
        view = np.ndarray(tensor.shape, stored.dtype, stored.data, strides=strides)
        # Only the rows that hold the part are copied.
        row = math.prod(tensor.shape[1:])
        rows = view[start // row : -(-stop // row)].flatten()
        return rows[start % row :][: stop - start]

    def _storage(self, reference: Any) -> Storage | Placeholder:
        storage = storage_of(reference)
        if (
            isinstance(storage, Storage)
            and self._storages.setdefault(storage.key, storage).size != storage.size
        ):
            raise ValueError("one storage has two sizes")
        return storage

    def _read_archive(self) -> Any:
        path = self._file.path
        with zipfile.ZipFile(self._file.stream) as archive:
            members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
        if "data.pkl" not in members:
            raise NetcError(f"{path} is a zip archive, but not one that torch.save wrote")
        if "byteorder" in members and self._member_bytes(members["byteorder"]) == b"big":
            raise NetcError(f"{path} was written on a big-endian machine", "save it as safetensors there")
        saved = read_pickle(io.BytesIO(self._member_bytes(members["data.pkl"])), BUILDERS, self._storage)
        for key, storage in self._storages.items():
            member = members[f"data/{key}"]
            self._offsets[key] = self._member_offset(member)
            if member.file_size != storage.size:
                raise damaged(path)
        return saved

    def _member_bytes(self, member: zipfile.ZipInfo) -> bytes:
        return self._file.read_bytes(self._member_offset(member), member.file_size)

    def _member_offset(self, member: zipfile.ZipInfo) -> int:
        path = self._file.path
        if member.compress_type != zipfile.ZIP_STORED:
            raise NetcError(
                f"{path} is compressed, which torch.save never does", "use the file as it was saved"
            )
        if not 0 <= member.header_offset < self._file.size:
            raise damaged(path)
        signature, *lengths = _ZIP_HEADER.unpack(
            self._file.read_bytes(member.header_offset, _ZIP_HEADER.size)
        )
        offset: int = member.header_offset + _ZIP_HEADER.size + sum(lengths)
        if signature != b"PK\3\4" or offset + member.file_size > self._file.size:
            raise damaged(path)
        return offset

    def _read_legacy(self) -> Any:
        # A map, unlike a file, allocates nothing for a read past its end.
        with mmap.mmap(self._file.stream.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
            stream = cast(BinaryIO, mapped)
            if read_pickle(stream, {}) != _MAGIC:
                raise NetcError(f"{self._file.path} is a pickle, but not one that torch.save wrote", _RESAVE)
            _version, _machine = read_pickle(stream, {}), read_pickle(stream, {})
            saved = read_pickle(stream, BUILDERS, self._storage)
            for key in read_pickle(stream, {}):
                if (
                    not isinstance(key, str)
                    or struct.unpack("<q", mapped.read(8))[0] != self._storages[key].count
                ):
                    raise damaged(self._file.path)
                self._offsets[key] = mapped.tell()
                mapped.seek(self._storages[key].size, os.SEEK_CUR)
        return saved


def _entries(found: dict[str, Tensor | Placeholder]) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    first_names: dict[Tensor, str] = {}
    for name, tensor in found.items():
        if isinstance(tensor, Placeholder):
            # Such as "sparse_tensor" or "qtensor".
            entries[name] = Entry(tensor.name.partition("_rebuild_")[2], ())
        else:
            first = first_names.setdefault(tensor, name)
            entries[name] = Entry(tensor.dtype, tensor.shape, None if first == name else first)
    return entries


def _is_contiguous(tensor: Tensor) -> bool:
    expected = 1
    for size, stride in zip(reversed(tensor.shape), reversed(tensor.strides), strict=True):
        if size > 1 and stride != expected:
            return 0 in tensor.shape
        expected *= size
    return True
