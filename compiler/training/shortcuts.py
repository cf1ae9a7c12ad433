"""Forms of common functions whose gradients take fewer passes than the chain rule gives their parts.

Each takes the function's argument, and values from the forward pass that its gradient reads again. Only the
argument gets a gradient, so the parts that made those values are never differentiated.
"""

import math

from netc.compiler.passes.rewrite import Results, expand, rewrite, use_counts
from netc.spec.ir.graph import Gradients, Graph, Node, Primitive, Value, primitive
from netc.spec.ir.primitives.activations import HardSigmoid
from netc.spec.ir.primitives.elementwise import Binary, Elementwise, Unary, unary
from netc.spec.ir.primitives.leaves import scalar_value
from netc.spec.ir.primitives.normalization import Standardize
from netc.spec.ir.primitives.reductions import mean


@primitive
class _Gated(Elementwise):
    """`sigmoid(a) * x`, with the inputs a, sigmoid(a) and x."""

    def gradient(self, node: Node, g: Value) -> Gradients:
        for_x = g * node.inputs[1]
        return (g - for_x) * node.output, None, for_x

    def expand(self, a: Value, gate: Value, x: Value) -> Value:
        return gate * x


@primitive
class _Gelu(Elementwise):
    """The inputs are x and its normal distribution function."""

    def gradient(self, node: Node, g: Value) -> Gradients:
        x, below = node.inputs
        density = unary("Exp", x * -0.5 * x) * (2 * math.pi) ** -0.5
        return g * (below + x * density), None

    def expand(self, x: Value, below: Value) -> Value:
        return x * below


@primitive
class _Standardized(Primitive):
    """The inputs are x, x with zero mean and unit variance along its last axis, and the factor in that."""

    def gradient(self, node: Node, g: Value) -> Gradients:
        _, y, factor = node.inputs
        return (g - mean(g, [-1], keep=True) - y * mean(g * y, [-1], keep=True)) * factor, None, None

    def expand(self, x: Value, y: Value, factor: Value) -> Value:
        return y


def with_shortcuts(graph: Graph) -> Graph:
    uses = use_counts(graph)

    def rule(node: Node, inputs: list[Value]) -> Results:
        if isinstance(node.op, Standardize):
            return _standardized(node.op, *inputs)
        if not (isinstance(node.op, Binary) and node.op.name == "Mul"):
            return None
        for old, gate, x in zip(node.inputs, inputs, inputs[::-1], strict=True):
            is_gate = isinstance(gate.op, Unary) and gate.op.name == "Sigmoid" and gate.shape == x.shape
            if is_gate and uses[old] == 1:
                return _Gated()(gate.node.inputs[0], gate, x)
        return _gelu(inputs[0]) if scalar_value(inputs[1]) == 0.5 else None

    return rewrite(graph, rule)


def without_shortcuts(graph: Graph) -> Graph:
    return expand(graph, lambda node: isinstance(node.op, _Gated | _Gelu | _Standardized))


def _standardized(op: Standardize, x: Value, *affine: Value) -> Value:
    centred = x - mean(x, [-1], keep=True)
    factor = 1 / unary("Sqrt", mean(centred * centred, [-1], keep=True) + op.eps)
    y = _Standardized()(x, centred * factor, factor)
    return y * affine[0] + affine[1] if affine else y


def _operand(y: Value | None, name: str, number: float | None = None) -> Value | None:
    """The first input of the operator that made y, if it has this name, and this number as its second."""
    if y and isinstance(y.op, Unary | Binary) and y.op.name == name:
        return y.node.inputs[0] if number is None or scalar_value(y.node.inputs[1]) == number else None
    return None


def _gelu(doubled: Value) -> Value | None:
    """Half of `x * (erf(x / sqrt(2)) + 1)`, if that is what it is given."""
    x = _operand(doubled, "Mul")
    scaled = x and _operand(_operand(doubled.node.inputs[1], "Add", 1), "Erf")
    if x is None or _operand(scaled, "Div", math.sqrt(2)) is not x:
        return None
    # A hard sigmoid scales and shifts in one pass.
    return _Gelu()(x, HardSigmoid(0.5, 0.5)(unary("Erf", x * math.sqrt(0.5))))
