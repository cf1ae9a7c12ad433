"""Turns graphs into sessions for one device."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from netc.compiler import pipeline
from netc.runtime.providers import device_of
from netc.runtime.session import Session, graph_session
from netc.spec.graph import Graph

if TYPE_CHECKING:
    from netc.compiler.cpu.convolutions import Timer


class Builder:
    """Lowers for the device's own target unless given another. `tune` times the choices on this machine."""

    def __init__(
        self, provider: str = "cpu", target: pipeline.Target | None = None, tune: bool = False
    ) -> None:
        self.device = device_of(provider)
        self.target = target or self.device.kind
        self.timer: Timer | None = None
        if tune:
            from netc.runtime.tuning import Stopwatch

            self.timer = Stopwatch()

    def session(
        self,
        graph: Graph,
        sizes: Mapping[str, int],
        weights: Mapping[str, np.ndarray],
        threads: int,
        flat: bool = False,
    ) -> Session:
        """`sizes` holds the values that the graph's symbolic sizes are expected to have.

        `flat` outputs will be bound to flat buffers, so they may have any shape.
        """
        graph = pipeline.lower(graph, self.target, sizes, self.timer)
        return self.load(pipeline.bare_outputs(graph) if flat else graph, weights, threads)

    def load(self, graph: Graph, weights: Mapping[str, np.ndarray], threads: int) -> Session:
        return graph_session(graph, weights, self.device, threads)
