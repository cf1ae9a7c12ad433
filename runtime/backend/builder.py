"""Turns graphs into sessions for one device."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from netc.compiler import pipeline
from netc.compiler.passes.precision import in_half_precision
from netc.compiler.targets.cuda_graph import gives_gradients, is_replayable, without_loops
from netc.runtime.backend.devices import device_of
from netc.spec.ir.graph import Graph
from netc.spec.ir.net import CheckedNet
from netc.spec.support.errors import NetcError

if TYPE_CHECKING:
    from netc.compiler.targets.cpu.conv.methods import Timer
    from netc.runtime.backend.session import Session


def _has_wide_cores() -> bool:
    extensions = np.show_config("dicts")["SIMD Extensions"]
    usable = extensions.get("baseline", []) + extensions.get("found", [])
    return any(name.startswith(("AVX512", "X86_V4")) for name in usable)


class Builder:
    """Lowers for the device's own target unless given another. `tune` times the choices on this machine."""

    def __init__(
        self,
        provider: str = "cpu",
        target: pipeline.Target | None = None,
        tune: bool = False,
        precision: str = "fp32",
    ) -> None:
        self.device = device_of(provider, precision == "tf32")
        if self.device.kind == "cuda":
            # ONNX Runtime is imported late, since writing a model file does without it.
            from netc.runtime.backend.session import require

            require(self.device)
        self.half = precision == "fp16"
        # The cpu target's convolutions would lose too many digits in float16.
        self.target = target or ("portable" if self.half and self.device.kind == "cpu" else self.device.kind)
        if self.half and self.target == "cpu":
            raise NetcError("--precision fp16 does not go with --target cpu", "use --target cuda or portable")
        if tune and self.target != "cpu":
            raise NetcError("--tune needs --target cpu")
        self.timer: Timer | None = None
        if tune:
            from netc.runtime.backend.autotuner import Autotuner

            self.timer = Autotuner()

    def _in_precision(self, graph: Graph) -> Graph:
        return in_half_precision(graph) if self.half else graph

    def inference_graph(self, net: CheckedNet, batch: int) -> Graph:
        """The graph of a model file, tuned for this batch size."""
        return self._in_precision(pipeline.inference_graph(net, self.target, batch, self.timer))

    def session(
        self, graph: Graph, sizes: Mapping[str, int], weights: Mapping[str, np.ndarray], threads: int
    ) -> Session:
        return self.load(self.lowered(graph, sizes, threads), weights, threads)

    def lowered(self, graph: Graph, sizes: Mapping[str, int], threads: int) -> Graph:
        """`sizes` holds the values that the graph's symbolic sizes are expected to have."""
        graph = self._in_precision(pipeline.lower(graph, self.target, sizes, self.local_timer(), threads))
        return without_loops(graph) if self._would_replay(graph) else graph

    def local_timer(self) -> Timer | None:
        """For a graph that runs here. A file's choices do not depend on the machine that wrote it."""
        if self.timer or self.target != "cpu" or _has_wide_cores():
            return self.timer
        from netc.compiler.targets.cpu.conv.methods import on_narrow_cores

        return on_narrow_cores

    def load(self, graph: Graph, weights: Mapping[str, np.ndarray], threads: int) -> Session:
        from netc.runtime.backend.session import graph_session

        replay = self._would_replay(graph) and is_replayable(graph)
        return graph_session(graph, weights, self.device, threads, replay=replay)

    def _would_replay(self, graph: Graph) -> bool:
        """Only gradient graphs: recording runs a graph several times, and an update works in place."""
        return self.device.kind == "cuda" and gives_gradients(graph)
