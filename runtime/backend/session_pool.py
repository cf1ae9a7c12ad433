"""The sessions that a model keeps, within a budget of memory.

ONNX Runtime reorders or packs a copy of the weights for each session, and holds on to its activations. So a
model cannot keep a session for every shape. Each is credited with the time that it saves, and gives way to
one that has saved twice as much. With room for two, and credits of 5 and 20, a newcomer gets in at 10.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import Generic, NamedTuple, TypeVar

from netc.compiler.passes.constant_folding import ConstantAnalysis
from netc.compiler.targets.cpu.costs import expected_size
from netc.spec.ir import dims
from netc.spec.ir.graph import Graph, Value

Key = TypeVar("Key", bound=Hashable)
Kept = TypeVar("Kept")

# The budget, as a multiple of the weights. The caller may hold one more copy.
_TIMES_THE_WEIGHTS = 3
_LEAST_BUDGET = 2**24
# Each has threads of its own.
_MOST_KEPT = 8
_NODE_BYTES = 8192
# A session holds about this many times its largest tensor.
_LIVE_TENSORS = 3


class Footprint(NamedTuple):
    """The bytes that a session holds."""

    constants: int
    activations: int


def footprint(graph: Graph, sizes: Mapping[str, int], copies: int, callers: int) -> Footprint:
    """An estimate, for `copies` sessions of a lowered graph that `callers` threads run at once."""

    def size(value: Value) -> int:
        return 4 * expected_size(dims.product(value.shape), sizes)

    constants = ConstantAnalysis(graph)
    nodes = [node for node in graph.nodes() if node.output not in constants]
    stored = {x for node in nodes for x in node.inputs if x in constants}
    largest = max((size(node.output) for node in nodes), default=0)
    return Footprint(
        copies * (sum(map(size, stored)) + _NODE_BYTES * len(nodes)), callers * _LIVE_TENSORS * largest
    )


class SessionPool(Generic[Key, Kept]):
    """The budget is three times the weights, plus the activations of the session that has the most."""

    def __init__(self, weight_bytes: int) -> None:
        self._budget = max(_TIMES_THE_WEIGHTS * weight_bytes, _LEAST_BUDGET)
        self.kept: dict[Key, Kept] = {}
        # Also of sessions that are not kept: the nanoseconds that each has saved, or would have.
        self.credits: defaultdict[Key, float] = defaultdict(float)
        self.footprints: dict[Key, Footprint] = {}

    def fit(self, keys: Iterable[Key]) -> bool:
        """Whether these sessions are within the budget together."""
        each = [self.footprints[key] for key in keys]
        total = sum(map(sum, each)) - max((activations for _, activations in each), default=0)
        return total <= self._budget and len(each) <= _MOST_KEPT

    def admits(self, key: Key) -> bool:
        """Whether a session fits beside those that it has not earned the place of."""
        staying = [other for other in self.kept if 2 * self.credits[other] > self.credits[key]]
        return self.fit([*staying, key])

    def make_room(self, *coming: Key) -> None:
        """Drops the sessions with the least credit until the budget holds. One with infinite credit stays."""
        for key in sorted(self.kept, key=self.credits.__getitem__):
            if not self.fit([*self.kept, *coming]) and self.credits[key] < math.inf:
                del self.kept[key], self.credits[key]
