"""Chooses the form of each recurrence: ONNX's fused operator, a Scan, or unrolled."""

from netc.compiler.rewrite import expand
from netc.compiler.scans import prune_scans, unroll_scans
from netc.spec.graph import Graph, Node
from netc.spec.primitives.recurrent import Recurrent
from netc.spec.primitives.scan import Scan

# Past this, loading the unrolled graph takes seconds.
_MOST_UNROLLED_NODES = 2_000


def faster_recurrence(graph: Graph) -> Graph:
    import os

    kinds = os.environ.get("EXP", "RNN")
    graph = expand(graph, lambda node: isinstance(node.op, Recurrent) and node.op.kind in kinds)

    def is_short(node: Node) -> bool:
        assert isinstance(node.op, Scan)
        steps = node.op.length(node)
        nested = any(isinstance(inner.op, Scan) for inner in node.op.body)
        return (
            bool(node.op.states)
            and not nested
            and isinstance(steps, int)
            and steps * len(node.op.body) <= int(os.environ.get("UNR", _MOST_UNROLLED_NODES))
        )

    return unroll_scans(prune_scans(graph), is_short)
