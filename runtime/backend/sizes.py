"""What a session is specialised on: some of a net's symbolic sizes, and whether a batch has outliers."""

from collections.abc import Mapping

import numpy as np

from netc.compiler.pipeline import blocked_sizes
from netc.compiler.pipeline import nearby as nearby
from netc.runtime.backend.outliers import has_outliers
from netc.spec.ir import dims
from netc.spec.ir.graph import trace
from netc.spec.ir.net import CheckedNet
from netc.spec.ir.primitives.convolution import Conv, ConvTranspose

# Each specialisation costs a compilation and a copy of the weights.
_MOST = 6

Sizes = tuple[tuple[str, int], ...]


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
        nodes = trace([*net.outputs.values(), *([net.loss] if net.loss else [])])
        sources = set(trace(node.inputs[0] for node in nodes if isinstance(node.op, Conv | ConvTranspose)))
        self._convolved = [
            name for name, x in net.inputs.items() if x.node in sources and x.dtype == "float32"
        ]
        self._checked: set[Sizes] = set()
        self._chosen: set[Sizes] = set()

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

    def fixed(self, sizes: Mapping[str, int]) -> Sizes:
        """The sizes to specialise on, the batch aside. Raises SpecError where the net does not fit them."""
        key = tuple(item for item in sizes.items() if item[0] != self._net.batch)
        if key not in self._checked:
            self._net.with_sizes(dict(key))
            self._checked.add(key)
        chosen = tuple(item for item in key if not self.varying or item[0] in self._images)
        if len(self._chosen) < _MOST:
            self._chosen.add(chosen)
        return chosen if chosen in self._chosen else ()
