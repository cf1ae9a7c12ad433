"""Where and how graphs run: what `--provider`, `--threads`, `--precision` and `--tune` choose."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import TYPE_CHECKING

from netc.runtime.backend.devices import Device, device_of
from netc.spec.support.errors import NetcError

if TYPE_CHECKING:
    import numpy as np

    from netc.compiler.pipeline import Target
    from netc.runtime.backend.builder import Builder
    from netc.runtime.backend.session import Session
    from netc.spec.ir.graph import Graph

PRECISIONS = ("fp32", "tf32", "fp16")


@dataclass(frozen=True)
class Engine:
    provider: str = "cpu"
    # None is one for each core.
    threads: int | None = None
    precision: str = "fp32"
    tune: bool = False
    # None is the device's own for a session, and the portable one for a file.
    target: Target | None = None

    def __post_init__(self) -> None:
        if self.threads is not None and not (isinstance(self.threads, Integral) and self.threads > 0):
            raise NetcError(f"threads must be a whole number above 0, not {self.threads!r}")
        if self.precision not in PRECISIONS:
            raise NetcError(
                f"there is no precision {self.precision!r}", f"choose from {', '.join(PRECISIONS)}"
            )
        on_gpu = self.device.kind == "cuda"
        if self.precision == "tf32" and not on_gpu:
            raise NetcError("--precision tf32 needs --provider cuda")
        if self.tune and (on_gpu or self.precision != "fp32"):
            raise NetcError(
                "--tune chooses among float32 convolutions on the CPU, so it has nothing to do here"
            )

    @property
    def device(self) -> Device:
        return device_of(self.provider, self.precision == "tf32")

    def builder(self) -> Builder:
        from netc.runtime.backend.builder import Builder

        return Builder(self.provider, self.target, self.tune, self.precision)

    def session(self, graph: Graph, weights: Mapping[str, np.ndarray]) -> Session:
        """A session for a graph that is not lowered yet, and that is not worth specialising."""
        return replace(self, target="portable").builder().session(graph, {}, weights, self.threads or 1)

    def file_graph(self, graph: Graph, sizes: Mapping[str, int]) -> Graph:
        """The graph as a file holds it. `sizes` holds the values that symbolic sizes are expected to have."""
        from netc.compiler import pipeline
        from netc.runtime.backend.builder import Builder

        builder = Builder("cpu", self.target or "portable", self.tune, self.precision)
        return builder._in_precision(pipeline.lower(graph, builder.target, sizes, builder.timer))
