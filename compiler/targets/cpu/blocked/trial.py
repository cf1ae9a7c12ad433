"""A tiny graph that uses each blocked kernel, for testing an ONNX Runtime. It is safe at any block width."""

from netc.compiler.passes.finish import finish
from netc.compiler.targets.cpu.blocked.assignment import BlockedAssignment
from netc.compiler.targets.cpu.blocked.layout import to_blocked, with_reorders
from netc.compiler.targets.cpu.conv.methods import Selector
from netc.compiler.targets.cpu.costs import AVX512
from netc.spec.ir.graph import Graph
from netc.spec.ir.primitives.elementwise import unary
from netc.spec.ir.primitives.leaves import Input
from netc.spec.ir.primitives.reductions import mean
from netc.spec.ir.primitives.spatial.convolution import Conv, ConvKernels, ConvTranspose
from netc.spec.ir.primitives.spatial.pooling import MaxPool
from netc.spec.ir.primitives.spatial.windows import Window


def trial() -> Graph:
    shapes = {"x": (2, 32, 4, 4), "dense": (32, 32, 3, 3), "depthwise": (32, 1, 3, 3), "bias": (32,)}
    inputs = {name: Input(name, "float32", shape)() for name, shape in shapes.items()}
    x, dense, depthwise, bias = inputs.values()
    same = Window((3, 3), (1, 1), ((1, 1), (1, 1)), (1, 1))
    halving = same._replace(stride=(2, 2))
    y = unary("Relu", Conv(same, 1)(x, dense, bias) + x)
    pooled = MaxPool(halving)(y)
    outputs = {
        "means": mean(y, [2, 3]),
        "for_input": ConvTranspose(halving, 32, (4, 4))(pooled, depthwise),
        "for_kernels": ConvKernels(halving, 1)(x, pooled),
    }
    return Graph("trial", inputs, outputs)


def blocked_trial(graph: Graph, block: int) -> Graph:
    chosen = BlockedAssignment(graph, 1, Selector(AVX512, None, False), block)
    chosen.nodes = set(chosen.gains)
    return finish(with_reorders(to_blocked(graph, chosen)))
