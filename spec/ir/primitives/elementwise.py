"""Primitives that work element by element."""

import math
from collections.abc import Callable, Sequence

from netc.spec.ir.dims import Shape
from netc.spec.ir.graph import DType, Gradients, Node, Operand, Primitive, Type, Value, Writer, primitive
from netc.spec.ir.primitives.leaves import scalar, scalar_value

# By ONNX name: the gradient from the result's gradient, the input and the result.
_UNARY: dict[str, Callable[[Value, Value, Value], Value | None]] = {
    "Abs": lambda g, x, y: g * unary("Sign", x),
    "Cos": lambda g, x, y: -g * unary("Sin", x),
    "Erf": lambda g, x, y: g * unary("Exp", -(x * x)) * (2 / math.sqrt(math.pi)),
    "Exp": lambda g, x, y: g * y,
    "Floor": lambda g, x, y: None,
    "Log": lambda g, x, y: g / x,
    "Relu": lambda g, x, y: Gate()(g, y),
    "Sigmoid": lambda g, x, y: g * (y - y * y),
    "Sign": lambda g, x, y: None,
    "Sin": lambda g, x, y: g * unary("Cos", x),
    "Softplus": lambda g, x, y: g * unary("Sigmoid", x),
    "Sqrt": lambda g, x, y: g * _finite(0.5 / y),
    "Tanh": lambda g, x, y: g * (1 - y * y),
}


def _finite(slope: Value) -> Value:
    """A root is infinitely steep at 0. Times the zero slope of a ReLU before it, that would give NaN."""
    return binary("Min", slope, 1e30)


def _power_gradients(g: Value, a: Value, b: Value, y: Value) -> Gradients:
    exponent = scalar_value(b)
    if exponent is not None:
        power = a ** (exponent - 1)
        return None if exponent == 0 else g * exponent * (_finite(power) if exponent < 1 else power), None
    # The limits at 0 ** b and a ** 0 are finite, though the formulas are not.
    base = where(binary("Equal", b, 0), 0, g * b * _finite(a ** (b - 1)))
    return base, g * y * unary("Log", where(binary("Equal", a, 0), 1, a))


def _choice_gradients(g: Value, first: Value) -> Gradients:
    return where(first, g, 0), where(first, 0, g)


_BINARY: dict[str, Callable[[Value, Value, Value, Value], Gradients]] = {
    "Add": lambda g, a, b, y: (g, g),
    "Sub": lambda g, a, b, y: (g, -g),
    "Mul": lambda g, a, b, y: (g * b, g * a),
    "Div": lambda g, a, b, y: (g / b, -g * y / b),
    "Pow": _power_gradients,
    "Max": lambda g, a, b, y: _choice_gradients(g, binary("Equal", a, y)),
    "Min": lambda g, a, b, y: _choice_gradients(g, binary("Equal", a, y)),
}
_COMPARISONS = ("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual")
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "Pow": 1}


def broadcast_shape(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    if all(shape == shapes[0] for shape in shapes):
        return shapes[0]
    axes = zip(*[(1,) * (rank - len(shape)) + shape for shape in shapes], strict=True)
    return tuple([next((size for size in sizes if size != 1), 1) for sizes in axes])


class Elementwise(Primitive):
    """Each element of the result depends only on the inputs' elements at its place, in any layout."""

    def types(self, *inputs: Value) -> Sequence[Type]:
        return [(inputs[-1].dtype, broadcast_shape(*[value.shape for value in inputs]))]


@primitive
class Unary(Elementwise):
    name: str

    def gradient(self, node: Node, g: Value) -> Gradients:
        return [_UNARY[self.name](g, node.inputs[0], node.output)]

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        return writer.op(self.name, *inputs)


@primitive
class Binary(Elementwise):
    name: str

    def types(self, *inputs: Value) -> Sequence[Type]:
        a, b = inputs
        return [("bool" if self.name in _COMPARISONS else a.dtype, broadcast_shape(a.shape, b.shape))]

    def gradient(self, node: Node, g: Value) -> Gradients:
        a, b = node.inputs
        return _BINARY[self.name](g, a, b, node.output)

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        return writer.op(self.name, *inputs)


@primitive
class Gate(Elementwise):
    """The first input where the second, a ReLU's result, is positive; zero elsewhere."""

    def expand(self, g: Value, y: Value) -> Value:
        return g * unary("Sign", y)


@primitive
class Clip(Elementwise):
    low: float
    high: float

    def gradient(self, node: Node, g: Value) -> Gradients:
        y = node.output
        return [Gate()(Gate()(g, y - self.low), self.high - y)]

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        return writer.op("Clip", *inputs, writer.scalar(self.low), writer.scalar(self.high))


@primitive
class LeakyRelu(Elementwise):
    slope: float

    def gradient(self, node: Node, g: Value) -> Gradients:
        return [g * (cast(binary("Greater", node.inputs[0], 0)) * (1 - self.slope) + self.slope)]

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        return writer.op("LeakyRelu", *inputs, alpha=float(self.slope))


@primitive
class Cast(Elementwise):
    dtype: DType

    def types(self, *inputs: Value) -> Sequence[Type]:
        return [(self.dtype, inputs[0].shape)]

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        return writer.op("Cast", *inputs, to=writer.element_type(self.dtype))


@primitive
class Where(Elementwise):
    def gradient(self, node: Node, g: Value) -> Gradients:
        return [None, *_choice_gradients(g, node.inputs[0])]

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        return writer.op("Where", *inputs)


@primitive
class Detach(Elementwise):
    """Its input, through which no gradient flows."""

    def gradient(self, node: Node, g: Value) -> Gradients:
        return [None]

    def expand(self, x: Value) -> Value:
        return x


@primitive
class ByMode(Primitive):
    """The first input in training and the second at inference. The compiler chooses."""


def _tensors(*operands: Operand) -> list[Value]:
    dtype: DType = next((operand.dtype for operand in operands if isinstance(operand, Value)), "float32")
    return [operand if isinstance(operand, Value) else scalar(operand, dtype) for operand in operands]


def unary(name: str, x: Value) -> Value:
    return Unary(name)(x)


def binary(name: str, a: Operand, b: Operand) -> Value:
    a, b = _tensors(a, b)
    if name in _NEUTRAL and scalar_value(b) == _NEUTRAL[name]:
        return a
    if name in ("Add", "Mul") and scalar_value(a) == _NEUTRAL[name]:
        return b
    if name == "Pow" and scalar_value(b) == 2:
        return a * a
    return Binary(name)(a, b)


def where(condition: Value, then: Operand, otherwise: Operand) -> Value:
    return Where()(condition, *_tensors(then, otherwise))


def cast(x: Value, dtype: DType = "float32") -> Value:
    return x if x.dtype == dtype else Cast(dtype)(x)
