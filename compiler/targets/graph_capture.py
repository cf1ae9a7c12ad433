"""CUDA graph capture: a GPU records the kernels of one run, and later runs launch them all at once."""

from netc.compiler.passes.scans import unroll_scans
from netc.compiler.passes.simplify import simplify
from netc.spec.ir.graph import Graph, Node
from netc.spec.ir.primitives.scan import Scan

# Longer graphs take ONNX Runtime many seconds to load.
_MOST_UNROLLED_NODES = 8000


def can_capture(graph: Graph) -> bool:
    """A captured graph has fixed shapes and no loop."""
    fixed = all(isinstance(size, int) for x in graph.inputs.values() for size in x.shape)
    return fixed and not any(isinstance(node.op, Scan) for node in graph.nodes())


def without_loops(graph: Graph) -> Graph:
    """Each Scan becomes one copy of its body for each step, if that allows capture and is not too long."""
    scans = [node for node in graph.nodes() if isinstance(node.op, Scan)]
    if not scans or sum(map(_unrolled_nodes, scans)) > _MOST_UNROLLED_NODES:
        return graph
    unrolled = simplify(unroll_scans(graph, lambda node: True))
    return unrolled if can_capture(unrolled) else graph


def _unrolled_nodes(node: Node) -> float:
    if not isinstance(node.op, Scan):
        return 1
    steps = node.op.length(node)
    return steps * max(1, sum(map(_unrolled_nodes, node.op.body))) if isinstance(steps, int) else float("inf")
