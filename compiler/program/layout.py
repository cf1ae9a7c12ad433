"""Many tensors in one flat array, so that one operator can update them all."""

import math
from collections.abc import Mapping

import numpy as np

from netc.compiler.parallel.memory_planning import aligned
from netc.spec.ir import dims
from netc.spec.ir.graph import Value


class FlatLayout:
    """Where each tensor lies. One that has an entry in `orders` is stored with its axes in that order."""

    def __init__(self, tensors: Mapping[str, Value], orders: Mapping[str, tuple[int, ...]]) -> None:
        self._shapes = {name: [dims.fixed(n, "a weight") for n in x.shape] for name, x in tensors.items()}
        self._orders = orders
        self.offsets: dict[str, int] = {}
        self.size = 0
        for name, shape in self._shapes.items():
            self.offsets[name] = self.size
            self.size += aligned(math.prod(shape), tensors[name].dtype)

    def view(self, flat: np.ndarray, name: str) -> np.ndarray:
        """A tensor's memory, seen in its documented layout."""
        shape = self._shapes[name]
        order = self._orders.get(name, range(len(shape)))
        stored = flat[self.offsets[name] :][: math.prod(shape)].reshape([shape[axis] for axis in order])
        return stored.transpose(np.argsort(order)) if shape else stored
