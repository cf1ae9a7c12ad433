"""Replaces elementwise operators that ONNX Runtime runs slowly on a CPU."""

from netc.compiler.passes.rewrite import Results, rewrite
from netc.compiler.passes.simplify import powers_by_roots
from netc.spec.diagnostics import limits
from netc.spec.ir.graph import Graph, Node, Value, Writer, primitive
from netc.spec.ir.primitives.elementwise import Elementwise, Gate


@primitive
class Step(Elementwise):
    at_zero: float

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        # So steep a slope leaves only denormal numbers between 0 and 1.
        return writer.op("HardSigmoid", *inputs, alpha=limits.FLOAT32, beta=float(self.at_zero))


def step_at_zero(x: Value, at_zero: float) -> Value:
    """0 below zero and 1 above. Sign and the comparisons take several times as long, on one thread."""
    return Step(at_zero)(x)


def faster_elementwise(graph: Graph) -> Graph:
    """`Gate(g, x)`, the gradient of a ReLU, becomes `g * HardSigmoid(x)` with a very steep slope."""

    def rule(node: Node, inputs: list[Value]) -> Results:
        return inputs[0] * step_at_zero(inputs[1], at_zero=0) if isinstance(node.op, Gate) else None

    return powers_by_roots(rewrite(graph, rule))
