"""Conditionals, as ONNX's If. No pass sees into their branches, so they are made last."""

from collections.abc import Sequence

from netc.spec.ir.graph import Node, Primitive, Type, Value, Writer, primitive
from netc.spec.ir.primitives.elementwise import binary


@primitive
class Choice(Primitive):
    """The first branch's values if the input is true, else the second's. Their shapes may differ."""

    branches: tuple[Sequence[Value], Sequence[Value]]

    def types(self, condition: Value) -> Sequence[Type]:
        return [(value.dtype, ()) for value in self.branches[0]]

    def emit(self, writer: Writer, node: Node, *inputs: str) -> Sequence[str]:
        first, second = (writer.body([], branch) for branch in self.branches)
        return writer.ops("If", inputs, len(node.outputs), then_branch=first, else_branch=second)


def choose(number: Value, cases: Sequence[Sequence[Value]], first: int = 0) -> Sequence[Value]:
    """The values of the case with this number, chosen by a binary tree of conditionals."""
    if len(cases) == 1:
        return cases[0]
    half = len(cases) // 2
    branches = choose(number, cases[:half], first), choose(number, cases[half:], first + half)
    return Node(Choice(branches), [binary("Less", number, first + half)]).outputs
