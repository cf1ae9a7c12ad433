"""Writes recurrent layers as ONNX's fused operators."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from netc.compiler.passes.rewrite import Results, rewrite, use_counts
from netc.spec.ir import dims
from netc.spec.ir.graph import Graph, Node, Value
from netc.spec.ir.primitives.elementwise import cast, where
from netc.spec.ir.primitives.indexing import Gather
from netc.spec.ir.primitives.leaves import Iota, vector
from netc.spec.ir.primitives.movement import along, concat, reshape
from netc.spec.ir.primitives.products import as_rows
from netc.spec.ir.primitives.recurrent import Recurrent
from netc.spec.ir.primitives.scan import within_lengths

# Enough to shut a gate, and still finite in float16.
_SATURATING = 1e4


def fuse_recurrence(
    graph: Graph, has_kernel: Callable[[Recurrent], bool] = lambda op: True, trusts_lengths: bool = True
) -> Graph:
    """`Recurrent(x, ...)`, which would expand into a Scan, becomes one LSTM, GRU or RNN operator."""
    uses = use_counts(graph)

    def rule(node: Node, inputs: list[Value]) -> Results:
        op = node.op
        if not isinstance(op, Recurrent) or op.unroll or not has_kernel(op):
            return None
        if not trusts_lengths and inputs[-1].dtype == "int64":
            return _past_the_ends(op, inputs, op.kind == "LSTM" and uses[node.outputs[2]] > 0)
        return op.fused(*inputs)

    return rewrite(graph, rule)


def _past_the_ends(op: Recurrent, inputs: Sequence[Value], keep_cell: bool) -> list[Value]:
    """The layer, in a form that is also right if the operator runs on through the padding.

    OpenVINO's does, silently, whenever a size is symbolic.
    """
    x, w_in, *others, lengths = inputs
    steps, batch, _ = x.shape
    times, examples = along(Iota(steps)(), 0, 2), Iota(batch)()
    real = within_lengths(steps, lengths)
    mask = cast(reshape(real, (steps, batch, 1)))

    def at(sequence: Value, time: Value) -> Value:
        return Gather(0)(as_rows(sequence), time * batch + examples)

    def in_order(sequence: Value) -> Value:
        return at(sequence, where(real, lengths - 1 - times, times)) if op.reverse else sequence

    x = in_order(x)
    if keep_cell:
        # One more feature shuts the input gate and opens the forget gate in the padding.
        units = dims.fixed(w_in.shape[0], "a weight's shape") // 4
        x = concat([x, (1 - mask) * _SATURATING], 2)
        w_in = concat([w_in, along(vector([-1] * units + [1] * units + [0] * 2 * units), 0, 2)], 1)
    y, _, *cell = replace(op, reverse=False).fused(x, w_in, *others, lengths)
    return [in_order(y) * mask, at(y, lengths - 1), *cell]
