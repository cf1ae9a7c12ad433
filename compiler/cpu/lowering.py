"""The passes of the cpu target, in order."""

from collections.abc import Mapping

from netc.spec.graph import Graph


def lower_for_cpu(graph: Graph, sizes: Mapping[str, int]) -> Graph:
    return graph
