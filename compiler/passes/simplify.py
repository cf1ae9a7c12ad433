"""Algebraic simplifications that pay on every target."""

from functools import reduce

from netc.compiler.passes.constant_folding import ConstantAnalysis
from netc.compiler.passes.rewrite import Results, eliminate_common_subexpressions, rewrite, use_counts
from netc.spec.ir.graph import Graph, Node, Value
from netc.spec.ir.primitives.elementwise import Binary, Unary, unary
from netc.spec.ir.primitives.leaves import Weight, scalar_value
from netc.spec.ir.primitives.movement import (
    Concat,
    Pad,
    Reshape,
    Slice,
    Split,
    Transpose,
    along,
    reshape,
    transpose,
)
from netc.spec.ir.primitives.normalization import StoredNorm
from netc.spec.ir.primitives.products import Linear
from netc.spec.ir.primitives.spatial.convolution import Conv, ConvTranspose
from netc.spec.ir.primitives.spatial.pooling import MaxPool


def fold_into_weights(graph: Graph) -> Graph:
    """Folds stored batch norms, input scales and zero padding into the products beside them.

    `StoredNorm(Conv(Pad(x), w))` becomes `Conv(x, w * scale, shift)` with the padding in its window.
    """
    uses, constants = use_counts(graph), ConstantAnalysis(graph)

    trains = any(isinstance(value.op, Weight) for value in graph.inputs.values())

    def rule(node: Node, inputs: list[Value]) -> Results:
        if not isinstance(node.op, StoredNorm | Conv | MaxPool) or uses[node.inputs[0]] != 1:
            return None
        x, *weights = inputs
        if isinstance(node.op, MaxPool):
            # The same results from a smaller tensor. At inference a convolution absorbs the ReLU.
            is_relu = isinstance(x.op, Unary) and x.op.name == "Relu"
            return x.op(node.op(*x.node.inputs)) if trains and is_relu else None
        if isinstance(node.op, Conv) and isinstance(x.op, Pad):
            return _padded_conv(node.op, x.op, [x.node.inputs[0], *weights])
        if not all(value in constants for value in [*weights, *x.node.inputs[1:]]):
            return None
        if isinstance(node.op, StoredNorm):
            return _scaled_product(x, *node.op.scale_and_shift(*weights))
        if isinstance(x.op, Binary) and x.op.name == "Div" and node.op.groups == 1:
            source, divisor = x.node.inputs
            if source.shape == x.shape and divisor.shape in ((), (x.shape[1],) + (1,) * (x.rank - 2)):
                return node.op(source, weights[0] / divisor, *weights[1:])
        return None

    return rewrite(graph, rule)


def _padded_conv(conv: Conv, pad: Pad, inputs: list[Value]) -> Value | None:
    amounts = pad.amounts[2:]
    if (
        pad.value
        or pad.amounts[:2] != ((0, 0),) * 2
        or not all(isinstance(n, int) for pair in amounts for n in pair)
    ):
        return None
    pads = tuple((a + c, b + d) for (a, b), (c, d) in zip(conv.window.pads, amounts, strict=True))
    return Conv(conv.window._replace(pads=pads), conv.groups)(*inputs)  # type: ignore[arg-type]


def _scaled_product(y: Value, scale: Value, shift: Value) -> Value | None:
    if isinstance(y.op, Conv) or (isinstance(y.op, Linear) and y.rank == 2):
        axis = 0
    elif isinstance(y.op, ConvTranspose) and y.op.groups == 1:
        axis = 1
    else:
        return None
    x, weight, *bias = y.node.inputs
    # The product keeps its own origin, so that its node is named after its layer.
    folded = y.op(x, weight * along(scale, axis, weight.rank), bias[0] * scale + shift if bias else shift)
    folded.node.origin = y.node.origin
    return folded


def powers_by_roots(graph: Graph) -> Graph:
    """`x ** 0.75` becomes `Sqrt(x) * Sqrt(Sqrt(x))`, as do other small quarters. Pow is ten times slower."""

    def rule(node: Node, inputs: list[Value]) -> Results:
        if not (isinstance(node.op, Binary) and node.op.name == "Pow"):
            return None
        x, exponent = inputs[0], scalar_value(inputs[1])
        if not exponent or 4 * exponent % 1 or abs(exponent) >= 4:
            return None
        root = unary("Sqrt", x)
        bits = enumerate([unary("Sqrt", root), root, x, x * x])
        result = reduce(Value.__mul__, [factor for bit, factor in bits if int(4 * abs(exponent)) >> bit & 1])
        return result if exponent > 0 else 1 / result

    return rewrite(graph, rule)


def simplify(graph: Graph) -> Graph:
    """Cancels data movements, so that `Split(Concat(a, b))` becomes `a, b`, and merges equal nodes."""
    return eliminate_common_subexpressions(rewrite(graph, _cancel))


def _cancel(node: Node, inputs: list[Value]) -> Results:
    if isinstance(node.op, Binary) and node.op.name == "Add":
        return _subtraction(*inputs) or _subtraction(*inputs[::-1])
    if not isinstance(node.op, Reshape | Transpose | Split | Slice | Pad):
        return None
    (x,) = inputs
    sources = x.node.inputs
    match node.op, x.op:
        case Pad() | Slice(), _ if node.output.shape == x.shape:
            return x
        case Reshape(shape), Reshape():
            return reshape(sources[0], shape)
        case Transpose(order), Transpose(first):
            return transpose(sources[0], [first[axis] for axis in order])
        case Transpose(order), _ if (kept := [axis for axis in order if x.shape[axis] != 1]) == sorted(kept):
            return reshape(sources[0] if isinstance(x.op, Reshape) else x, node.output.shape)
        case Split(sizes, axis), Concat(joined) if axis == joined:
            return sources if sizes == tuple(part.shape[axis] for part in sources) else None
        case Slice([(axis, int(start), int(stop))]), _ if stop == start + 1:
            return _one_step(x, axis, start, node.output)
    return None


def _subtraction(a: Value, b: Value) -> Value | None:
    """The gradient of a difference adds a negated term."""
    is_negated = isinstance(b.op, Binary) and b.op.name == "Mul" and scalar_value(b.node.inputs[1]) == -1
    return a - b.node.inputs[0] if is_negated else None


def _one_step(x: Value, axis: int, index: int, like: Value) -> Value | None:
    """One step of an unrolled sequence, without stacking all the others."""
    if isinstance(x.op, Transpose) and x.op.order == (1, 0, *range(2, x.rank)) and axis == 1:
        x, axis = x.node.inputs[0], 0
    if axis != 0 or not isinstance(x.op, Reshape):
        return None
    joined = x.node.inputs[0]
    parts = joined.node.inputs
    if (
        isinstance(joined.op, Concat)
        and joined.op.axis == 0
        and all(part.shape == x.shape[1:] for part in parts)
    ):
        return reshape(parts[index], like.shape)
    return None
