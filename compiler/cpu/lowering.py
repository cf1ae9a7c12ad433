"""The passes of the cpu target, in order."""

from collections.abc import Mapping

from netc.compiler.cpu.convolutions import Timer
from netc.compiler.cpu.elementwise import faster_elementwise
from netc.compiler.cpu.layout import to_rows
from netc.compiler.cpu.plan import Plan
from netc.compiler.cpu.products import faster_products
from netc.compiler.cpu.recurrence import faster_recurrence
from netc.compiler.rewrite import expand, merge_duplicates
from netc.spec.graph import Graph
from netc.spec.primitives.normalization import BatchNormGradient, BatchStatisticsNorm


def lower_for_cpu(graph: Graph, sizes: Mapping[str, int], timer: Timer | None, threads: int) -> Graph:
    graph = _prepared(faster_recurrence(graph))
    plan = Plan(graph, sizes, timer, threads)
    return faster_products(to_rows(graph, plan), plan.expected)


def _prepared(graph: Graph) -> Graph:
    graph = expand(graph, lambda node: isinstance(node.op, BatchStatisticsNorm | BatchNormGradient))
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
