"""Runs a net for inference, as fast as this machine allows."""

import math
import threading
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from netc.compiler import pipeline
from netc.compiler.parallel import data_parallel
from netc.compiler.passes.rewrite import fix_sizes
from netc.runtime.backend.engine import Engine
from netc.runtime.backend.session import Session
from netc.runtime.backend.sizes import Specialiser
from netc.runtime.backend.workers import Workers
from netc.spec.ir.net import CheckedNet

Arrays = Mapping[str, np.ndarray]
_FEW_WEIGHTS = 1_000_000


class _Compiled(NamedTuple):
    # One for all threads, or one for each.
    sessions: list[Session]
    tiled: bool


class Executor:
    """It trusts its arrays, and threads may share it.

    `with_loss` also takes the targets, and gives `loss` and `loss.count` as `forward_graph` describes them.
    """

    def __init__(self, net: CheckedNet, weights: Arrays, engine: Engine, with_loss: bool = False) -> None:
        engine.require_device()
        self._net, self._weights, self._engine = net, weights, engine
        self._target = engine.session_target
        self._workers = Workers(engine.thread_count)
        self._graph = pipeline.forward_graph(net, with_loss)
        self._specialiser = Specialiser(net)
        self._splits = (
            self._target.splits_batches and engine.device.is_host and data_parallel.outputs_split(net)
        )
        if "loss" in self._graph.outputs:
            self._splits = self._splits and data_parallel.is_one_mean(net)
        self._by_batch: dict[object, tuple[_Compiled, int]] = {}
        self._compiled: dict[object, _Compiled] = {}
        self._lock = threading.Lock()

    def run(self, arrays: Arrays) -> dict[str, np.ndarray]:
        sizes = self._specialiser.sizes(arrays)
        batch = sizes.get(self._net.batch or "", 1)
        (sessions, tiled), chunks = self._prepared(sizes, batch, exact=False)
        if tiled and self._specialiser.has_outliers(arrays):
            (sessions, _), chunks = self._prepared(sizes, batch, exact=True)
        if chunks == 1:
            return sessions[0].run(arrays)
        results: dict[int, dict[str, np.ndarray]] = {}
        pending = iter(data_parallel.even_parts(batch, chunks))

        def work(session: Session) -> None:
            for start, stop in pending:
                results[start] = session.run({name: arrays[name][start:stop] for name in session.inputs})

        self._workers.run([partial(work, sessions[i % len(sessions)]) for i in range(self._workers.threads)])
        return _joined([results[start] for start in sorted(results)])

    def _prepared(self, sizes: dict[str, int], batch: int, exact: bool) -> tuple[_Compiled, int]:
        """The sessions for this batch, and the number of chunks to run it in."""
        with self._lock:
            fixed = self._specialiser.fixed(sizes)
            if (key := (fixed, batch, exact)) in self._by_batch:
                return self._by_batch[key]
            chunks = 1
            if self._splits:
                chunks = self._target.inference_chunks(
                    self._graph, sizes, self._net.batch or "", self._workers.threads
                )
            # Each session holds its own copy of the weights. So only the first batch size, and 1, are built
            # into one; others share a session with the sizes near them.
            each = batch // chunks
            if not self._target.chooses_by_size:
                each = 1
            elif batch % chunks == 0 and (batch == 1 or not self._by_batch):
                fixed += tuple(pipeline.tuning_sizes(self._net, each).items())
            else:
                each = pipeline.nearby(each)
            if (form := (fixed, each, chunks > 1, exact)) not in self._compiled:
                expected = sizes | pipeline.tuning_sizes(self._net, each)
                self._compiled[form] = self._compile(dict(fixed), expected, chunks > 1, exact)
            return self._by_batch.setdefault(key, (self._compiled[form], chunks))

    def _compile(
        self, fixed: dict[str, int], expected: dict[str, int], in_chunks: bool, exact: bool
    ) -> _Compiled:
        threads = 1 if in_chunks else self._workers.threads
        graph, _, tiled = self._engine.lower(fix_sizes(self._graph, fixed), expected, threads, exact=exact)
        # Threads that share a session also share its memory, which slows a small net.
        small = sum(math.prod(self._net.weight(name).shape) for name in self._net.weights) < _FEW_WEIGHTS
        copies = self._workers.threads if in_chunks and small else 1
        return _Compiled([self._engine.load(graph, self._weights, threads) for _ in range(copies)], tiled)


def _joined(parts: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    if "loss" in joined:
        # Only a loss of one term is split.
        counts = joined["loss.count"].astype(np.float64)
        loss = joined["loss"] @ counts / (counts.sum() or 1)
        joined |= {"loss": np.array([loss], np.float32), "loss.count": np.array([counts.sum()], np.float32)}
    return joined
