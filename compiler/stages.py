"""Cuts a shard's graph at its exchanges, into stages between which the threads wait for each other.

The stages become the branches of one graph. As sessions of their own, each would keep its own scratch
memory, which would multiply a step's memory and leave none of it in the cache.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from netc.compiler.choice import choose
from netc.compiler.constants import Statics
from netc.compiler.exchange import Exchange
from netc.compiler.scans import unreshaped
from netc.spec import dims
from netc.spec.graph import Graph, Node, Value, replay, trace
from netc.spec.primitives.leaves import Input, scalar
from netc.spec.primitives.movement import Concat, Reshape, Transpose, reshape
from netc.spec.primitives.products import MatMul

# The input that says which stage to run.
STAGE = "stage/number"
# Memory for what one stage of a shard leaves to a later one, and for what all shards exchange.
KEPT, EXCHANGED = "stage/kept", "stage/exchanged"
# Each tensor starts on a cache line.
_LINE = 16


class Place(NamedTuple):
    """Where a tensor lies: in KEPT, in EXCHANGED, or where the input or output of that name does."""

    memory: str
    offset: int
    shape: tuple[int, ...]


class Sharing(NamedTuple):
    """Values that one shard computes for all, in a stage before the others."""

    # Of EXCHANGED, where they come first.
    floats: int = 0
    offsets: Mapping[Value, int] = {}
    mine: Sequence[Value] = ()


class Stage(NamedTuple):
    # By the name of an input or output of the cut graph.
    places: dict[str, Place]
    # The other inputs that it reads.
    feeds: list[str]


class Staged(NamedTuple):
    graph: Graph
    stages: list[Stage]
    # The floats of KEPT and EXCHANGED.
    floats: dict[str, int]


def in_stages(graph: Graph, stored: Collection[str], shard: int, sharing: Sharing) -> Staged:
    """All sizes are fixed, if there is an exchange. `stored` inputs and all outputs stay in one place."""
    feeds = {name: value for name, value in graph.inputs.items() if name not in stored}
    if not any(isinstance(node.op, Exchange) for node in graph.nodes()):
        tensors = {name: value for name, value in (graph.inputs | graph.outputs).items() if name not in feeds}
        places = {name: Place(name, 0, _shape(value)) for name, value in tensors.items()}
        return Staged(graph, [Stage(places, list(feeds))], {})
    return _Cutter(graph, feeds, shard, sharing).staged()


def _shape(value: Value) -> tuple[int, ...]:
    return tuple(dims.fixed(size, "a stage") for size in value.shape)


def room(value: Value) -> int:
    return -(-math.prod(_shape(value)) // _LINE) * _LINE


class _Cutter:
    def __init__(self, graph: Graph, feeds: dict[str, Value], shard: int, sharing: Sharing) -> None:
        self.name, self.feeds = graph.name, feeds
        self.floats = {KEPT: 0, EXCHANGED: sharing.floats}
        # Where the values lie that some stage takes from outside itself.
        self.places = {x: Place(name, 0, _shape(x)) for name, x in graph.inputs.items() if name not in feeds}
        self.writes: list[list[tuple[Value, Place]]] = [[]]
        # The stage that computes each value.
        self.home: dict[Value, int] = dict.fromkeys(self.places, -1)
        if sharing.floats:
            self.places |= {x: Place(EXCHANGED, offset, _shape(x)) for x, offset in sharing.offsets.items()}
            self.home |= dict.fromkeys(sharing.offsets, 0)
            # ONNX Runtime refuses a run without outputs, so a shard with no share writes into free memory.
            idle = [(scalar(0), Place(KEPT, 0, ()))]
            self.writes.insert(0, [(y, self.places[y]) for y in sharing.mine] or idle)
        nodes = trace(graph.outputs.values(), {*graph.inputs.values(), *sharing.offsets})
        statics, as_is = Statics(graph), read_as_is(nodes)
        for node in nodes:
            if isinstance(node.op, Exchange):
                self._exchange(node, shard)
            elif node.output not in statics and not is_made_again(node, as_is):
                self.home |= {y: len(self.writes) - 1 for y in node.outputs if y not in self.home}
        for name, y in graph.outputs.items():
            self.writes[max(0, self.home.get(y, len(self.writes) - 1))].append((y, Place(name, 0, _shape(y))))

    def _exchange(self, node: Node, shard: int) -> None:
        sent, start = unreshaped(node.inputs[0]), self.floats[EXCHANGED]
        self.floats[EXCHANGED] += room(node.output)
        self.writes[-1].append(
            (sent, Place(EXCHANGED, start + shard * math.prod(_shape(sent)), _shape(sent)))
        )
        self.places[node.output], self.home[node.output] = Place(EXCHANGED, start, _shape(node.output)), -1
        self.writes.append([])

    def staged(self) -> Staged:
        reads = self._reads()
        self._allot(reads)
        slots = [
            Input(f"stage/in{i}", "float32", (dims.symbol(f"in{i}"),))() for i in range(max(map(len, reads)))
        ]
        names = [f"stage/out{i}" for i in range(max(map(len, self.writes)))]
        stages, cases = [], []
        for given, writes in zip(reads, self.writes, strict=True):
            new = {x: reshape(slot, x.shape) for x, slot in zip(given, slots, strict=False)}
            nodes = trace([y for y, _ in writes], new)
            replay(nodes, new)
            cases.append([new[y] for y, _ in writes] + [scalar(0)] * (len(names) - len(writes)))
            places = {
                f"stage/in{i}": self.places[x]._replace(shape=(math.prod(_shape(x)),))
                for i, x in enumerate(given)
            }
            places |= zip(names, [place for _, place in writes], strict=False)
            stages.append(Stage(places, [name for name, x in self.feeds.items() if x.node in nodes]))
        number = Input(STAGE, "int64", ())()
        inputs = self.feeds | {STAGE: number} | {f"stage/in{i}": slot for i, slot in enumerate(slots)}
        outputs = dict(zip(names, choose(number, cases), strict=True))
        return Staged(Graph(self.name, inputs, outputs), stages, self.floats)

    def _reads(self) -> list[list[Value]]:
        """What each stage takes from outside itself. Those before it are to write that."""
        reads, kept = [], set(self.places)
        earlier = set(self.home)
        by_stage = defaultdict(list)
        for value, stage in self.home.items():
            by_stage[stage].append(value)
        for stage, writes in reversed(list(enumerate(self.writes))):
            earlier.difference_update(by_stage[stage])
            results = [y for y, _ in writes]
            needed = [x for node in trace(results, earlier) for x in node.inputs] + results
            reads.append([x for x in dict.fromkeys(needed) if x in earlier])
            for x in reads[-1]:
                if x not in kept:
                    kept.add(x)
                    self.writes[self.home[x]].append((x, Place(KEPT, 0, _shape(x))))
        return reads[::-1]

    def _allot(self, reads: Sequence[Sequence[Value]]) -> None:
        """Gives each kept value the first room that is free from its own stage to that of its last reader."""
        last = {x: stage for stage, values in enumerate(reads) for x in values}
        wholes = self._drop_starts()
        for x, whole in wholes.items():
            last[whole] = max(last[whole], last[x])
        live: list[tuple[int, int, int]] = []
        for stage, writes in enumerate(self.writes):
            live = [room for room in live if room[2] >= stage]
            for index, (y, place) in enumerate(writes):
                if place.memory != KEPT:
                    continue
                start = 0
                for begin, end, _ in sorted(live):
                    if begin - start >= room(y):
                        break
                    start = end
                live.append((start, start + room(y), last.get(y, stage)))
                self.floats[KEPT] = max(self.floats[KEPT], start + room(y))
                self.places[y] = place._replace(offset=start)
                writes[index] = y, self.places[y]
        self.places |= {x: self.places[whole]._replace(shape=_shape(x)) for x, whole in wholes.items()}

    def _drop_starts(self) -> dict[Value, Value]:
        """Keeps no value that a kept one starts with, as an image with its row of zeros does. Gives those."""
        wholes = {}
        for writes in self.writes:
            kept = {y for y, place in writes if place.memory == KEPT}
            for y in sorted(kept, key=lambda y: -y.node.serial):
                is_joined = isinstance(y.op, Concat) and y.op.axis == 0 and y not in wholes
                if is_joined and (start := unreshaped(y.node.inputs[0])) in kept:
                    wholes[start] = y
            writes[:] = [(y, place) for y, place in writes if place.memory != KEPT or y not in wholes]
        return wholes


def read_as_is(nodes: Iterable[Node]) -> set[Value]:
    """The inputs of all but products, which can read a matrix transposed."""
    return {x for node in nodes if not isinstance(node.op, MatMul) for x in node.inputs}


def is_made_again(node: Node, as_is: Collection[Value]) -> bool:
    """By each stage that needs it: what is free within a graph, and what the float32 memory cannot hold."""
    op, rank = node.op, node.output.rank
    swaps = isinstance(op, Transpose) and op.order == (*range(rank - 2), rank - 1, rank - 2)
    is_free = isinstance(op, Reshape) or (swaps and node.output not in as_is)
    return is_free or any(y.dtype != "float32" for y in node.outputs)
