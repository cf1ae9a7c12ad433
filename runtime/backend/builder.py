"""The earlier interface of `Engine`, until its last users have moved."""

from dataclasses import replace
from typing import Any

from netc.runtime.backend.engine import Engine


class Builder:
    def __init__(self, provider: str = "cpu", target: Any = None, engine: Engine | None = None) -> None:
        self.engine = engine or Engine(provider, target=target)
        self.engine.require_device()
        self.device = self.engine.device
        self.timer: Any = None

    def session(self, graph: Any, sizes: Any, weights: Any, threads: int) -> Any:
        return self.load(self.lowered(graph, sizes, threads), weights, threads)

    def lowered(self, graph: Any, sizes: Any, threads: int) -> Any:
        engine = self.engine
        if self.timer:
            engine = replace(engine, target=engine.session_target.tuned(self.timer))
        return engine.lower(graph, sizes, threads, _trains(graph)).graph

    def load(self, graph: Any, weights: Any, threads: int) -> Any:
        return self.engine.load(graph, weights, threads, _trains(graph))


def _trains(graph: Any) -> bool:
    from netc.compiler.parallel.stages import STAGE

    return STAGE in graph.inputs or any(name.startswith("grad.") for name in graph.outputs)
