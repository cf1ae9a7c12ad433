"""Cuts a shard's graph at its all-gathers into stages, between which the shards wait for each other.

    a = f(x)                 stage 0   writes a to KEPT, and s to its own row in GATHERED
    s = sum(a)               ---- all shards wait ----
    t = all_gather(s)        stage 1   reads a from KEPT, and all rows from GATHERED
    y = g(a, t)

The stages become the branches of one graph. As sessions of their own, each would keep its own scratch
memory, which would multiply a step's memory and leave none of it in the cache.

Large tensors also end a stage, with no waiting. They then lie in memory that is planned here: ONNX Runtime's
arena would take up to three times their room, and a concatenation of them needs no copy.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from netc.compiler.parallel.branches import choose
from netc.compiler.parallel.collectives import AllGather
from netc.compiler.parallel.memory_planning import Lifetime, aligned, plan_memory
from netc.compiler.passes.constant_folding import ConstantAnalysis
from netc.compiler.passes.scans import unreshaped
from netc.compiler.training.names import LOSS
from netc.spec.ir import dims
from netc.spec.ir.dims import Dim, Shape
from netc.spec.ir.graph import DType, Graph, Node, Value, replay, trace
from netc.spec.ir.primitives.leaves import Input, scalar
from netc.spec.ir.primitives.movement import Concat, Reshape, Transpose, is_zeros, reshape, zeros
from netc.spec.ir.primitives.products import MatMul
from netc.spec.ir.primitives.scan import Scan

# The input that says which stage to run.
STAGE = "stage/number"
# Memory for what one stage of a shard leaves to a later one, and for what all shards of a rank read.
KEPT, GATHERED = "stage/kept", "stage/gathered"
# A stage ends before it makes a second tensor of this many elements.
_LARGE = 1_500_000
# All branches have as many results as the one with most, and each takes time to load and to pass on.
_FEW_RESULTS = 10


class Place(NamedTuple):
    """Where a tensor lies: in KEPT, in GATHERED, or where the input or output of that name does."""

    memory: str
    offset: Dim
    shape: Shape


class Sharing(NamedTuple):
    """Values that one shard computes for all, in a first stage. They lie at the start of GATHERED."""

    size: int = 0
    offsets: Mapping[Value, int] = {}
    mine: Sequence[Value] = ()


class Stage(NamedTuple):
    # The shards wait for each other after each round.
    round: int
    # By the name of an input or output of the staged graph. A Value lies in KEPT.
    places: dict[str, Place | Value]
    # The other inputs that it reads.
    feeds: list[str]


class Staged(NamedTuple):
    graph: Graph
    stages: list[Stage]
    rounds: int = 1
    # The size of GATHERED.
    gathered: Dim = 0
    # By the round that each follows: the all-gathers among ranks. This rank's part is put in the first row.
    among_ranks: Mapping[int, Place] = {}
    # The first and last stage of each value in KEPT.
    lifetimes: Mapping[Value, tuple[int, int]] = {}
    # For the parts of a concatenation that are written straight into it: the whole, and the offset.
    within: Mapping[Value, tuple[Value, int]] = {}

    def plan_kept(self, sizes: Mapping[str, int]) -> tuple[dict[Value, int], int]:
        """Each value's offset in KEPT, and its size, once symbolic sizes have these values."""
        offsets, size = plan_memory(
            {y: Lifetime(dims.evaluate(room(y), sizes), *stages) for y, stages in self.lifetimes.items()}
        )
        return offsets | {part: offsets[whole] + start for part, (whole, start) in self.within.items()}, size


def in_stages(graph: Graph, stored: Collection[str], shard: int, sharing: Sharing) -> Staged:
    """A lowered gradient graph in stages. `stored` inputs and all outputs stay in one place."""
    feeds = {name: value for name, value in graph.inputs.items() if name not in stored}
    if any(isinstance(node.op, AllGather) for node in graph.nodes()):
        return _Cutter(graph, feeds, shard, sharing).staged()
    tensors = {name: value for name, value in (graph.inputs | graph.outputs).items() if name not in feeds}
    return Staged(graph, [Stage(0, {name: Place(name, 0, x.shape) for name, x in tensors.items()}, [*feeds])])


def _size(value: Value) -> Dim:
    return dims.product(value.shape)


def room(value: Value) -> Dim:
    return aligned(_size(value), value.dtype)


def _is_large(value: Value) -> bool:
    return isinstance(size := room(value), int) and size >= _LARGE


class _Cutter:
    def __init__(self, graph: Graph, feeds: dict[str, Value], shard: int, sharing: Sharing) -> None:
        self.name, self.feeds, self.dtype = graph.name, feeds, graph.outputs[LOSS].dtype
        self.constants = ConstantAnalysis(graph)
        self.gathered: Dim = sharing.size
        self.among_ranks: dict[int, Place] = {}
        # Where the values lie that some stage takes from outside itself, but for those in KEPT.
        self.places = {x: Place(name, 0, x.shape) for name, x in graph.inputs.items() if name not in feeds}
        # The stage that computes each value; -1 for those that no stage does.
        self.home: dict[Value, int] = dict.fromkeys(self.places, -1)
        # For each stage: its results with their places, unless they go to KEPT; and its round.
        self.writes: list[list[tuple[Value, Place | None]]] = [[]]
        self.rounds = [0]
        self.within: dict[Value, tuple[Value, int]] = {}
        if sharing.size:
            self._share(sharing)
        self._assign(graph, shard)
        for name, y in graph.outputs.items():
            self._hasten(y)
            self.writes[max(0, self.home.get(y, len(self.writes) - 1))].append((y, Place(name, 0, y.shape)))

    def _cut(self, waits: bool) -> None:
        self.writes.append([])
        self.rounds.append(self.rounds[-1] + 1 if waits else self.rounds[-1])

    def _share(self, sharing: Sharing) -> None:
        self.places |= {x: Place(GATHERED, offset, x.shape) for x, offset in sharing.offsets.items()}
        for y in sharing.mine:
            if len(self.writes[-1]) == _FEW_RESULTS:
                self._cut(waits=False)
            self.home[y] = len(self.writes) - 1
            self.writes[-1].append((y, self.places[y]))
        self.home |= {x: len(self.writes) - 1 for x in sharing.offsets if x not in self.home}
        self._cut(waits=True)

    def _hasten(self, y: Value) -> None:
        """Moves an output to the stage of its inputs. Else one stage would give all running statistics."""
        sources = [x for x in y.node.inputs if x not in self.feeds.values() and x not in self.constants]
        is_alone = len(y.node.outputs) == 1 and y not in self.within
        if (
            is_alone
            and sources
            and all(self.home.get(x, -1) >= 0 and x not in self.places for x in [y, *sources])
        ):
            self.home[y] = max(self.home[x] for x in sources)

    def _assign(self, graph: Graph, shard: int) -> None:
        nodes = trace(graph.outputs.values(), {*graph.inputs.values(), *self.home})
        as_is, is_full = read_as_is(nodes), False
        for node in nodes:
            if isinstance(node.op, AllGather):
                self._all_gather(node, node.op, shard)
                is_full = False
            elif node.output not in self.constants and not is_recomputed(node, as_is, self.dtype):
                if isinstance(node.op, Scan | Concat) and any(map(_is_large, node.outputs)):
                    if is_full:
                        self._cut(waits=False)
                    is_full = not self._joins_in_place(node, graph)
                stage = len(self.writes) - 1
                self.home |= {y: stage for y in node.outputs if y not in self.home}

    def _all_gather(self, node: Node, op: AllGather, shard: int) -> None:
        sent, start = unreshaped(node.inputs[0]), self.gathered
        self.gathered += room(node.output)
        self.places[node.output], self.home[node.output] = Place(GATHERED, start, node.output.shape), -1
        if op.among_ranks:
            self.among_ranks[self.rounds[-1]] = self.places[node.output]
        # All shards of a rank have the same to tell the other ranks.
        if shard == 0 or not op.among_ranks:
            self.writes[-1].append((sent, Place(GATHERED, start + shard * _size(sent), sent.shape)))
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
        offsets = accumulate([dims.fixed(_size(part), "a concatenation") for part in parts], initial=0)
        for part, offset in zip(parts, offsets, strict=False):
            self.within[part] = node.output, offset
            self.writes[self.home.setdefault(part, stage - 1)].append((part, None))
        self.home[node.output] = -1
        return True

    def _placed(self) -> set[Value]:
        """The values that have a place already, or will have one as or within a concatenation."""
        return {*self.places, *self.within, *[whole for whole, _ in self.within.values()]}

    def staged(self) -> Staged:
        reads = self._reads()
        slots = {
            f"stage/in{i}": Input(f"stage/in{i}", self.dtype, (dims.symbol(f"stage/size{i}"),))()
            for i in range(max(map(len, reads)))
        }
        names = [f"stage/out{i}" for i in range(max(map(len, self.writes)))]
        # Any stage may need a symbolic size, which it reads off one of these.
        sized = {name for name, x in self.feeds.items() if not isinstance(_size(x), int)}
        stages, cases = [], []
        for given, writes, turn in zip(reads, self.writes, self.rounds, strict=True):
            if not writes:
                continue
            new = {x: reshape(slot, x.shape) for x, slot in zip(given, slots.values(), strict=False)}
            nodes = trace([y for y, _ in writes], new)
            replay(nodes, new)
            cases.append([new[y] for y, _ in writes] + [scalar(0, self.dtype)] * (len(names) - len(writes)))
            places = {name: self.places.get(x, x) for name, x in zip(slots, given, strict=False)}
            places |= zip(names, [place or y for y, place in writes], strict=False)
            feeds = [name for name, x in self.feeds.items() if x.node in nodes or name in sized]
            stages.append(Stage(turn, places, feeds))
        number = Input(STAGE, "int64", ())()
        outputs = dict(zip(names, choose(number, cases), strict=True))
        graph = Graph(self.name, self.feeds | {STAGE: number} | slots, outputs)
        rounds, lifetimes = self.rounds[-1] + 1, self._lifetimes(reads)
        return Staged(graph, stages, rounds, self.gathered, self.among_ranks, lifetimes, self.within)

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

    def _lifetimes(self, reads: Sequence[Sequence[Value]]) -> dict[Value, tuple[int, int]]:
        wholes = {part: whole for part, (whole, _) in self.within.items()}
        uses = defaultdict(list)
        for stage, (given, writes) in enumerate(zip(reads, self.writes, strict=True)):
            for x in [*given, *[y for y, _ in writes]]:
                uses[wholes.get(x, x)].append(stage)
        kept = [wholes.get(y, y) for writes in self.writes for y, place in writes if place is None]
        return {y: (uses[y][0], uses[y][-1]) for y in kept}


def read_as_is(nodes: Iterable[Node]) -> set[Value]:
    """The values that some node other than a product reads. A product can read a matrix transposed."""
    return {x for node in nodes if not isinstance(node.op, MatMul) for x in node.inputs}


def is_recomputed(node: Node, as_is: Collection[Value], dtype: DType) -> bool:
    """Whether each stage that needs a node's results computes them itself, and none are kept in memory.

    That goes for reshapes and transposes that cost nothing, and for types other than the memory's `dtype`.
    """
    op, rank = node.op, node.output.rank
    swaps = isinstance(op, Transpose) and op.order == (*range(rank - 2), rank - 1, rank - 2)
    is_free = isinstance(op, Reshape) or (swaps and node.output not in as_is)
    return is_free or any(y.dtype != dtype for y in node.outputs)
