"""Takes batch norm's statistics from smaller tensors, or from those whose statistics are known already.

    mean(Conv1x1(x, w))     becomes    w @ mean(x), so that the convolution can subtract it as a bias
    mean(Concat(a, b))      becomes    Concat(mean(a), mean(b)), and likewise the centring and the variance

Each layer of a DenseNet normalises the channels of all before it. Only its new ones are then read.
"""

from functools import cache

from netc.compiler.passes.rewrite import Results, eliminate_common_subexpressions, rewrite
from netc.compiler.targets.cpu.conv.im2col import is_pointwise
from netc.compiler.targets.cpu.conv.methods import to_taps
from netc.spec.ir.graph import Graph, Node, Value
from netc.spec.ir.primitives.elementwise import Binary
from netc.spec.ir.primitives.movement import Concat, Reshape, along, concat, reshape
from netc.spec.ir.primitives.products import matmul
from netc.spec.ir.primitives.reductions import Reduce
from netc.spec.ir.primitives.spatial.convolution import Conv

_MEAN = Reduce("Mean", (0, 2, 3), False)


def _is_mean(x: Value) -> bool:
    return isinstance(x.op, Reduce) and x.op.key() == _MEAN.key() and x.node.inputs[0].rank == 4


def _parts(x: Value) -> tuple[Value, ...]:
    return x.node.inputs if isinstance(x.op, Concat) and x.op.axis == 1 else ()


def cheaper_statistics(graph: Graph) -> Graph:
    @cache
    def mean(x: Value) -> Value:
        if parts := _parts(x):
            return concat(list(map(mean, parts)), 0)
        if not (isinstance(x.op, Conv) and x.op.groups == 1 and is_pointwise(x.op.window)):
            return _MEAN(x)
        source, kernels, *bias = x.node.inputs
        filters, channels = kernels.shape[:2]
        if not (isinstance(filters, int) and isinstance(channels, int) and filters > channels):
            return _MEAN(x)
        row = reshape(_MEAN(source), (1, channels))
        return sum(bias, reshape(matmul(row, reshape(to_taps(kernels), (channels, filters))), (filters,)))

    @cache
    def centred(x: Value) -> Value:
        return concat(list(map(centred, _parts(x))), 1) if _parts(x) else x - along(mean(x), 1, 4)

    @cache
    def mean_square(x: Value) -> Value:
        return concat(list(map(mean_square, _parts(x))), 0) if _parts(x) else _MEAN(x * x)

    def rule(node: Node, inputs: list[Value]) -> Results:
        if node not in outermost:
            return None
        if _is_mean(node.output):
            (x,) = inputs
            is_square = isinstance(x.op, Binary) and x.op.name == "Mul" and len(set(x.node.inputs)) == 1
            return mean_square(x.node.inputs[0]) if is_square else mean(x)
        if isinstance(node.op, Binary) and node.op.name == "Sub":
            x, centre = node.inputs
            if isinstance(centre.op, Reshape) and centre.shape[1:] == (1, 1):
                (vector,) = centre.node.inputs
                return centred(inputs[0]) if _is_mean(vector) and vector.node.inputs[0] is x else None
        return None

    outermost = set(graph.nodes())
    if not any(_is_mean(node.output) for node in outermost):
        return graph
    return eliminate_common_subexpressions(rewrite(graph, rule))
