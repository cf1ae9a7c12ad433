"""Many tensors in one flat array, so that one operator can update them all."""

import math
from collections.abc import Mapping

import numpy as np

# Each tensor starts on a cache line.
LINE = 16


def aligned_zeros(size: int) -> np.ndarray:
    memory = np.zeros(size + LINE, np.float32)
    start = -memory.ctypes.data // 4 % LINE
    return memory[start : start + size]


class FlatLayout:
    """Where each tensor lies. One that has an entry in `orders` is stored with its axes in that order."""

    def __init__(
        self, shapes: Mapping[str, tuple[int, ...]], orders: Mapping[str, tuple[int, ...]] | None = None
    ) -> None:
        self._shapes = shapes
        self._orders = orders or {}
        self.offsets: dict[str, int] = {}
        self.size = 0
        for name, shape in shapes.items():
            self.offsets[name] = self.size
            self.size += -(-math.prod(shape) // LINE) * LINE

    def __contains__(self, name: str) -> bool:
        return name in self._shapes

    def _view(self, flat: np.ndarray, name: str) -> np.ndarray:
        """The tensor's memory, seen in its documented layout."""
        shape = self._shapes[name]
        order = self._orders.get(name, range(len(shape)))
        stored = flat[self.offsets[name] :][: math.prod(shape)].reshape([shape[axis] for axis in order])
        return stored.transpose(np.argsort(order)) if shape else stored

    def pack(self, arrays: Mapping[str, np.ndarray], size: int | None = None) -> np.ndarray:
        flat = aligned_zeros(size or max(self.size, LINE))
        for name in self._shapes:
            self._view(flat, name)[...] = arrays[name]
        return flat

    def unpack(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        return {name: self._view(flat, name).copy() for name in self._shapes}
