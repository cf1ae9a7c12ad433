"""The passes of the cpu target, in order."""

from collections.abc import Mapping

from netc.compiler.cpu.columns import to_columns
from netc.compiler.cpu.convolutions import Timer
from netc.compiler.cpu.elementwise import faster_elementwise
from netc.compiler.cpu.layout import to_rows
from netc.compiler.cpu.loops import in_loops
from netc.compiler.cpu.plan import Plan
from netc.compiler.cpu.recurrence import faster_recurrence, regroup_products
from netc.compiler.rewrite import expand, merge_duplicates
from netc.compiler.simplify import simplify
from netc.spec.graph import Graph
from netc.spec.primitives.normalization import BatchNormGradient, BatchStatisticsNorm, LocalResponse
from netc.spec.primitives.products import Linear, OuterSum


def lower_for_cpu(graph: Graph, sizes: Mapping[str, int], timer: Timer | None, threads: int) -> Graph:
    graph = _prepared(faster_recurrence(graph, sizes, threads))
    graph = to_rows(graph, Plan(graph, sizes, timer, threads))
    graph = expand(graph, lambda node: isinstance(node.op, Linear | OuterSum) and not node.op.spells(node))
    graph = to_columns(regroup_products(simplify(graph), sizes), sizes)
    # Threads inside operators gain nothing on pieces as small as these.
    return in_loops(simplify(graph), sizes) if threads == 1 else graph


def _prepared(graph: Graph) -> Graph:
    """The graph in primitives that have a form in the row layout."""
    graph = expand(
        graph, lambda node: isinstance(node.op, BatchStatisticsNorm | BatchNormGradient | LocalResponse)
    )
    return merge_duplicates(faster_elementwise(graph))


def chosen_methods(
    graph: Graph, sizes: Mapping[str, int], timer: Timer | None, threads: int
) -> dict[str, str]:
    """How each convolution will be computed, by its layer's path."""
    plan = Plan(_prepared(graph), sizes, timer, threads)
    return {
        node.origin.path: str(plan.methods[node]) if node in plan.in_rows else "direct"
        for node in reversed(plan.nodes)
        if node in plan.methods and node.origin
    }
