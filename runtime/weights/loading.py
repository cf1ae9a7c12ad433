"""A net's weights, from a checkpoint or drawn from a seed."""

import math
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from netc.runtime.backend.resources import need_memory
from netc.runtime.schema.metadata import Metadata
from netc.runtime.weights.comparison import Comparison, compare
from netc.runtime.weights.formats.base import Entry
from netc.runtime.weights.formats.safetensors import write_weight_file
from netc.runtime.weights.initial import BLOCK, draw
from netc.runtime.weights.normalization import fit_normalization, takes_photos
from netc.runtime.weights.patterns import frozen_weights, matching
from netc.runtime.weights.renames import Renames
from netc.runtime.weights.sources import Header, Source, open_source, read_header
from netc.spec.ir.net import CheckedNet
from netc.spec.support.errors import NetcError
from netc.spec.support.options import option

__all__ = [
    "Renames",
    "Source",
    "Weights",
    "compare_header",
    "frozen_weights",
    "load_weights",
    "matching",
    "save_weights",
    "weight_bytes",
]

# Gives the values from a start to a stop of a flattened tensor.
_Reader: TypeAlias = Callable[[str, int, int], np.ndarray]


class Weights(Mapping[str, np.ndarray]):
    """Every weight and statistic of a net, as float32 in C order. Each lookup makes a new array."""

    def __init__(
        self,
        net: CheckedNet,
        seed: int,
        read: _Reader,
        loaded: Mapping[str, str],
        metadata: Metadata,
    ) -> None:
        self._net = net
        self._seed = seed
        self._read = read
        self._loaded = loaded
        # The class names and preprocessing that belong to these weights, fitted to the net.
        self.metadata = metadata.for_net(net)
        # The names that come from the seed and not from a checkpoint.
        self.drawn = [name for name in net.weights if name not in loaded]
        self.shapes = {name: net.weight(name).shape for name in net.weights}

    @property
    def untrained(self) -> bool:
        """Whether any weight that the outputs read is still as it was drawn."""
        return self.metadata.untrained

    def __getitem__(self, name: str) -> np.ndarray:
        return self._part(name, 0, math.prod(self.shapes[name])).reshape(self.shapes[name])

    def pieces(self, name: str) -> Iterator[np.ndarray]:
        """The flattened weight, a few megabytes at a time. The next piece is made while one is in use."""
        size = math.prod(self.shapes[name])
        piece = self._part(name, 0, min(size, BLOCK))
        with ThreadPoolExecutor(1) as ahead:
            for start in range(BLOCK, size, BLOCK):
                following = ahead.submit(self._part, name, start, min(size, start + BLOCK))
                yield piece
                piece = following.result()
        yield piece

    def _part(self, name: str, start: int, stop: int) -> np.ndarray:
        if name in self._loaded:
            return self._read(self._loaded[name], start, stop)
        return draw(self._net.weight(name), self._seed, start, stop)

    def __contains__(self, name: object) -> bool:
        return name in self.shapes

    def __iter__(self) -> Iterator[str]:
        return iter(self.shapes)

    def __len__(self) -> int:
        return len(self.shapes)


def load_weights(
    net: CheckedNet,
    source: Source | None,
    *,
    seed: int = 0,
    fresh: Iterable[str] = (),
    rename: Renames = (),
    drop: Iterable[str] = (),
    normalize: str | None = None,
    needed: Collection[str] | None = None,
) -> Weights:
    """The checkpoint must hold the `needed` weights (by default all); any other that it lacks is drawn.

    `normalize` says what is done to photos before the spec, in place of what the checkpoint says.
    """
    if names := list(net.weights if needed is None else needed):
        largest = max(names, key=lambda name: weight_bytes(net, [name]))
        need_memory(weight_bytes(net, [largest]), f"the weight {largest}")
    if source is None:
        for name, given in ("fresh", fresh), ("rename", rename), ("drop", drop):
            if given:
                raise NetcError(f"`{option(name)}` needs a checkpoint", f"add {option('weights')}")
    if isinstance(source, Weights):
        read: _Reader = source._part
        header = Header({name: Entry("F32", shape) for name, shape in source.shapes.items()}, source.metadata)
    else:
        checkpoint, header = open_source({} if source is None else source, takes_photos(net))
        read = checkpoint.read_part
    comparison = _compared(net, source, header, fresh, rename, drop, () if source is None else needed)
    if not comparison.fits:
        what = "the arrays do" if isinstance(source, Mapping) else f"{_named(source)} does"
        raise NetcError("\n  ".join([f"{what} not fit {net.name}", *comparison.lines()]), comparison.help)
    loaded = {name: header.entries[stored].tied_to or stored for name, stored in comparison.loaded.items()}
    metadata = header.metadata
    if not loaded.keys() >= set(net.inference_weights):
        # The checkpoint's class names say nothing about what a fresh weight computes.
        metadata = replace(metadata, labels=None, untrained=True)
    weights = Weights(net, seed, read, loaded, metadata)
    weights.metadata = fit_normalization(weights.metadata, net, loaded, _named(source), normalize)
    return weights


def compare_header(
    net: CheckedNet,
    source: Source,
    *,
    fresh: Iterable[str] = (),
    rename: Renames = (),
    drop: Iterable[str] = (),
    normalize: str | None = None,
    needed: Collection[str] | None = None,
) -> Comparison:
    """How a checkpoint fits, from its header alone. Another normalisation is refused, as in loading."""
    header = read_header(source, takes_photos(net))
    comparison = _compared(net, source, header, fresh, rename, drop, needed)
    if comparison.fits:
        fit_normalization(header.metadata.for_net(net), net, comparison.loaded, _named(source), normalize)
    return comparison


def _compared(
    net: CheckedNet,
    source: Source | None,
    header: Header,
    fresh: Iterable[str],
    rename: Renames,
    drop: Iterable[str],
    needed: Collection[str] | None,
) -> Comparison:
    comparison = compare(net, header.entries, fresh, rename, needed, drop)
    if comparison.missing and _named(source).endswith(".onnx"):
        # Drawing the missing weights anew would lose what was folded into the others.
        comparison.help = (
            "an exporter folds batch norms into kernels and rearranges other weights; to keep those, "
            f"give the file in place of the spec. Otherwise, {comparison.help}"
        )
    return comparison


def _named(source: Source | None) -> str:
    return str(source) if isinstance(source, str | os.PathLike) else "the checkpoint"


def save_weights(
    path: str | os.PathLike[str], weights: Mapping[str, np.ndarray], metadata: Metadata | None = None
) -> None:
    """Writes a safetensors file, atomically. Without `metadata`, loaded weights keep their own."""
    if isinstance(weights, Weights):
        shapes, metadata = weights.shapes, metadata or weights.metadata
    else:
        shapes = {name: array.shape for name, array in weights.items()}
    write_weight_file(path, shapes, weights, (metadata or Metadata()).of_weights().encode())


def weight_bytes(net: CheckedNet, names: Iterable[str]) -> int:
    return sum(
        np.dtype(net.weights[name].dtype).itemsize * math.prod(net.weight(name).shape) for name in names
    )
