"""Loop fusion: runs chains of operators over large tensors piece by piece, so that pieces stay in the cache.

Standard operators do not fuse, so each step of a batch norm or a pool would go out to memory and back.
`Relu(x * a + b)` on [4096, 256] becomes a Scan over x as [16, 256, 256], whose body is `Relu(piece * a + b)`.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from netc.compiler.passes.constant_folding import ConstantAnalysis
from netc.compiler.passes.rewrite import rewrite
from netc.compiler.passes.scans import unreshaped
from netc.compiler.targets.cpu.blocked.kernels import Kernel, works_by_plane
from netc.compiler.targets.cpu.costs import expected_size
from netc.compiler.targets.cpu.hwnc import SumRows, fixed, sum_rows
from netc.spec.ir import dims
from netc.spec.ir.graph import Graph, Node, Value, made_by, replay
from netc.spec.ir.primitives.elementwise import Elementwise
from netc.spec.ir.primitives.indexing import Gather
from netc.spec.ir.primitives.leaves import placeholder
from netc.spec.ir.primitives.movement import Concat, Reshape, Split, replace_axis, reshape
from netc.spec.ir.primitives.products import as_rows
from netc.spec.ir.primitives.reductions import Reduce
from netc.spec.ir.primitives.scan import close
from netc.spec.ir.primitives.spatial.convolution import Conv
from netc.spec.ir.primitives.spatial.pooling import Pool

# The floats of one piece. Several tensors' pieces are in use at a time.
_PIECE = 65_536
# Smaller tensors stay in the cache whole.
_LARGE = 300_000
# A piece has to have this many rows for their sum to be much smaller than it.
_SUMMED_ROWS = 8


def fuse_loops(graph: Graph, sizes: Mapping[str, int]) -> Graph:
    if short := set(filter(_has_few_rows, graph.nodes())) - _after_own_convolutions(graph):
        graph = rewrite(graph, lambda node, inputs: _by_rows(node, inputs) if node in short else None)
    return _Fuser(graph, sizes).fused()


def _after_own_convolutions(graph: Graph) -> set[Node]:
    """The nodes that ONNX Runtime merges into a convolution with constant kernels, or keeps in its layout."""
    constants, merged = ConstantAnalysis(graph), set[Node]()
    for node in graph.nodes():
        follows = isinstance(node.op, Elementwise | Concat | Pool) and any(
            x.node in merged for x in node.inputs
        )
        if follows or (isinstance(node.op, Conv) and node.inputs[1] in constants):
            merged.add(node)
    return merged


def _has_few_rows(node: Node) -> bool:
    """Whether it works along a large tensor's last axis, and the first is too short to cut pieces from."""
    if not isinstance(node.op, Elementwise | Reduce):
        return False
    y = node.inputs[0] if isinstance(node.op, Reduce) else node.output
    floats = dims.product(y.shape)
    if y.rank < 3 or not isinstance(floats, int) or floats < _LARGE:
        return False
    if isinstance(node.op, Reduce):
        fits = node.op.axes == (y.rank - 1,)
    else:
        fits = all(x.shape[:-1] == y.shape[:-1] or dims.product(x.shape[:-1]) == 1 for x in node.inputs)
    return fits and fixed(y.shape)[_axis(y)] * _PIECE < floats


def _by_rows(node: Node, inputs: list[Value]) -> Value:
    op = replace(node.op, axes=(1,)) if isinstance(node.op, Reduce) else node.op
    return reshape(op(*[as_rows(x) if x.rank > 1 else x for x in inputs]), node.output.shape)


def _source(x: Value) -> Node:
    return unreshaped(x).node


def _axis(x: Value) -> int:
    """The axis to cut pieces along. That of a single image is its channels."""
    return int(x.rank == 4 and x.shape[0] == 1)


class _Fuser:
    """A piece is a run of a tensor's elements, whatever its shape, so reshapes are looked through."""

    def __init__(self, graph: Graph, sizes: Mapping[str, int]) -> None:
        self.graph, self.sizes = graph, sizes
        self.constants = ConstantAnalysis(graph)
        self.nodes = [node for node in graph.nodes() if not isinstance(node.op, Reshape)]
        merged = _after_own_convolutions(graph)
        # For each node that can work piece by piece: which of its inputs it reads in pieces.
        self.cut = {
            node: cut for node in self.nodes if node not in merged and (cut := self._cut_inputs(node))
        }
        self.readers: dict[Value, list[Node | None]] = defaultdict(list)
        for node in self.nodes:
            for x in node.inputs:
                self.readers[unreshaped(x)].append(node)
        for y in graph.outputs.values():
            self.readers[unreshaped(y)].append(None)
        self.new: dict[Value, Value] = {}

    def _floats(self, x: Value) -> int:
        return expected_size(dims.product(x.shape), self.sizes)

    def _cut_inputs(self, node: Node) -> list[bool] | None:
        op = node.op
        if works_by_plane(node):
            is_large = max(self._floats(node.inputs[0]), self._floats(node.output)) >= _LARGE
            return [True] * len(node.inputs) if is_large else None
        y = node.inputs[0] if isinstance(op, SumRows | Split | Reduce) else node.output
        if not y.shape or self._floats(y) < _LARGE or y in self.constants:
            return None
        axis = _axis(y)
        if not isinstance(y.shape[axis], int):
            return None
        if isinstance(op, Elementwise):
            # An operand of a lower rank could vary along a later axis.
            if any(x.rank == y.rank - axis != y.rank and x.shape[0] != 1 for x in node.inputs):
                return None
            return [x.rank == y.rank and x.shape[axis] == y.shape[axis] for x in node.inputs]
        if axis:
            return None
        match op:
            case Gather(0) if node.inputs[1].shape:
                return [False, True]
            case Concat(axis) | Split(_, axis) if axis:
                return [True] * len(node.inputs)
            case Reduce(_, (1,)) if y.rank == 2:
                return [True]
            case SumRows() if self._floats(node.output) * _SUMMED_ROWS <= _PIECE:
                return [True]
        return None

    def _pieces_from(self, node: Node) -> Iterator[Node]:
        """The nodes whose pieces this one could take as they are made."""
        for x, is_cut in zip(node.inputs, self.cut.get(node, ()), strict=False):
            if is_cut and _source(x) in self.cut and not isinstance(_source(x).op, SumRows):
                yield _source(x)

    def _groups(self) -> list[list[Node]]:
        """Each node joins the first loop that needs it. A Gather is repeated in every loop that reads it.

        A node's depth counts the whole tensors between it and the outputs, so no loop waits for itself.
        """
        depths: dict[Node, int] = defaultdict(int)
        for node in reversed(self.nodes):
            cuts = self.cut.get(node) or [False] * len(node.inputs)
            for x, is_cut in zip(node.inputs, cuts, strict=True):
                joins = is_cut and _source(x) in self.cut and not isinstance(_source(x).op, SumRows | Gather)
                depths[_source(x)] = max(depths[_source(x)], depths[node] + (not joins))
        groups: dict[Node, list[Node]] = {}
        for node in self.cut:
            group = groups[node] = [node]
            for source in self._pieces_from(node):
                if depths[source] == depths[node] and groups[source] is not group:
                    group, smaller = sorted([group, groups[source]], key=len, reverse=True)
                    group += smaller
                    groups |= dict.fromkeys(smaller, group)
        distinct = {id(group): group for group in groups.values()}
        return [sorted(group, key=lambda node: node.serial) for group in distinct.values()]

    def _with_gathers(self, group: list[Node]) -> list[Node]:
        sources = [source for node in group for source in self._pieces_from(node)]
        return [*dict.fromkeys(source for source in sources if isinstance(source.op, Gather)), *group]

    def _steps(self, group: list[Node]) -> int:
        """How many pieces to run the group in. 1 leaves it as it is."""
        nodes = self._with_gathers(group)
        tensors = [x for node in nodes for x, cut in zip(node.inputs, self.cut[node], strict=True) if cut]
        planes = [node.output.shape[1] // node.op.block for node in nodes if isinstance(node.op, Kernel)]
        rows = math.gcd(*[dims.fixed(n, "a loop") for n in [*planes, *[x.shape[_axis(x)] for x in tensors]]])
        wanted = max(map(self._floats, [*tensors, *[node.output for node in nodes]])) / _PIECE
        divisors = [n for n in range(1, min(rows, int(2 * wanted)) + 1) if rows % n == 0]
        steps = min(divisors, key=lambda n: abs(math.log(n / wanted)))
        return steps if len(nodes) > 1 and steps >= wanted / 4 else 1

    def fused(self) -> Graph:
        loops = {group[-1]: (group, steps) for group in self._groups() if (steps := self._steps(group)) > 1}
        if not loops:
            return self.graph
        last = {node: end for end, (group, _) in loops.items() for node in group}
        for node in self._in_order(last):
            if node in loops:
                self._loop(*loops[node])
            elif node.inputs:
                self.new |= {x: self._now(x) for x in node.inputs}
                replay([node], self.new)
        outputs = {name: self._now(y) for name, y in self.graph.outputs.items()}
        return Graph(self.graph.name, self.graph.inputs, outputs)

    def _now(self, x: Value) -> Value:
        return reshape(self.new.get(root := unreshaped(x), root), x.shape)

    def _in_order(self, last: Mapping[Node, Node]) -> Iterator[Node]:
        """The nodes as they were, with each loop in the place of its `last` one, and its readers after it."""
        awaited: dict[Node, set[Node]] = defaultdict(set)
        waiting: dict[Node, set[Node]] = defaultdict(set)
        for node in self.nodes:
            unit = last.get(node, node)
            for source in {last.get(_source(x), _source(x)) for x in node.inputs} - {unit}:
                awaited[unit].add(source)
                waiting[source].add(unit)
        ready = [(n.serial, n) for n in self.nodes if last.get(n, n) is n and not awaited[n]]
        while ready:
            _, node = heapq.heappop(ready)
            yield node
            for other in waiting[node]:
                awaited[other].remove(node)
                if not awaited[other]:
                    heapq.heappush(ready, (other.serial, other))

    def _loop(self, group: Sequence[Node], steps: int) -> None:
        pieces: dict[Value, Value] = {}
        sequences: dict[Value, Value] = {}

        def piece(x: Value) -> Value:
            root, shape = unreshaped(x), replace_axis(x.shape, _axis(x), x.shape[_axis(x)] // steps)
            if root not in pieces:
                pieces[root] = placeholder(x, shape)
                sequences[pieces[root]] = reshape(self._now(root), (steps, *shape))
            return reshape(pieces[root], shape)

        for node in self._with_gathers(list(group)):
            with made_by(node.origin):
                inputs = [
                    piece(x) if cut else self._now(x)
                    for x, cut in zip(node.inputs, self.cut[node], strict=True)
                ]
                pieces.update(zip(node.outputs, Node(node.op, inputs).outputs, strict=True))
        members = set(group)
        results = [y for node in group for y in node.outputs if not members.issuperset(self.readers[y])]
        with made_by(group[-1].origin):
            _, stacked = close({}, sequences, [], [pieces[y] for y in results], False, False)
            for y, parts in zip(results, stacked, strict=True):
                is_sum = isinstance(y.op, SumRows)
                self.new[y] = (
                    sum_rows(reshape(parts, (steps, y.shape[1]))) if is_sum else reshape(parts, y.shape)
                )
