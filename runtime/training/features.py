"""Training on the features of a frozen backbone, which are computed once.

An example's features are the same bits whether they come from the disk, from memory or are computed for each
batch, so what the machine can hold never changes a result.
"""

import hashlib
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version

import numpy as np

from netc.compiler.transforms.backbone import FEATURES, BackboneSplit
from netc.runtime.backend.engine import Engine
from netc.runtime.backend.executor import Executor
from netc.runtime.backend.ranks import Ranks
from netc.runtime.backend.resources import free_memory, processor_identity
from netc.runtime.backend.session import RUNTIME_VERSION
from netc.runtime.data.dataset import Dataset, Indices, ahead, digest_of
from netc.runtime.schema.signature import Signature
from netc.runtime.training.feature_cache import read_features, write_features
from netc.runtime.training.run import Setup
from netc.spec.ir import dims
from netc.spec.ir.fingerprint import fingerprint
from netc.spec.ir.net import CheckedNet

# Up to this many bytes of features, and a quarter of the free memory, are held in memory.
HELD_BYTES = 2**30
# The input values that one call aims at.
_HOST_CHUNK_VALUES, _GPU_CHUNK_VALUES = 2**17, 2**23
_LARGEST_CHUNK = 64
_QUIET_SECONDS = 15


class Backbone:
    """Runs the backbone, always on one thread and one size of batch: others would round differently."""

    def __init__(self, net: CheckedNet, weights: Mapping[str, np.ndarray], engine: Engine) -> None:
        self._net, self._weights, self._engine = net, weights, engine
        self.width = dims.fixed(net.outputs[FEATURES].shape[1], "a width")
        values = sum(dims.fixed(dims.product(x.shape[1:]), "a size") for x in net.inputs.values())
        aim = _HOST_CHUNK_VALUES if engine.device.is_host else _GPU_CHUNK_VALUES
        self._chunk = min(max(1, aim // values), _LARGEST_CHUNK)
        self._executor = Executor(net, weights, replace(engine, threads=1))

    def chunks(self, rows: Indices) -> list[Indices]:
        return [rows[start : start + self._chunk] for start in range(0, len(rows), self._chunk)]

    def run(self, data: Dataset, chunks: Sequence[Indices]) -> Iterator[np.ndarray]:
        def features(rows: Indices) -> np.ndarray:
            arrays = data.take(np.resize(rows, self._chunk))
            inputs = {name: arrays[name] for name in self._net.inputs}
            return self._executor.run(inputs)[FEATURES][: len(rows)]

        return ahead(features, chunks, self._engine.thread_count if self._engine.device.is_host else 1)

    def key(self, data: Dataset) -> str:
        """A hash of all that decides the features of these examples."""
        facts = [
            (version("netc"), RUNTIME_VERSION, processor_identity(), replace(self._engine, threads=None)),
            fingerprint(self._net),
            [digest_of({name: self._weights[name]}) for name in self._net.weights],
            sorted(
                (name, way.effect) for name, way in data.signature.scaling.items() if name in self._net.inputs
            ),
            data.digest(),
        ]
        return hashlib.sha256(repr(facts).encode()).hexdigest()


class Features:
    """A column of features. Until `keep` is called, each batch computes its own."""

    def __init__(self, backbone: Backbone, data: Dataset, count: int) -> None:
        self._backbone, self._data = backbone, data
        self._shape = (count, backbone.width)
        self._kept: np.ndarray | None = None

    def __getitem__(self, rows: Indices) -> np.ndarray:
        if self._kept is not None:
            return np.asarray(self._kept[rows])
        return np.concatenate(list(self._backbone.run(self._data, self._backbone.chunks(rows))))

    def keep(self, on_disk: bool, ranks: Ranks, say: Callable[[str], None]) -> None:
        """Finds or computes the features of all rows, if there is room for them."""
        backbone, (count, _) = self._backbone, self._shape
        key = backbone.key(self._data) if on_disk else ""
        self._kept = read_features(key, self._shape) if on_disk else None
        fits = 4 * math.prod(self._shape) <= min(HELD_BYTES, free_memory() / 4)
        missing, all_fit = zip(*ranks.gather((self._kept is None, fits)), strict=True)
        what = f"the frozen layers' results for {count:,} examples"
        say(f"{'computing' if any(missing) else 'reusing'} {what}")
        chunks = backbone.chunks(np.arange(count))
        if any(missing) and all(all_fit):
            self._kept, mine = np.zeros(self._shape, np.float32), chunks[ranks.rank :: ranks.size]
            for rows, features in zip(
                mine, _reported(backbone.run(self._data, mine), len(mine), say), strict=True
            ):
                self._kept[rows] = features
            ranks.sum(self._kept.ravel())
            if on_disk:
                write_features(key, self._shape, [self._kept])
        elif self._kept is None and on_disk:
            write_features(key, self._shape, _reported(backbone.run(self._data, chunks), len(chunks), say))
            self._kept = read_features(key, self._shape)
        if self._kept is None:
            say("note: there is no room to keep them, so each epoch computes them again")


def _reported(blocks: Iterator[np.ndarray], count: int, say: Callable[[str], None]) -> Iterator[np.ndarray]:
    said = time.monotonic()
    for done, block in enumerate(blocks, 1):
        if time.monotonic() - said >= _QUIET_SECONDS:
            said = time.monotonic()
            say(f"  {done / count:.0%} done")
        yield block


def feature_sets(
    split: BackboneSplit, setup: Setup, sets: Sequence[Dataset], say: Callable[[str], None]
) -> list[Dataset]:
    """The data sets as the head takes them: with the backbone's features in place of its inputs."""
    backbone = Backbone(split.backbone, setup.initial, setup.engine)
    types = Signature.of(split.head, with_targets=True).types
    # A share that was held out has the columns of the training data.
    shared: dict[int, Features] = {}
    results = []
    for data in sets:
        if id(data.columns) not in shared:
            shared[id(data.columns)] = Features(backbone, data, data.count)
            shared[id(data.columns)].keep(setup.cache, setup.ranks, say)
        columns = {name: data.columns.get(name, shared[id(data.columns)]) for name in types}
        results.append(replace(data, signature=data.signature.with_types(types), columns=columns, slow=False))
    return results
