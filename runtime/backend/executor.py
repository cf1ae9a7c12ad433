"""Runs a net for inference, as fast as this machine allows."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from netc.compiler.parallel.data_parallel import even_parts
from netc.runtime.backend.dispatch import Dispatcher
from netc.runtime.backend.engine import Engine
from netc.runtime.backend.session import Session
from netc.runtime.backend.sizes import Specialiser
from netc.runtime.backend.workers import Workers
from netc.spec.ir.net import CheckedNet

Arrays = Mapping[str, np.ndarray]


class Executor:
    """It trusts its arrays, and threads may share it.

    `with_loss` also takes the targets, and gives `loss` and `loss.count` as `forward_graph` describes them.
    """

    def __init__(self, net: CheckedNet, weights: Arrays, engine: Engine, with_loss: bool = False) -> None:
        engine.require_device()
        self._net, self._workers = net, Workers(engine.thread_count)
        self._specialiser = Specialiser(net)
        self._dispatcher = Dispatcher(net, weights, engine, with_loss)

    def expect(self, examples: int) -> None:
        """Announces a job, so that a short one is spared the compiling that it cannot earn back."""
        self._dispatcher.expect(examples)

    def run(self, arrays: Arrays) -> dict[str, np.ndarray]:
        sizes = self._specialiser.sizes(arrays)
        has_outliers = partial(self._specialiser.has_outliers, arrays)
        sessions, chunks = self._dispatcher.choose(sizes, self._specialiser.wanted(sizes), has_outliers)
        if chunks == 1:
            return sessions[0].run(arrays)
        results: dict[int, dict[str, np.ndarray]] = {}
        pending = iter(even_parts(sizes[self._net.batch or ""], chunks))

        def work(session: Session) -> None:
            for start, stop in pending:
                results[start] = session.run({name: arrays[name][start:stop] for name in session.inputs})

        self._workers.run([partial(work, sessions[i % len(sessions)]) for i in range(self._workers.threads)])
        return _joined([results[start] for start in sorted(results)])


def _joined(parts: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    if "loss" in joined:
        # Only a loss of one term is split.
        counts = joined["loss.count"].astype(np.float64)
        loss = joined["loss"] @ counts / (counts.sum() or 1)
        joined |= {"loss": np.array([loss], np.float32), "loss.count": np.array([counts.sum()], np.float32)}
    return joined
