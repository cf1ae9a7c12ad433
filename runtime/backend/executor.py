"""Runs a net for inference, as fast as this machine allows."""

import math
import threading
from collections.abc import Mapping
from functools import partial

import numpy as np

from netc.compiler import pipeline
from netc.compiler.parallel import data_parallel
from netc.compiler.passes.rewrite import fix_sizes
from netc.compiler.targets.cpu.batches import inference_chunks
from netc.runtime.backend.engine import Engine
from netc.runtime.backend.session import Session
from netc.runtime.backend.sizes import Sizes, Specialiser, nearby
from netc.runtime.backend.workers import Workers, core_count, even_parts
from netc.spec.ir.graph import Graph
from netc.spec.ir.net import CheckedNet

Arrays = Mapping[str, np.ndarray]
_FEW_WEIGHTS = 1_000_000


class Executor:
    """It trusts its arrays, and threads may share it.

    `with_loss` also takes the targets, and gives `loss` and `loss.count`.
    """

    def __init__(
        self,
        net: CheckedNet,
        weights: Arrays,
        engine: Engine,
        with_loss: bool = False,
    ) -> None:
        self._net = net
        self._weights = weights
        self._builder = builder = engine.builder()
        self._workers = Workers(engine.threads or core_count())
        self._graph = pipeline.forward_graph(net, with_loss)
        self._specialiser = Specialiser(net)
        self._splits = (builder.target, builder.device.kind) == (
            "cpu",
            "cpu",
        ) and data_parallel.outputs_split(net)
        if "loss" in self._graph.outputs:
            self._splits = self._splits and data_parallel.is_one_mean(net)
        self._plans: dict[tuple[Sizes, int], tuple[list[Session], int]] = {}
        self._sessions: dict[tuple[Sizes, int, bool], list[Session]] = {}
        self._lock = threading.Lock()

    def run(self, arrays: Arrays) -> dict[str, np.ndarray]:
        sizes = self._specialiser.sizes(arrays)
        batch = sizes.get(self._net.batch or "", 1)
        with self._lock:
            sessions, chunks = self._plan(sizes, batch)
        if chunks == 1:
            return sessions[0].run(arrays)
        results: dict[int, dict[str, np.ndarray]] = {}
        pending = iter(even_parts(batch, chunks))

        def work(session: Session) -> None:
            for start, stop in pending:
                results[start] = session.run({name: arrays[name][start:stop] for name in session.inputs})

        self._workers.run([partial(work, sessions[i % len(sessions)]) for i in range(self._workers.threads)])
        return _joined([results[start] for start in sorted(results)])

    def _plan(self, sizes: dict[str, int], batch: int) -> tuple[list[Session], int]:
        """The sessions for this batch, and the number of chunks to run it in."""
        fixed = self._specialiser.fixed(sizes)
        if (fixed, batch) in self._plans:
            return self._plans[fixed, batch]
        threads = self._workers.threads
        chunks = inference_chunks(self._graph, sizes, self._net.batch or "", threads) if self._splits else 1
        # Each session holds its own copy of the weights. So only the first batch size, and 1, are built
        # into one; others share a session with the sizes near them.
        each, exact = batch // chunks, fixed
        if self._builder.target != "cpu":
            each = 1
        elif batch % chunks == 0 and (batch == 1 or not self._plans):
            exact += tuple(pipeline.tuning_sizes(self._net, each).items())
        else:
            each = nearby(each)
        key = (exact, each, chunks > 1)
        if key not in self._sessions:
            expected = sizes | pipeline.tuning_sizes(self._net, each)
            self._sessions[key] = self._build(fix_sizes(self._graph, dict(exact)), expected, chunks > 1)
        self._plans[fixed, batch] = self._sessions[key], chunks
        return self._plans[fixed, batch]

    def _build(self, graph: Graph, expected: dict[str, int], in_chunks: bool) -> list[Session]:
        threads = self._workers.threads
        if not in_chunks:
            return [self._builder.session(graph, expected, self._weights, threads)]
        # Threads that share a session also share its memory, which slows a small net.
        small = sum(math.prod(self._net.weight(name).shape) for name in self._net.weights) < _FEW_WEIGHTS
        graph = self._builder.lowered(graph, expected, 1)
        return [self._builder.load(graph, self._weights, 1) for _ in range(threads if small else 1)]


def _joined(parts: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    joined = {
        name: np.concatenate([part[name] for part in parts]) for name in parts[0] if parts[0][name].ndim
    }
    if "loss" in parts[0]:
        count = sum(float(part["loss.count"]) for part in parts)
        loss = sum(float(part["loss"]) * float(part["loss.count"]) for part in parts) / (count or 1)
        joined |= {"loss": np.array(loss, np.float32), "loss.count": np.array(count, np.float32)}
    return joined
