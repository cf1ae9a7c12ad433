"""A checkpoint that a Python caller holds in memory."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from netc.runtime.weights.formats.base import Checkpoint, Entry
from netc.spec.support.errors import NetcError


class Arrays(Checkpoint):
    def __init__(self, source: Mapping[str, Any]) -> None:
        # Copied now, so that a model does not change when the caller's arrays do.
        self._arrays: dict[str, np.ndarray] = {}
        for name, value in source.items():
            try:
                self._arrays[name] = np.asarray(value).astype(np.float32, order="C", casting="same_kind")
            except (TypeError, ValueError, RuntimeError) as error:
                raise NetcError(
                    f"the weight {name} is not an array of numbers",
                    "from PyTorch, use .detach().float().cpu()",
                ) from error
        self.entries = {name: Entry("F32", array.shape) for name, array in self._arrays.items()}

    def read_part(self, name: str, start: int, stop: int) -> np.ndarray:
        return self._arrays[name].ravel()[start:stop].copy()
