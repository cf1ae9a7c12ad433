"""Activations and other functions of one tensor."""

import math
from typing import Annotated, Literal

from pydantic import Field

from netc.spec.diagnostics import limits
from netc.spec.diagnostics.diagnostic import Problem
from netc.spec.ir.graph import Value
from netc.spec.ir.primitives import activations, elementwise, reductions
from netc.spec.ir.primitives.elementwise import binary, cast, unary
from netc.spec.ir.primitives.leaves import Init
from netc.spec.ir.primitives.movement import along, reshape
from netc.spec.layers import checks
from netc.spec.layers.base import Layer, Site
from netc.spec.layers.settings import Axis, Flag, Number, Real

_FIRST_SLOPE = Init("constant", 0.25)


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


class Sin(_Function):
    """The sine."""

    name = "sin"


class Cos(_Function):
    """The cosine."""

    name = "cos"


class Erf(_Function):
    """The error function."""

    name = "erf"


class Floor(_Function):
    """Rounds down. Its gradient is 0."""

    name = "floor"


class Sign(_Function):
    """-1, 0 or 1. Its gradient is 0."""

    name = "sign"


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


class PRelu(Layer):
    """`leaky_relu` with a trained slope, or with one for each channel (axis 1). Weights: `weight`."""

    name = "prelu"
    per_channel: Flag = False

    def apply(self, site: Site, x: Value) -> Value:
        checks.floats(self.name, x)
        if not self.per_channel:
            return activations.PRelu()(x, reshape(site.weight("weight", (1,), _FIRST_SLOPE), ()))
        checks.channels_first(self.name, x, 2, 3, 4, 5)
        slopes = site.weight("weight", (checks.width(self.name, x, 1),), _FIRST_SLOPE)
        return activations.PRelu()(x, along(slopes, 1, x.rank))


class Elu(_Function):
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""

    name = "elu"
    alpha: Number = 1

    def function(self, x: Value) -> Value:
        return activations.Elu(self.alpha, 1)(x)


class Selu(_Function):
    """`1.0507 * elu(1.6733)`, which keeps the mean and variance of standard normal values."""

    name = "selu"

    def function(self, x: Value) -> Value:
        return activations.Elu(1.6732632423543772, 1.0507009873554805)(x)


class Gelu(_Function):
    """`x` times the normal distribution function of `x`. GPT-2 has `approximate = "tanh"`."""

    name = "gelu"
    approximate: Annotated[Literal["none", "tanh"], Field(description='"none" or "tanh"')] = "none"

    def function(self, x: Value) -> Value:
        if self.approximate == "none":
            return x * (unary("Erf", x / math.sqrt(2)) + 1) * 0.5
        # In this order, ONNX Runtime fuses the operators into one kernel.
        inner = (x * math.sqrt(2 / math.pi)) * (x * 0.044715 * x + 1)
        return (x * 0.5) * (unary("Tanh", inner) + 1)


class Silu(_Function):
    """`x * sigmoid(x)`."""

    name = "silu"

    def function(self, x: Value) -> Value:
        return x * unary("Sigmoid", x)


class Softplus(_Function):
    """`log(1 + exp(x))`."""

    name = "softplus"


class Mish(_Function):
    """`x * tanh(softplus(x))`."""

    name = "mish"

    def function(self, x: Value) -> Value:
        return x * unary("Tanh", unary("Softplus", x))


class HardSigmoid(_Function):
    """`slope * x + offset`, clamped to 0..1."""

    name = "hardsigmoid"
    slope: Annotated[Real, Field(title="1 / 6", description="a number")] = 1 / 6
    offset: Number = 0.5

    def function(self, x: Value) -> Value:
        return activations.HardSigmoid(self.slope, self.offset)(x)


class HardSwish(_Function):
    """`x * hardsigmoid(x)`."""

    name = "hardswish"

    def function(self, x: Value) -> Value:
        return activations.HardSwish()(x)


class Clamp(Layer):
    """Limits the values to `min`, `max` or both. An int64 tensor with whole limits stays int64."""

    name = "clamp"
    min: Annotated[Real | None, Field(description="a number or none")] = None
    max: Annotated[Real | None, Field(description="a number or none")] = None

    def apply(self, site: Site, x: Value) -> Value:
        if self.min is None and self.max is None:
            raise Problem("missing-setting", "`clamp` needs `min`, `max` or both", "write `clamp(0, 1)`")
        low, high = -math.inf if self.min is None else self.min, math.inf if self.max is None else self.max
        if low > high:
            raise Problem("bad-setting", f"`min` is {low:g}, which is above `max`", setting="min")
        bounds = {name: bound for name, bound in (("Max", low), ("Min", high)) if math.isfinite(bound)}
        if x.dtype != "int64" or any(bound % 1 or abs(bound) >= limits.INTEGER for bound in bounds.values()):
            return activations.Clamp(low, high)(cast(x))
        for name, bound in bounds.items():
            x = binary(name, x, int(bound))
        return x


class Detach(Layer):
    """Passes on its input, and no gradient back."""

    name = "detach"

    def apply(self, site: Site, x: Value) -> Value:
        return elementwise.Detach()(x)


class Identity(Layer):
    """Passes on whatever it gets."""

    name = "identity"

    def apply(self, site: Site, *tensors: Value) -> Value | list[Value]:
        return tensors[0] if len(tensors) == 1 else list(tensors)


class Softmax(_Function):
    """Probabilities along `axis`, which an image must name. `cross_entropy` needs no softmax before it."""

    name = "softmax"
    axis: Axis = -1

    def function(self, x: Value) -> Value:
        if not self.given("axis") and checks.is_image(x):
            message = f"`{self.name}` on {x} must name its axis"
            raise Problem("ambiguous-axis", message, f"for the channels, write `{self.name}(axis = 1)`")
        return reductions.Softmax(checks.axis_of(x, self.axis), self.name != "softmax")(x)


class LogSoftmax(Softmax):
    """The logarithm of `softmax`, computed without overflow."""

    name = "log_softmax"
