"""Computes only one of several lists of values. No pass sees into the branches, so this comes last."""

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
    """The case with this number, found by halving."""
    if len(cases) == 1:
        return cases[0]
    half = len(cases) // 2
    branches = choose(number, cases[:half], first), choose(number, cases[half:], first + half)
    return Node(Choice(branches), [binary("Less", number, first + half)]).outputs
