"""The passes of the cpu target, in order."""

from collections.abc import Mapping

from netc.compiler.passes.rewrite import eliminate_common_subexpressions, expand
from netc.compiler.passes.simplify import simplify
from netc.compiler.targets.cpu.columns import to_columns
from netc.compiler.targets.cpu.conv.methods import Timer
from netc.compiler.targets.cpu.elementwise import faster_elementwise
from netc.compiler.targets.cpu.layout import to_rows
from netc.compiler.targets.cpu.loop_fusion import in_loops
from netc.compiler.targets.cpu.plan import Plan
from netc.compiler.targets.cpu.recurrence import faster_recurrence, regroup_products
from netc.spec.ir.graph import Graph
from netc.spec.ir.primitives.normalization import BatchNormGradient, BatchStatisticsNorm, LocalResponse
from netc.spec.ir.primitives.products import Linear, OuterSum


def lower_for_cpu(graph: Graph, sizes: Mapping[str, int], timer: Timer | None, threads: int) -> Graph:
    graph = _prepared(faster_recurrence(graph, sizes, threads))
    graph = to_rows(graph, Plan(graph, sizes, timer, threads))
    graph = expand(graph, lambda node: isinstance(node.op, Linear | OuterSum) and not node.op.emits(node))
    graph = to_columns(regroup_products(simplify(graph), sizes), sizes)
    # Threads inside operators gain nothing on pieces as small as these.
    return in_loops(simplify(graph), sizes) if threads == 1 else graph


def _prepared(graph: Graph) -> Graph:
    """The graph in primitives that have a form in the row layout."""
    graph = expand(
        graph, lambda node: isinstance(node.op, BatchStatisticsNorm | BatchNormGradient | LocalResponse)
    )
    return eliminate_common_subexpressions(faster_elementwise(graph))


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
