"""A net's weights, from a checkpoint or drawn from a seed."""

import math
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from netc.runtime.backend.resources import need_memory
from netc.runtime.schema.metadata import Metadata
from netc.runtime.weights import hub
from netc.runtime.weights.files import Entry, WeightFile, write_weight_file
from netc.runtime.weights.initial import BLOCK, draw
from netc.runtime.weights.names import Comparison, Renames, compare, frozen_weights, matching
from netc.spec.ir.net import CheckedNet
from netc.spec.support.errors import NetcError
from netc.spec.support.options import option

__all__ = [
    "Source",
    "Weights",
    "compare_header",
    "frozen_weights",
    "load_weights",
    "matching",
    "save_weights",
    "weight_bytes",
]

# A file, a folder that holds one, "hf:OWNER/REPO", or arrays by name.
Source: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]
# Gives the values from a start to a stop of a flattened tensor.
_Reader: TypeAlias = Callable[[str, int, int], np.ndarray]


class _Checkpoint(NamedTuple):
    entries: Mapping[str, Entry]
    read: _Reader
    metadata: Metadata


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
    needed: Collection[str] | None = None,
) -> Weights:
    """The checkpoint must hold the `needed` weights (by default all); any other that it lacks is drawn."""
    if names := list(net.weights if needed is None else needed):
        largest = max(names, key=lambda name: weight_bytes(net, [name]))
        need_memory(weight_bytes(net, [largest]), f"the weight {largest}")
    if source is None:
        for name, given in ("fresh", fresh), ("rename", rename), ("drop", drop):
            if given:
                raise NetcError(f"`{option(name)}` needs a checkpoint", f"add {option('weights')}")
        checkpoint, loaded = _from_arrays({}), {}
    else:
        checkpoint = _open(source)
        comparison = compare(net, checkpoint.entries, fresh, rename, needed, drop)
        if not comparison.fits:
            what = "the arrays do" if isinstance(source, Mapping) else f"{source} does"
            raise NetcError("\n  ".join([f"{what} not fit {net.name}", *comparison.lines()]), comparison.help)
        loaded = comparison.loaded
    metadata = checkpoint.metadata
    if not loaded.keys() >= set(net.inference_weights):
        # The checkpoint's class names say nothing about what a fresh weight computes.
        metadata = replace(metadata, labels=None, untrained=True)
    return Weights(net, seed, checkpoint.read, loaded, metadata)


def compare_header(
    net: CheckedNet,
    source: Source,
    *,
    fresh: Iterable[str] = (),
    rename: Renames = (),
    drop: Iterable[str] = (),
    needed: Collection[str] | None = None,
) -> Comparison:
    """How a checkpoint fits, from its header alone: no tensor is read or downloaded."""
    found = hub.cached_or_header(source) if isinstance(source, str) and source.startswith("hf:") else None
    entries = found if isinstance(found, dict) else _open(found or source).entries
    return compare(net, entries, fresh, rename, needed, drop)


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
    return sum(4 * math.prod(net.weight(name).shape) for name in names)


def _open(source: Source) -> _Checkpoint:
    if isinstance(source, Weights):
        entries = {name: Entry("F32", shape) for name, shape in source.shapes.items()}
        return _Checkpoint(entries, source._part, source.metadata)
    if isinstance(source, Mapping):
        return _from_arrays(source)
    if not isinstance(source, str | os.PathLike):
        raise NetcError(f'weights are a path, "hf:OWNER/REPO" or a dict, not a {type(source).__name__}')
    on_hub = isinstance(source, str) and source.startswith("hf:")
    path = hub.download(str(source)) if on_hub else Path(source)
    if path.is_dir():
        files = [path / name for name in ("weights.safetensors", hub.WEIGHTS) if (path / name).exists()]
        if len(files) != 1:
            raise NetcError(f"{path} is a folder", "name the .safetensors file")
        path = files[0]
    elif (
        not path.exists() and isinstance(source, str) and source.count("/") == 1 and not path.parent.exists()
    ):
        raise NetcError(
            f"cannot read {path}: no such file", f"on the Hugging Face Hub it would be hf:{source}"
        )
    file = WeightFile(path)
    config = path.with_name(hub.CONFIG)
    # A config describes the `model.safetensors` beside it, and not every file that shares its folder.
    if "netc.format" not in file.metadata and (on_hub or path.name == hub.WEIGHTS) and config.is_file():
        return _Checkpoint(file.entries, file.read_part, hub.read_config(config))
    return _Checkpoint(file.entries, file.read_part, Metadata.decode(file.metadata, path))


def _from_arrays(source: Mapping[str, Any]) -> _Checkpoint:
    # Copied now, so that a model does not change when the caller's arrays do.
    arrays: dict[str, np.ndarray] = {}
    for name, value in source.items():
        try:
            arrays[name] = np.asarray(value).astype(np.float32, order="C", casting="same_kind")
        except (TypeError, ValueError, RuntimeError) as error:
            raise NetcError(
                f"the weight {name} is not an array of numbers", "from PyTorch, use .detach().float().cpu()"
            ) from error
    entries = {name: Entry("F32", array.shape) for name, array in arrays.items()}
    return _Checkpoint(entries, lambda name, start, stop: arrays[name].ravel()[start:stop].copy(), Metadata())
