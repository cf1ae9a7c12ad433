"""Activations and other functions of one tensor."""

import math

from netc.spec.diagnostics.diagnostic import Problem
from netc.spec.ir.graph import Value
from netc.spec.ir.primitives import elementwise, reductions
from netc.spec.ir.primitives.elementwise import unary
from netc.spec.layers import checks
from netc.spec.layers.base import Layer, Site
from netc.spec.layers.settings import Axis, Number


class _Function(Layer):
    def apply(self, site: Site, x: Value) -> Value:
        checks.floats(self.name, x)
        return self.function(x)

    def function(self, x: Value) -> Value:
        return unary(self.name.capitalize(), x)


class Relu(_Function):
    """`max(x, 0)`."""

    name = "relu"


class Sigmoid(_Function):
    """`1 / (1 + exp(-x))`."""

    name = "sigmoid"


class Tanh(_Function):
    """The hyperbolic tangent."""

    name = "tanh"


class Exp(_Function):
    """The exponential."""

    name = "exp"


class Log(_Function):
    """The natural logarithm."""

    name = "log"


class Sqrt(_Function):
    """The square root."""

    name = "sqrt"


class Abs(_Function):
    """The absolute value."""

    name = "abs"


class Relu6(_Function):
    """`min(max(x, 0), 6)`."""

    name = "relu6"

    def function(self, x: Value) -> Value:
        return elementwise.Clip(0, 6)(x)


class LeakyRelu(_Function):
    """`x` where it is positive, and `slope * x` elsewhere."""

    name = "leaky_relu"
    slope: Number = 0.01

    def function(self, x: Value) -> Value:
        return elementwise.LeakyRelu(self.slope)(x)


class Gelu(_Function):
    """`x` times the normal distribution function of `x`; exact, not the tanh approximation."""

    name = "gelu"

    def function(self, x: Value) -> Value:
        return x * (unary("Erf", x / math.sqrt(2)) + 1) * 0.5


class Silu(_Function):
    """`x * sigmoid(x)`."""

    name = "silu"

    def function(self, x: Value) -> Value:
        return x * unary("Sigmoid", x)


class Identity(Layer):
    """Passes on whatever it gets."""

    name = "identity"

    def apply(self, site: Site, *tensors: Value) -> Value | list[Value]:
        return tensors[0] if len(tensors) == 1 else list(tensors)


class Softmax(_Function):
    """Probabilities along `axis`, which a 4-D input must name. `cross_entropy` needs no softmax before it."""

    name = "softmax"
    axis: Axis = -1

    def function(self, x: Value) -> Value:
        if x.rank == 4 and not self.given("axis"):
            message = f"`{self.name}` on {x} must name its axis"
            raise Problem("ambiguous-axis", message, f"for the channels, write `{self.name}(axis = 1)`")
        return reductions.Softmax(checks.axis_of(x, self.axis), self.name != "softmax")(x)


class LogSoftmax(Softmax):
    """The logarithm of `softmax`, computed without overflow."""

    name = "log_softmax"
