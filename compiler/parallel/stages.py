"""Cuts a shard's graph at its exchanges, into stages between which the threads wait for each other.

The stages become the branches of one graph. As sessions of their own, each would keep its own scratch
memory, which would multiply a step's memory and leave none of it in the cache.

Large tensors also end a stage, with no waiting. They then lie in memory that is laid out here: ONNX Runtime's
arena would take up to three times their room, and a concatenation of them needs no copy.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from netc.compiler.parallel.branches import choose
from netc.compiler.parallel.collectives import AllGather
from netc.compiler.parallel.memory_planning import Need, allot
from netc.compiler.passes.constant_folding import ConstantAnalysis
from netc.compiler.passes.scans import unreshaped
from netc.spec.ir import dims
from netc.spec.ir.graph import Graph, Node, Value, replay, trace
from netc.spec.ir.primitives.leaves import Input, scalar
from netc.spec.ir.primitives.movement import Concat, Reshape, Transpose, is_zeros, reshape, zeros
from netc.spec.ir.primitives.products import MatMul
from netc.spec.ir.primitives.scan import Scan

# The input that says which stage to run.
STAGE = "stage/number"
# Memory for what one stage of a shard leaves to a later one, and for what all shards exchange.
KEPT, EXCHANGED = "stage/kept", "stage/exchanged"
# Each tensor starts on a cache line.
_LINE = 16
# A stage ends before it makes a second tensor of this many floats.
_LARGE = 1_500_000
# All branches have as many results as the one with most, and each takes time to load and to pass on.
_FEW_RESULTS = 10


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
    # The threads wait for each other after each round.
    round: int
    # By the name of an input or output of the cut graph.
    places: dict[str, Place]
    # The other inputs that it reads.
    feeds: list[str]


class Staged(NamedTuple):
    graph: Graph
    stages: list[Stage]
    rounds: int
    # The floats of KEPT and EXCHANGED.
    floats: dict[str, int]


def in_stages(graph: Graph, stored: Collection[str], shard: int, sharing: Sharing) -> Staged:
    """All sizes are fixed, if there is an exchange. `stored` inputs and all outputs stay in one place."""
    feeds = {name: value for name, value in graph.inputs.items() if name not in stored}
    if not any(isinstance(node.op, AllGather) for node in graph.nodes()):
        tensors = {name: value for name, value in (graph.inputs | graph.outputs).items() if name not in feeds}
        places = {name: Place(name, 0, _shape(value)) for name, value in tensors.items()}
        return Staged(graph, [Stage(0, places, list(feeds))], 1, {})
    return _Cutter(graph, feeds, shard, sharing).staged()


def _shape(value: Value) -> tuple[int, ...]:
    return tuple(dims.fixed(size, "a stage") for size in value.shape)


def _size(value: Value) -> int:
    return math.prod(_shape(value))


def room(value: Value) -> int:
    return -(-_size(value) // _LINE) * _LINE


class _Cutter:
    def __init__(self, graph: Graph, feeds: dict[str, Value], shard: int, sharing: Sharing) -> None:
        self.name, self.feeds = graph.name, feeds
        self.floats = {KEPT: 0, EXCHANGED: sharing.floats}
        # Where the values lie that some stage takes from outside itself. Those in KEPT get theirs last.
        self.places = {x: Place(name, 0, _shape(x)) for name, x in graph.inputs.items() if name not in feeds}
        # The stage that computes each value.
        self.home: dict[Value, int] = dict.fromkeys(self.places, -1)
        # For each stage: its results with their places, unless they go to KEPT; and its round.
        self.writes: list[list[tuple[Value, Place | None]]] = [[]]
        self.rounds = [0]
        # For the parts of a concatenation that are written straight into it: the whole, and the offset.
        self.within: dict[Value, tuple[Value, int]] = {}
        if sharing.floats:
            self._share(sharing)
        self._assign(graph, shard)
        for name, y in graph.outputs.items():
            self._hasten(y)
            self.writes[max(0, self.home.get(y, len(self.writes) - 1))].append((y, Place(name, 0, _shape(y))))

    def _cut(self, waits: bool) -> None:
        self.writes.append([])
        self.rounds.append(self.rounds[-1] + waits)

    def _share(self, sharing: Sharing) -> None:
        self.places |= {x: Place(EXCHANGED, offset, _shape(x)) for x, offset in sharing.offsets.items()}
        for y in sharing.mine:
            if len(self.writes[-1]) == _FEW_RESULTS:
                self._cut(waits=False)
            self.home[y] = len(self.writes) - 1
            self.writes[-1].append((y, self.places[y]))
        self.home |= {x: len(self.writes) - 1 for x in sharing.offsets if x not in self.home}
        self._cut(waits=True)

    def _hasten(self, y: Value) -> None:
        """Moves an output to the stage of its inputs. Else one stage would give all running statistics."""
        sources = [x for x in y.node.inputs if x not in self.feeds.values()]
        is_alone = len(y.node.outputs) == 1 and y not in self.within
        if (
            is_alone
            and sources
            and all(self.home.get(x, -1) >= 0 and x not in self.places for x in [y, *sources])
        ):
            self.home[y] = max(self.home[x] for x in sources)

    def _assign(self, graph: Graph, shard: int) -> None:
        nodes = trace(graph.outputs.values(), {*graph.inputs.values(), *self.home})
        statics, as_is, is_full = ConstantAnalysis(graph), read_as_is(nodes), False
        for node in nodes:
            if isinstance(node.op, AllGather):
                self._exchange(node, shard)
                is_full = False
            elif node.output not in statics and not is_made_again(node, as_is):
                if isinstance(node.op, Scan | Concat) and max(map(room, node.outputs)) >= _LARGE:
                    if is_full:
                        self._cut(waits=False)
                    is_full = not self._joins_in_place(node, graph)
                stage = len(self.writes) - 1
                self.home |= {y: stage for y in node.outputs if y not in self.home}

    def _exchange(self, node: Node, shard: int) -> None:
        sent, start = unreshaped(node.inputs[0]), self.floats[EXCHANGED]
        self.floats[EXCHANGED] += room(node.output)
        self.writes[-1].append((sent, Place(EXCHANGED, start + shard * _size(sent), _shape(sent))))
        self.places[node.output], self.home[node.output] = Place(EXCHANGED, start, _shape(node.output)), -1
        self._cut(waits=True)

    def _joins_in_place(self, node: Node, graph: Graph) -> bool:
        """Has earlier stages write the parts of a concatenation side by side, if they can."""
        parts, stage = [unreshaped(x) for x in node.inputs], len(self.writes) - 1
        if not isinstance(node.op, Concat) or node.op.axis or node.output in graph.outputs.values():
            return False
        # A row of zeros may be part of many, so each gets its own.
        parts = [
            zeros(x.shape) if is_zeros(part) else part for x, part in zip(node.inputs, parts, strict=True)
        ]
        made = [part for part in parts if not is_zeros(part)]
        if (
            not stage
            or len(set(made) - self._placed()) < len(made)
            or any(self.home.get(x, stage) == stage for x in made)
        ):
            return False
        for part, offset in zip(parts, accumulate(map(_size, parts), initial=0), strict=False):
            self.within[part] = node.output, offset
            self.writes[self.home.setdefault(part, stage - 1)].append((part, None))
        self.home[node.output] = -1
        return True

    def _placed(self) -> set[Value]:
        """The values that have a place already, or will have one as or within a concatenation."""
        return {*self.places, *self.within, *[whole for whole, _ in self.within.values()]}

    def _whole(self, x: Value) -> Value:
        return self.within[x][0] if x in self.within else x

    def staged(self) -> Staged:
        reads = self._reads()
        self._allot(reads)
        slots = [
            Input(f"stage/in{i}", "float32", (dims.symbol(f"in{i}"),))() for i in range(max(map(len, reads)))
        ]
        names = [f"stage/out{i}" for i in range(max(map(len, self.writes)))]
        stages, cases = [], []
        for given, writes, turn in zip(reads, self.writes, self.rounds, strict=True):
            if not writes:
                continue
            new = {x: reshape(slot, x.shape) for x, slot in zip(given, slots, strict=False)}
            nodes = trace([y for y, _ in writes], new)
            replay(nodes, new)
            cases.append([new[y] for y, _ in writes] + [scalar(0)] * (len(names) - len(writes)))
            places = {f"stage/in{i}": self.places[x]._replace(shape=(_size(x),)) for i, x in enumerate(given)}
            places |= zip(names, [place or self.places[y] for y, place in writes], strict=False)
            stages.append(Stage(turn, places, [name for name, x in self.feeds.items() if x.node in nodes]))
        number = Input(STAGE, "int64", ())()
        inputs = self.feeds | {STAGE: number} | {f"stage/in{i}": slot for i, slot in enumerate(slots)}
        outputs = dict(zip(names, choose(number, cases), strict=True))
        return Staged(Graph(self.name, inputs, outputs), stages, self.rounds[-1] + 1, self.floats)

    def _reads(self) -> list[list[Value]]:
        """What each stage takes from outside itself. Those before it are to write that."""
        reads, kept = [], self._placed()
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
                    self.writes[self.home[x]].append((x, None))
        return reads[::-1]

    def _allot(self, reads: Sequence[Sequence[Value]]) -> None:
        uses = defaultdict(list)
        for stage, (given, writes) in enumerate(zip(reads, self.writes, strict=True)):
            for x in [*given, *[y for y, _ in writes]]:
                uses[self._whole(x)].append(stage)
        wholes = [self._whole(y) for writes in self.writes for y, place in writes if place is None]
        offsets, self.floats[KEPT] = allot({y: Need(room(y), uses[y][0], uses[y][-1]) for y in wholes})
        offsets |= {part: offsets[whole] + offset for part, (whole, offset) in self.within.items()}
        self.places |= {y: Place(KEPT, offset, _shape(y)) for y, offset in offsets.items()}


def read_as_is(nodes: Iterable[Node]) -> set[Value]:
    """The inputs of all but products, which can read a matrix transposed."""
    return {x for node in nodes if not isinstance(node.op, MatMul) for x in node.inputs}


def is_made_again(node: Node, as_is: Collection[Value]) -> bool:
    """By each stage that needs it: what is free within a graph, and what the float32 memory cannot hold."""
    op, rank = node.op, node.output.rank
    swaps = isinstance(op, Transpose) and op.order == (*range(rank - 2), rank - 1, rank - 2)
    is_free = isinstance(op, Reshape) or (swaps and node.output not in as_is)
    return is_free or any(y.dtype != "float32" for y in node.outputs)
