"""Where and how graphs run: the one value that holds the provider, threads, precision, tuning and target."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING

from netc.compiler.targets.base import Lowered, Sizes, Target, TiledGraph, as_target
from netc.runtime.backend.devices import Device, device_of
from netc.runtime.backend.resources import core_count, has_avx512
from netc.spec.support.options import OptionError, option
from netc.spec.support.pauses import without_collection

if TYPE_CHECKING:
    import numpy as np

    from netc.runtime.backend.session import Session
    from netc.spec.ir.graph import Graph

PRECISIONS = ("fp32", "tf32", "fp16")
# A file is tuned for this many threads unless it is told, so that it does not depend on the machine.
_FILE_THREADS = 2


def _block_width() -> int:
    from netc.runtime.backend.probe import block_width

    return block_width()


@dataclass(frozen=True)
class Engine:
    """Options that contradict each other are refused at once. ONNX Runtime loads with the first session."""

    provider: str = "cpu"
    # None is one for each core.
    threads: int | None = None
    precision: str = "fp32"
    tune: bool = False
    # None is the device's own for a session, and the portable one for a file.
    target: str | Target | None = None

    def __post_init__(self) -> None:
        if self.threads is not None and not (isinstance(self.threads, Integral) and self.threads > 0):
            raise OptionError(f"threads must be a whole number above 0, not {self.threads!r}")
        if self.precision not in PRECISIONS:
            help = f"choose from {', '.join(PRECISIONS)}"
            raise OptionError(f"there is no precision {self.precision!r}", help)
        if self.device.is_host and self.precision == "tf32":
            raise OptionError(f"{option('precision', 'tf32')} needs {option('provider', 'cuda')}")
        if self.tune and (self.precision != "fp32" or not self.device.is_host):
            why = "chooses among float32 convolutions on the CPU, so it has nothing to do here"
            raise OptionError(f"{option('tune')} {why}")
        if self.target is not None:
            _ = self.file_target

    def require_training(self) -> None:
        """Refuses the options that only inference has."""
        if self.precision == "fp16":
            raise OptionError(f"{option('precision', 'fp16')} is for inference")

    def require_device(self) -> None:
        """Refuses a GPU that cannot be used."""
        if not self.device.is_host:
            from netc.runtime.backend.session import require

            require(self.device)

    @property
    def device(self) -> Device:
        return device_of(self.provider)

    @property
    def thread_count(self) -> int:
        return self.threads or core_count()

    @cached_property
    def file_target(self) -> Target:
        return as_target("portable") if self.target is None else self._configured(as_target(self.target))

    @cached_property
    def session_target(self) -> Target:
        if self.target is not None:
            return self.file_target.for_machine(has_avx512(), _block_width)
        own = as_target(self.device.kind)
        if self.precision == "fp16" and not own.supports_fp16:
            return self.file_target
        return self._configured(own).for_machine(has_avx512(), _block_width)

    def _configured(self, target: Target) -> Target:
        if self.precision == "fp16" and not target.supports_fp16:
            message = f"{option('precision', 'fp16')} does not go with {option('target', self.target)}"
            raise OptionError(message, f"use {option('target', 'cuda')} or {option('target', 'portable')}")
        if not self.tune:
            return target
        from netc.runtime.backend.autotuner import Autotuner

        if (tuned := target.tuned(Autotuner())) is None:
            raise OptionError(f"{option('tune')} needs {option('target', 'cpu')}")
        return tuned

    def file_graph(self, graph: Graph, sizes: Sizes) -> Graph:
        """The graph as a file holds it. `sizes` holds the values that symbolic sizes are expected to have."""
        from netc.compiler.pipeline import convolved_inputs

        lowered, _, tiled = self._lower(self.file_target, graph, sizes, self.threads or _FILE_THREADS)
        if not tiled:
            return lowered
        return TiledGraph(**vars(lowered), tested=convolved_inputs(graph.inputs, graph.outputs.values()))

    def lower(
        self, graph: Graph, sizes: Sizes, threads: int, training: bool = False, exact: bool = False
    ) -> Lowered:
        """The graph for a session. `training` marks a gradient graph, and `exact` inputs with outliers."""
        target = self.session_target.exact() if exact else self.session_target
        lowered = self._lower(target, graph, sizes, threads)
        if training and not self.device.is_host:
            from netc.compiler.targets.graph_capture import without_loops

            return lowered._replace(graph=without_loops(lowered.graph))
        return lowered

    @without_collection()
    def _lower(self, target: Target, graph: Graph, sizes: Sizes, threads: int) -> Lowered:
        lowered = target.lower(graph, sizes, threads)
        if self.precision == "fp16":
            from netc.compiler.passes.precision import in_half_precision

            return lowered._replace(graph=in_half_precision(lowered.graph))
        return lowered

    def load(
        self,
        graph: Graph,
        weights: Mapping[str, np.ndarray],
        threads: int,
        training: bool = False,
        profile: Path | None = None,
        many_shapes: bool = False,
    ) -> Session:
        """A session for a lowered graph. With `profile`, it logs its operators' times to that file."""
        from netc.runtime.backend.session import Settings, graph_session

        # A block for each shape would leave ever more gaps in its memory.
        settings = Settings(
            self.device, threads, self.precision == "tf32", profile, one_block=not many_shapes
        )
        return graph_session(graph, weights, settings.for_training(graph) if training else settings)

    def session(self, graph: Graph, weights: Mapping[str, np.ndarray]) -> Session:
        """A session for a graph that is not lowered yet, and that is not worth specialising."""
        plain, threads = replace(self, target="portable", tune=False), self.threads or 1
        return self.load(plain.lower(graph, {}, threads).graph, weights, threads)

    def brief_session(self, graph: Graph, weights: Mapping[str, np.ndarray]) -> Session:
        """For a graph that is not lowered yet, and that will run only a few times on the CPU."""
        from netc.runtime.backend.session import brief_session

        lowered = self._lower(as_target("portable"), graph, {}, self.thread_count)
        return brief_session(lowered.graph, weights, self.thread_count)

    def open(self, path: str | os.PathLike[str]) -> Session:
        """A session for an ONNX file."""
        from netc.runtime.backend.session import Settings, file_session

        return file_session(path, Settings(self.device, self.thread_count, self.precision == "tf32"))
