"""What a session is specialised on: some of a net's symbolic sizes, and whether a batch has outliers."""

from collections.abc import Mapping

import numpy as np

from netc.compiler.pipeline import blocked_sizes, convolved_inputs
from netc.runtime.backend.outliers import has_outliers
from netc.spec.ir import dims
from netc.spec.ir.net import CheckedNet

# Each specialisation costs a compilation, and memory for its activations.
_MOST = 6

# Symbolic sizes with their values.
Fixed = tuple[tuple[str, int], ...]


class Specialiser:
    def __init__(self, net: CheckedNet) -> None:
        self._net = net
        self._places = {
            found[0]: (name, axis, found[1])
            for name, value in reversed((net.inputs | net.targets).items())
            for axis, size in enumerate(value.shape)
            if (found := dims.multiple_of_symbol(size))
        }
        # Padded sequences have another length in nearly every batch.
        padded = any(limit.role == "length" or limit.ignore is not None for limit in net.ranges)
        self._images = {
            name for name in blocked_sizes(net) if (net.inputs | net.targets)[self._places[name][0]].rank == 4
        }
        self.varying = padded and bool({*net.symbols} - self._images - {net.batch})
        self._convolved = convolved_inputs(net.inputs, [*net.outputs.values(), *filter(None, [net.loss])])
        self._checked: set[Fixed] = set()
        self._chosen: set[Fixed] = set()

    def sizes(self, arrays: Mapping[str, np.ndarray]) -> dict[str, int]:
        """The value of each symbolic size that these arrays reveal."""
        places = self._places.items()
        return {
            size: arrays[name].shape[axis] // factor
            for size, (name, axis, factor) in places
            if name in arrays
        }

    def has_outliers(self, arrays: Mapping[str, np.ndarray]) -> bool:
        """Whether an input that reaches a convolution has them."""
        return any(has_outliers(arrays[name]) for name in self._convolved)

    def wanted(self, sizes: Mapping[str, int]) -> Fixed:
        """The sizes worth specialising on, the batch aside. Raises SpecError if the net does not fit."""
        key = tuple(item for item in sizes.items() if item[0] != self._net.batch)
        if key not in self._checked:
            self._net.require_sizes(dict(key))
            self._checked.add(key)
        return tuple(item for item in key if not self.varying or item[0] in self._images)

    def fixed(self, sizes: Mapping[str, int]) -> Fixed:
        """The same for the first few that are asked for, and no sizes for the others."""
        chosen = self.wanted(sizes)
        if len(self._chosen) < _MOST:
            self._chosen.add(chosen)
        return chosen if chosen in self._chosen else ()
