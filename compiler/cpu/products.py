"""Turns products around where ONNX Runtime would spend longer copying a matrix than multiplying by it."""

from collections.abc import Callable

from netc.compiler.constants import Statics
from netc.compiler.cpu import costs
from netc.compiler.rewrite import Results, rewrite
from netc.spec import dims
from netc.spec.graph import Graph, Node, Value
from netc.spec.primitives.movement import swap_axes
from netc.spec.primitives.products import Linear, matmul

_FEW_ROWS = 16


def faster_products(graph: Graph, expected: Callable[[dims.Dim], int]) -> Graph:
    """The right side of a product is packed at every use, unless it is a constant. The left side never is."""
    statics = Statics(graph)

    def rule(node: Node, inputs: list[Value]) -> Results:
        if not isinstance(node.op, Linear) or inputs[0].rank != 2 or inputs[1] in statics:
            return None
        x, matrix, *bias = inputs
        if not 1 < expected(x.shape[0]) <= _FEW_ROWS or expected(dims.product(matrix.shape)) < costs.CACHED:
            return None
        return sum(bias, swap_axes(matmul(matrix, swap_axes(x))))

    return rewrite(graph, rule)
