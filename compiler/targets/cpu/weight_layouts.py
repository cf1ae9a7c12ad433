"""The layouts that a trainer keeps its weights in, so that no step has to transpose them."""

from collections.abc import Collection, Mapping

from netc.compiler.passes.rewrite import rewrite
from netc.compiler.targets.cpu.conv.methods import tap_order
from netc.compiler.training.names import gradient_name
from netc.spec.ir.graph import Graph
from netc.spec.ir.primitives.leaves import Input
from netc.spec.ir.primitives.movement import transpose
from netc.spec.ir.primitives.spatial.convolution import Conv, ConvTranspose

Orders = Mapping[str, tuple[int, ...]]


def kernel_layouts(graph: Graph, trained: Collection[str]) -> Orders:
    """The kernels of convolutions, in the order that convolutions in HWNC read them."""
    kernels = {node.inputs[1] for node in graph.nodes() if isinstance(node.op, Conv | ConvTranspose)}
    return {name: tap_order(graph.inputs[name].rank) for name in trained if graph.inputs[name] in kernels}


def in_layouts(graph: Graph, orders: Orders) -> Graph:
    """The gradient graph, taking these weights and giving their gradients with their axes in these orders."""
    inputs, outputs, replaced = dict(graph.inputs), dict(graph.outputs), {}
    for name, order in orders.items():
        weight = graph.inputs[name]
        inputs[name] = Input(name, weight.dtype, tuple(weight.shape[axis] for axis in order))()
        replaced[weight] = transpose(inputs[name], [order.index(axis) for axis in range(len(order))])
        outputs[gradient_name(name)] = transpose(outputs[gradient_name(name)], order)
    return rewrite(Graph(graph.name, inputs, outputs), None, replaced)
