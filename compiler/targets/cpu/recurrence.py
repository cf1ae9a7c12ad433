"""Chooses the form of each recurrence: ONNX's fused operator, a Scan, or unrolled."""

from collections.abc import Mapping

from netc.compiler.passes.constant_folding import ConstantAnalysis
from netc.compiler.passes.rewrite import Results, expand, rewrite, use_counts
from netc.compiler.passes.scans import prune_scans, unroll_scans
from netc.compiler.targets.cpu.costs import expected_size
from netc.spec.ir.graph import Graph, Node, Value
from netc.spec.ir.primitives.leaves import scalar
from netc.spec.ir.primitives.movement import Split, along, broadcast, concat, is_zeros, split
from netc.spec.ir.primitives.products import Linear
from netc.spec.ir.primitives.recurrent import Recurrent
from netc.spec.ir.primitives.scan import Scan

# Past this, loading the unrolled graph takes seconds.
_MOST_UNROLLED_NODES = 3_000
# Past this, joining the steps' results costs more than a Scan's own overhead.
_MOST_UNROLLED_STEPS = 64
# With this many rows and columns, a product is long enough to be worth a node of its own.
_ROWS = 16
_COLUMNS = 64


def faster_recurrence(graph: Graph, sizes: Mapping[str, int], threads: int) -> Graph:
    """A large `Recurrent` becomes a Scan of its cell, and a short Scan one copy of that for each step."""

    def unfused(node: Node) -> bool:
        if not isinstance(node.op, Recurrent):
            return False
        steps, batch, units = node.output.shape
        short = isinstance(steps, int) and steps <= _MOST_UNROLLED_STEPS
        padded = len(node.inputs) > 5 + node.op.state_count
        large = expected_size(batch, sizes) >= _ROWS and expected_size(units, sizes) >= _COLUMNS
        # ONNX Runtime's RNN kernel is several times slower than a product and a tanh per step.
        # Its other two share a batch among threads, which the many short operators of a step cannot.
        return large and (node.op.kind == "RNN" or (short and not padded and threads == 1))

    return unroll_scans(prune_scans(expand(graph, unfused)), _is_short)


def _is_short(node: Node) -> bool:
    op = node.op
    assert isinstance(op, Scan)
    steps = op.length(node)
    if not op.states or not isinstance(steps, int) or any(isinstance(inner.op, Scan) for inner in op.body):
        return False
    return steps <= _MOST_UNROLLED_STEPS and steps * len(op.body) <= _MOST_UNROLLED_NODES


def regroup_products(graph: Graph, sizes: Mapping[str, int]) -> Graph:
    """Computes each part of a product with constant weights where it is needed, instead of copying it there.

    An unrolled step's `Split(h @ u + x @ w + b)` becomes `[h, x, 1] @ [u, w, b]` for each gate.
    """
    constants, uses = ConstantAnalysis(graph), use_counts(graph)

    def stored(y: Value) -> bool:
        inputs = y.node.inputs
        return (
            isinstance(y.op, Linear)
            and y.rank == 2
            and len(inputs) == 3
            and all(x in constants for x in inputs[1:])
        )

    def rule(node: Node, inputs: list[Value]) -> Results:
        op = node.op
        if not isinstance(op, Split | Linear) or uses[node.inputs[-1]] != 1 or not stored(inputs[-1]):
            return None
        x, matrix, bias = inputs[-1].node.inputs
        if isinstance(op, Linear):
            if len(inputs) < 3 or inputs[1] not in constants:
                return None
            if is_zeros(state := inputs[0]):
                return inputs[2]
            # A column of ones brings the bias in for less than the pass that Gemm spends on it.
            ones = broadcast(scalar(1), (x.shape[0], 1))
            return op(concat([state, x, ones], 1), concat([inputs[1], matrix, along(bias, 0, 2)], 1))
        rows, columns = (min(expected_size(y.shape[axis], sizes) for y in node.outputs) for axis in (0, 1))
        if rows < _ROWS or columns < _COLUMNS:
            return None
        if op.axis == 0:
            return [Linear()(part, matrix, bias) for part in split(x, op.sizes, 0)]
        return [
            Linear()(x, *part)
            for part in zip(split(matrix, op.sizes, 0), split(bias, op.sizes, 0), strict=True)
        ]

    return rewrite(graph, rule)
