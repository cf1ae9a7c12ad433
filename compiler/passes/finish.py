"""The last passes of every target."""

from netc.compiler.passes.long_sums import stage_fused_sums, stage_sums
from netc.compiler.passes.rewrite import expand
from netc.compiler.passes.scans import prune_scans, unreshaped, unroll_scans
from netc.compiler.passes.simplify import simplify
from netc.spec.ir.graph import Graph


def finish(graph: Graph) -> Graph:
    """Legalisation: leaves only primitives that ONNX has. `Average(s, n)` becomes `s / n`."""
    graph = expand(stage_fused_sums(graph), lambda node: node.op.has("expand") and not node.op.emits(node))
    return simplify(unroll_scans(prune_scans(stage_sums(graph))))


def bare_outputs(graph: Graph) -> Graph:
    """For a caller that wants the outputs' numbers in any shape: `y = Reshape(x)` becomes `y = x`."""
    return Graph(graph.name, graph.inputs, {name: unreshaped(value) for name, value in graph.outputs.items()})
