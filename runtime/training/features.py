"""Training on the results of a frozen front, which are computed once.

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

from netc.compiler.transforms.backbone import FEATURES, Halves
from netc.runtime.backend.engine import Engine
from netc.runtime.backend.executor import Executor
from netc.runtime.backend.ranks import Ranks
from netc.runtime.backend.resources import free_memory
from netc.runtime.backend.session import RUNTIME_VERSION
from netc.runtime.backend.workers import core_count
from netc.runtime.data.arrays import digest_of
from netc.runtime.data.dataset import Column, Dataset, Indices, ahead
from netc.runtime.schema.signature import Signature
from netc.runtime.training.feature_cache import read_features, write_features
from netc.spec.ir import dims
from netc.spec.ir.graph import Graph
from netc.spec.ir.primitives.leaves import Constant

# Up to this many bytes of features, and a quarter of the free memory, are held in memory.
HELD_BYTES = 2**30
# The input values that one call aims at.
_CHUNK_VALUES = {"cpu": 2**17, "cuda": 2**23}
_LARGEST_CHUNK = 64
_QUIET_SECONDS = 15


class Front:
    """Runs the frozen front, always on one thread and one size of batch: others would round differently."""

    def __init__(self, halves: Halves, weights: Mapping[str, np.ndarray], engine: Engine) -> None:
        self.halves, self._weights, self._engine = halves, weights, engine
        net = halves.front
        self.width = dims.fixed(net.outputs[FEATURES].shape[1], "a width")
        values = sum(dims.fixed(dims.product(x.shape[1:]), "a size") for x in net.inputs.values())
        self._chunk = min(max(1, _CHUNK_VALUES[engine.device.kind] // values), _LARGEST_CHUNK)
        self._executor = Executor(net, weights, replace(engine, threads=1))

    def chunks(self, rows: Indices) -> list[Indices]:
        return [rows[start : start + self._chunk] for start in range(0, len(rows), self._chunk)]

    def run(self, data: Dataset, chunks: Sequence[Indices]) -> Iterator[np.ndarray]:
        def features(rows: Indices) -> np.ndarray:
            arrays = data.take(np.resize(rows, self._chunk))
            inputs = {name: arrays[name] for name in self.halves.front.inputs}
            return self._executor.run(inputs)[FEATURES][: len(rows)]

        on_cpu = self._engine.device.kind == "cpu"
        return ahead(features, chunks, (self._engine.threads or core_count()) if on_cpu else 1)

    def key(self, data: Dataset) -> str:
        """A hash of all that decides the features of these examples."""
        net = self.halves.front
        graph = Graph("", net.inputs, net.outputs)
        facts = [
            (version("netc"), RUNTIME_VERSION, replace(self._engine, threads=None)),
            (str(graph), [node.op.key() for node in graph.nodes() if isinstance(node.op, Constant)]),
            [digest_of({name: self._weights[name]}) for name in net.weights],
            data.digest(),
        ]
        return hashlib.sha256(repr(facts).encode()).hexdigest()


class Features:
    """A column of features. Until `keep` is called, each batch computes its own."""

    def __init__(self, front: Front, data: Dataset, count: int) -> None:
        self._front, self._data = front, data
        self._shape = (count, front.width)
        self._kept: np.ndarray | None = None

    def __getitem__(self, rows: Indices) -> np.ndarray:
        if self._kept is not None:
            return np.asarray(self._kept[rows])
        return np.concatenate(list(self._front.run(self._data, self._front.chunks(rows))))

    def keep(self, on_disk: bool, ranks: Ranks, say: Callable[[str], None]) -> None:
        """Finds or computes the features of all rows, if there is room for them."""
        front, (count, _) = self._front, self._shape
        key = front.key(self._data) if on_disk else ""
        self._kept = read_features(key, self._shape) if on_disk else None
        fits = 4 * math.prod(self._shape) <= min(HELD_BYTES, (free_memory() or HELD_BYTES) / 4)
        missing, all_fit = zip(*ranks.gather((self._kept is None, fits)), strict=True)
        what = f"the frozen layers' results for {count:,} examples"
        say(f"{'computing' if any(missing) else 'reusing'} {what}")
        chunks = front.chunks(np.arange(count))
        if any(missing) and all(all_fit):
            self._kept, mine = np.zeros(self._shape, np.float32), chunks[ranks.rank :: ranks.size]
            for rows, features in zip(
                mine, _reported(front.run(self._data, mine), len(mine), say), strict=True
            ):
                self._kept[rows] = features
            ranks.sum(self._kept.ravel())
            if on_disk:
                write_features(key, self._shape, [self._kept])
        elif self._kept is None and on_disk:
            write_features(key, self._shape, _reported(front.run(self._data, chunks), len(chunks), say))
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


def feature_sets(front: Front, sets: Sequence[Dataset]) -> tuple[list[Dataset], list[Features]]:
    """The data sets as the head takes them, and their columns of features."""
    signature = Signature.of(front.halves.head, with_targets=True)
    shared: dict[int, Features] = {}
    results = []
    for data in sets:
        # A share that was held out has the columns of the training data.
        count = 1 + max(int(other.rows.max()) for other in sets if other.columns is data.columns)
        column: Column = shared.setdefault(id(data.columns), Features(front, data, count))
        columns = {name: data.columns.get(name, column) for name in signature.types}
        results.append(replace(data, signature=signature, columns=columns, slow=False))
    return results, list(shared.values())
