"""Replaces elementwise operators that ONNX Runtime runs slowly on a CPU."""

from netc.compiler.rewrite import Results, rewrite
from netc.spec import limits
from netc.spec.graph import Graph, Node, Value, Writer, primitive
from netc.spec.primitives.elementwise import Binary, Elementwise, Gate, unary
from netc.spec.primitives.leaves import scalar_value


@primitive
class _Step(Elementwise):
    at_zero: float

    def spell(self, writer: Writer, node: Node, *inputs: str) -> str:
        # So steep a slope leaves only denormal numbers between 0 and 1.
        return writer.op("HardSigmoid", *inputs, alpha=limits.FLOAT32, beta=float(self.at_zero))


def step_at_zero(x: Value, at_zero: float) -> Value:
    """0 below zero and 1 above. Sign and the comparisons take several times as long, on one thread."""
    return _Step(at_zero)(x)


def faster_elementwise(graph: Graph) -> Graph:
    def rule(node: Node, inputs: list[Value]) -> Results:
        match node.op:
            case Gate():
                return inputs[0] * step_at_zero(inputs[1], at_zero=0)
            case Binary("Pow") if (
                (exponent := scalar_value(inputs[1])) and (4 * exponent) % 1 == 0 and abs(exponent) < 4
            ):
                return _power(inputs[0], int(4 * exponent))
        return None

    return rewrite(graph, rule)


def _power(x: Value, quarters: int) -> Value:
    root = unary("Sqrt", x)
    bits = [unary("Sqrt", root), root, x, x * x]
    factors = [factor for bit, factor in enumerate(bits) if abs(quarters) >> bit & 1]
    result = factors[0]
    for factor in factors[1:]:
        result = result * factor
    return result if quarters > 0 else 1 / result
