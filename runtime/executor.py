"""Runs a net for inference, as fast as this machine allows."""

import threading
from collections.abc import Mapping

import numpy as np

from netc.compiler import pipeline, sharding
from netc.compiler.cpu.batches import inference_chunks
from netc.compiler.rewrite import fix_sizes
from netc.runtime.builder import Builder
from netc.runtime.session import Session
from netc.runtime.sizes import Sizes, Specialiser
from netc.runtime.workers import Workers, core_count, even_parts
from netc.spec.net import CheckedNet

Arrays = Mapping[str, np.ndarray]


class Executor:
    """Takes the tuned path unless a `target` is given. It trusts its arrays, and is safe to share among threads.

    `with_loss` also takes the targets, and gives `loss` and `loss.count`.
    """

    def __init__(
        self,
        net: CheckedNet,
        weights: Arrays,
        provider: str = "cpu",
        threads: int | None = None,
        target: pipeline.Target | None = None,
        with_loss: bool = False,
        builder: Builder | None = None,
    ) -> None:
        self._net = net
        self._weights = weights
        self._builder = builder = builder or Builder(provider, target)
        self._workers = Workers(threads or core_count())
        self._graph = pipeline.forward_graph(net, with_loss)
        self._specialiser = Specialiser(net)
        self._splits = (builder.target, builder.device.kind) == ("cpu", "cpu") and sharding.outputs_split(net)
        if "loss" in self._graph.outputs:
            self._splits = self._splits and sharding.is_one_mean(net)
        self._plans: dict[tuple[Sizes, int], tuple[Session, int]] = {}
        self._sessions: dict[tuple[Sizes, int, int], Session] = {}
        self._lock = threading.Lock()

    def run(self, arrays: Arrays) -> dict[str, np.ndarray]:
        sizes = self._specialiser.sizes(arrays)
        batch = sizes.get(self._net.batch or "", 1)
        with self._lock:
            session, chunks = self._plan(sizes, batch)
        if chunks == 1:
            return session.run(arrays)
        results: dict[int, dict[str, np.ndarray]] = {}
        pending = iter(even_parts(batch, chunks))

        def work() -> None:
            for start, stop in pending:
                results[start] = session.run({name: arrays[name][start:stop] for name in session.inputs})

        self._workers.run([work] * self._workers.threads)
        return _joined([results[start] for start in sorted(results)])

    def _plan(self, sizes: dict[str, int], batch: int) -> tuple[Session, int]:
        """The session for this batch, and the number of chunks to run it on."""
        fixed = self._specialiser.fixed(sizes)
        if (fixed, batch) not in self._plans:
            threads, chunks = self._workers.threads, 1
            if self._splits:
                chunks = inference_chunks(self._graph, sizes, self._net.batch or "", threads)
            # Nearby batch sizes share a session, since each holds its own copy of the weights.
            tuned = 4 ** ((batch // chunks).bit_length() // 2) if self._builder.target == "cpu" else 1
            key = (fixed, tuned, threads if chunks == 1 else 1)
            if key not in self._sessions:
                expected = sizes | pipeline.tuning_sizes(self._net, tuned)
                graph = fix_sizes(self._graph, dict(fixed))
                self._sessions[key] = self._builder.session(graph, expected, self._weights, key[2])
            self._plans[fixed, batch] = self._sessions[key], chunks
        return self._plans[fixed, batch]


def _joined(parts: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    joined = {
        name: np.concatenate([part[name] for part in parts]) for name in parts[0] if parts[0][name].ndim
    }
    if "loss" in parts[0]:
        count = sum(float(part["loss.count"]) for part in parts)
        loss = sum(float(part["loss"]) * float(part["loss.count"]) for part in parts) / (count or 1)
        joined |= {"loss": np.array(loss, np.float32), "loss.count": np.array(count, np.float32)}
    return joined
