"""One convolution as a graph of its own, for timing a method."""

import math
from typing import NamedTuple

from netc.compiler.passes.finish import bare_outputs, finish
from netc.compiler.targets.cpu.conv import costs
from netc.compiler.targets.cpu.conv.methods import Convolution, Method
from netc.compiler.targets.cpu.conv.strips import Epilogue
from netc.compiler.targets.cpu.hwnc import Hwnc
from netc.spec.ir.graph import Graph, Value
from netc.spec.ir.primitives.leaves import Init, Input, Weight
from netc.spec.ir.primitives.spatial.convolution import Conv, ConvKernels, ConvTranspose


class Trial(NamedTuple):
    graph: Graph
    kernels: dict[str, Value]
    # The nanoseconds of the graph that the convolution would not take within a net.
    overhead: float


def trial_graph(conv: Convolution, method: Method | None) -> Trial:
    window, depth = conv.window, conv.channels // conv.groups
    ends = {"x": (conv.channels, conv.sizes), "g": (conv.filters, conv.outputs)}
    results: list[Value | None]
    overhead = 0.0
    if method is None:
        x, g = (
            Input(name, "float32", (conv.batch, width, *sizes))() for name, (width, sizes) in ends.items()
        )
        kernels = Weight("kernels", (conv.filters, depth, *window.kernel), Init("constant", 0))()
        results = [
            Conv(window, conv.groups)(x, kernels),
            ConvTranspose(window, conv.groups, conv.sizes)(g, kernels),
            ConvKernels(window, conv.groups)(x, g),
        ]
        if conv.stored and conv.forward:
            # Alone, it enters and leaves the blocked layout, and has no bias or activation to absorb.
            floats = conv.batch * conv.filters * math.prod(conv.outputs)
            overhead = costs.conversions(conv) / 2 + conv.processor.blocked_epilogue * floats
    else:
        x, g = (
            Input(name, "float32", (math.prod(sizes), conv.batch, width))()
            for name, (width, sizes) in ends.items()
        )
        kernels = Weight("kernels", (math.prod(window.kernel), depth, conv.filters), Init("constant", 0))()
        rows, upstream = Hwnc.in_order(x, conv.sizes), Hwnc.in_order(g, conv.outputs)
        y = method.forward(rows, kernels, window, conv.outputs, Epilogue())
        for_input, for_taps = method.backward(
            upstream, kernels, rows if conv.for_kernels else None, window, conv.sizes
        )
        results = [y.value, for_input.value if for_input else None, for_taps]
    wanted = zip(results, (conv.forward, conv.for_input, conv.for_kernels), strict=True)
    outputs = {f"y{i}": value for i, (value, needed) in enumerate(wanted) if value and needed}
    inputs = {"x": x, "g": g} | ({} if conv.stored else {"kernels": kernels})
    return Trial(bare_outputs(finish(Graph("trial", inputs, outputs))), {"kernels": kernels}, overhead)
