"""What a target is: its passes, its cost model and what it can do. No other code asks which one it has."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

from netc.compiler.targets import TARGETS
from netc.spec.ir.graph import Graph
from netc.spec.support.options import OptionError

if TYPE_CHECKING:
    from netc.compiler.targets.cpu.conv.methods import Timer

# The values that symbolic sizes are expected to have.
Sizes = Mapping[str, int]


# The metadata key under which a file lists the inputs that must not have outliers.
TESTED_INPUTS = "netc.tiled_inputs"


class Lowered(NamedTuple):
    """A graph that is ready to emit, with what its target decided."""

    graph: Graph
    # How each convolution is computed, by its layer's path.
    methods: Mapping[str, str] = {}
    # Whether outputs are computed in tiles, within which an outlier spoils its neighbours.
    tiled: bool = False


@dataclass
class TiledGraph(Graph):
    """A tiled graph for a file, which has no exact one to fall back on. It names the inputs to test."""

    tested: list[str]


class Target:
    """A subclass writes `lower`, and overrides whatever else is different for it."""

    supports_fp16 = True
    # Whether its choices depend on sizes, so that a graph gains from having them fixed.
    chooses_by_size = False
    # Whether threads may each take a part of a batch.
    splits_batches = False

    def lower(self, graph: Graph, sizes: Sizes, threads: int) -> Lowered:
        """Runs its passes, the last of which is `finish`. `threads` will work inside each operator."""
        raise NotImplementedError

    def for_machine(self, avx512: bool, block: Callable[[], int]) -> Target:
        """The target for sessions. That for files does not depend on the machine that writes them.

        `block` finds the width of ONNX Runtime's blocked layout, or 0 if it has none.
        """
        return self

    def tuned(self, timer: Timer) -> Target | None:
        """The target that chooses by these timings; None if it has nothing to choose."""
        return None

    def exact(self) -> Target:
        """The target for inputs with outliers, whose result is never `tiled`."""
        return self

    def inference_chunks(self, graph: Graph, sizes: Sizes, batch: str, threads: int) -> int:
        """How many parts to run a batch in, one thread each. 1 leaves the threads to the operators."""
        return 1

    def training_shards(self, graph: Graph, sizes: Sizes, batch: str, threads: int) -> int:
        """The same for a gradient graph."""
        return 1

    def weight_layouts(self, graph: Graph, trained: Collection[str]) -> Mapping[str, tuple[int, ...]]:
        """The order of axes that a trainer should keep each weight in, where it is not the usual one."""
        return {}


def as_target(target: str | Target) -> Target:
    if isinstance(target, Target):
        return target
    if not isinstance(target, str) or target not in TARGETS:
        raise OptionError(f"there is no target {target!r}", f"choose from {', '.join(TARGETS)}")
    found: Target = resolve_name(TARGETS[target])()
    return found
