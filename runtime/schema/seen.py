"""Which examples of a data set a model was trained on, so that evaluation can leave them out.

The record holds no example and no file name. Arrays are recognised as a whole, by a hash of some of their
rows, and a bit for each row tells whether it was trained on. Photos come and go one by one, so each has a
key: a hash of its file's name and bytes.
"""

from __future__ import annotations

import base64
import binascii
import zlib
from dataclasses import dataclass

import numpy as np

from netc.spec.support.errors import NetcError

_KEY = np.dtype("<u8")


@dataclass(frozen=True)
class Seen:
    # The rows of the arrays, or the number of photos.
    count: int
    # The arrays' hash; empty for photos.
    digest: str
    # The rows' bits or the photos' keys, deflated and in base64.
    packed: str

    def __post_init__(self) -> None:
        if not (isinstance(self.count, int) and 0 < self.count < 2**48 and isinstance(self.packed, str)):
            raise ValueError("not a record of examples")

    @staticmethod
    def of_rows(trained: np.ndarray, digest: str) -> Seen:
        return Seen(len(trained), digest, _packed(np.packbits(trained)))

    @staticmethod
    def of_keys(keys: np.ndarray) -> Seen:
        return Seen(len(keys), "", _packed(np.sort(keys).astype(_KEY)))

    def rows(self) -> np.ndarray:
        """Whether each row was trained on."""
        return np.unpackbits(self._unpacked(-(-self.count // 8)), count=self.count).astype(bool)

    def keys(self) -> np.ndarray:
        return self._unpacked(self.count * _KEY.itemsize).view(_KEY)

    def _unpacked(self, size: int) -> np.ndarray:
        try:
            data = zlib.decompressobj().decompress(base64.b64decode(self.packed), max(1, size))
        except (zlib.error, binascii.Error, ValueError):
            data = b""
        if len(data) != size:
            raise NetcError("the model's record of its training examples is damaged")
        return np.frombuffer(data, np.uint8)


def _packed(array: np.ndarray) -> str:
    return base64.b64encode(zlib.compress(array.tobytes())).decode()
