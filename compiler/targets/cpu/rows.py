"""Rewrites of nodes that treat each row of a sequence by itself: dense layers, layer norm and arithmetic."""

from netc.compiler.passes.rewrite import Results, rewrite, use_counts
from netc.spec.ir.graph import Graph, Node, Value
from netc.spec.ir.primitives.elementwise import Elementwise
from netc.spec.ir.primitives.movement import Slice, reshape
from netc.spec.ir.primitives.normalization import Standardize
from netc.spec.ir.primitives.products import Linear, as_rows


def _is_layer_norm(node: Node) -> bool:
    return isinstance(node.op, Standardize) and len(node.inputs) > 1


def _with_steps(node: Node) -> list[Value]:
    """The inputs that have a row for each step of the result."""
    inputs = node.inputs if isinstance(node.op, Elementwise) else node.inputs[:1]
    return [x for x in inputs if x.shape[-2:-1] == node.output.shape[1:2]]


def flat_layer_norms(graph: Graph) -> Graph:
    """Takes each as a matrix. Else ONNX Runtime merges it with a sum, into a far slower kernel."""

    def rule(node: Node, inputs: list[Value]) -> Results:
        if not (_is_layer_norm(node) and node.output.rank == 3):
            return None
        return reshape(node.op(as_rows(inputs[0]), *inputs[1:]), node.output.shape)

    return rewrite(graph, rule) if any(map(_is_layer_norm, graph.nodes())) else graph


def slice_early(graph: Graph) -> Graph:
    """Computes only the steps that are read: `Linear(x)[:, :1]` becomes `Linear(x[:, :1])`.

    A transformer that classifies by one token then runs its last dense layers for that token alone.
    """
    # For each value of which all readers want the same steps: the slice that takes them.
    wanted: dict[Value, Slice] = {}
    unread, early = use_counts(graph), set()
    for node in reversed(graph.nodes()):
        op, y = node.op, node.output
        if y.rank != 3:
            continue
        if isinstance(op, Slice) and [axis for axis, _, _ in op.bounds] == [1]:
            cut = op
        elif y in wanted and not unread[y] and (isinstance(op, Elementwise | Linear) or _is_layer_norm(node)):
            cut = wanted[y]
            early.add(y)
        else:
            continue
        for x in node.inputs if op is cut else _with_steps(node):
            if x.rank == 3:
                unread[x] -= wanted.setdefault(x, cut).bounds == cut.bounds
    parts: dict[Value, Value] = {}

    def rule(node: Node, inputs: list[Value]) -> Results:
        if isinstance(node.op, Slice) and node.inputs[0] in early:
            return parts[node.inputs[0]]
        if node.output in early:
            cut, inputs = wanted[node.output], list(inputs)
            for i, x in enumerate(node.inputs):
                if x in _with_steps(node):
                    inputs[i] = parts.get(x) or cut(reshape(inputs[i], (1,) * (3 - x.rank) + x.shape))
            parts[node.output] = node.op(*inputs)
        return None

    return rewrite(graph, rule) if early else graph
