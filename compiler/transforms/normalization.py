"""Puts the normalisation of an image in front of a graph, so that its file takes pixels in 0..1."""

from collections.abc import Sequence

from netc.compiler.passes.rewrite import rewrite
from netc.spec.ir.graph import Graph
from netc.spec.ir.primitives.leaves import Input, vector
from netc.spec.ir.primitives.movement import along


def with_normalized_input(graph: Graph, name: str, mean: Sequence[float], std: Sequence[float]) -> Graph:
    """`mean` and `std` have one number, or one for each channel."""
    x = graph.inputs[name]
    pixels = Input(name, x.dtype, x.shape)()
    normalized = (pixels - along(vector(mean), 1, x.rank)) / along(vector(std), 1, x.rank)
    return Graph(graph.name, graph.inputs | {name: pixels}, rewrite(graph, None, {x: normalized}).outputs)
