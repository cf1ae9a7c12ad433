"""The activations that have settings. Those without any are `Unary`."""

import math

from netc.spec.ir.graph import Gradients, Node, Value, Writer, primitive
from netc.spec.ir.primitives.elementwise import Clip, Elementwise, Gate, binary, cast, unary


@primitive
class Clamp(Clip):
    """A clip whose bounds may be infinite. A value right at a bound still gets its gradient."""

    def gradient(self, node: Node, g: Value) -> Gradients:
        return [g * cast(binary("Equal", node.inputs[0], node.output))]

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        low, high = (writer.scalar(bound) if math.isfinite(bound) else "" for bound in (self.low, self.high))
        return writer.op("Clip", *inputs, low, high) if high else writer.op("Clip", *inputs, low)


@primitive
class HardSigmoid(Elementwise):
    slope: float
    offset: float

    def gradient(self, node: Node, g: Value) -> Gradients:
        y = node.output
        return [Gate()(g * self.slope, y - y * y)]

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        return writer.op("HardSigmoid", *inputs, alpha=float(self.slope), beta=float(self.offset))


@primitive
class HardSwish(Elementwise):
    def gradient(self, node: Node, g: Value) -> Gradients:
        gate = HardSigmoid(1 / 6, 0.5)(node.inputs[0])
        # Where the gate is strictly between 0 and 1, x / 6 is gate - 0.5.
        return [g * (gate + Gate()(gate - 0.5, gate - gate * gate))]

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        return writer.op("HardSwish", *inputs)


@primitive
class Elu(Elementwise):
    """`scale` times: x where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""

    alpha: float
    scale: float

    def gradient(self, node: Node, g: Value) -> Gradients:
        below = node.output + self.alpha * self.scale
        return [g * (below + Gate()(self.scale - below, unary("Relu", node.inputs[0])))]

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        if self.scale == 1:
            return writer.op("Elu", *inputs, alpha=float(self.alpha))
        return writer.op("Selu", *inputs, alpha=float(self.alpha), gamma=float(self.scale))


@primitive
class PRelu(Elementwise):
    """Inputs: x, and the slopes of its negative values."""

    def gradient(self, node: Node, g: Value) -> Gradients:
        x, slopes = node.inputs
        positive = unary("Relu", x)
        passed = Gate()(g, positive)
        return passed + (g - passed) * slopes, g * (x - positive)

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        return writer.op("PRelu", *inputs)
