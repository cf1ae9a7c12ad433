"""The one primitive with a body: a loop over the first axis of its sequences."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from netc.spec.ir.dims import Dim
from netc.spec.ir.graph import Node, Primitive, Type, Value, Writer, primitive, replay, trace
from netc.spec.ir.primitives.elementwise import binary, where
from netc.spec.ir.primitives.leaves import Iota, placeholder
from netc.spec.ir.primitives.movement import along, reshape

# From the states and one item of each sequence: the new states, and the step's outputs.
Cell = Callable[[list[Value], list[Value]], tuple[Sequence[Value], Sequence[Value]]]


@primitive
class Scan(Primitive):
    """Inputs: the first states, the sequences, the captures. Results: the last states, the stacked outputs.

    The body holds only what changes from step to step. All else that it reads is computed once, outside,
    and listed in `captures`. Make one with `scan` or `close`.
    """

    states: Sequence[Value]
    items: Sequence[Value]
    captures: Sequence[Value]
    body: Sequence[Node]
    new_states: Sequence[Value]
    outputs: Sequence[Value]
    reverse: bool
    unroll: bool

    def parts(self, inputs: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any], Sequence[Any]]:
        """A list that runs along the inputs, as first states, sequences and captures."""
        a, b = len(self.states), len(self.states) + len(self.items)
        return inputs[:a], inputs[a:b], inputs[b:]

    def types(self, *inputs: Value) -> Sequence[Type]:
        length = inputs[len(self.states)].shape[0]
        stacked: list[Type] = [(output.dtype, (length, *output.shape)) for output in self.outputs]
        return [(state.dtype, state.shape) for state in self.states] + stacked

    def step(
        self, states: Sequence[Value], items: Sequence[Value], captures: Sequence[Value], rule: Any = None
    ) -> tuple[list[Value], list[Value]]:
        """One copy of the body, on these values."""
        old = [*self.states, *self.items, *self.captures]
        replaced = dict(zip(old, [*states, *items, *captures], strict=True))
        replay(self.body, replaced, rule)
        return [replaced[value] for value in self.new_states], [replaced[value] for value in self.outputs]

    def rebuild(self, inputs: Sequence[Value], rule: Any = None) -> list[Value]:
        """This scan on other inputs, with a rewriting rule applied to its body."""
        initial, sequences, captures = self.parts(inputs)
        last, stacked = scan(
            lambda states, items: self.step(states, items, captures, rule),
            initial,
            sequences,
            self.reverse,
            self.unroll,
        )
        return [*last, *stacked]

    def emit(self, writer: Writer, node: Node, *inputs: str) -> Sequence[str]:
        initial, sequences, _ = self.parts(inputs)
        directions = {
            f"scan_{side}_directions": [1] * len(values)
            for side, values in (("input", self.items), ("output", self.outputs))
            if self.reverse and values
        }
        # OpenVINO overwrites a state that is the item itself, and sees through an Identity.
        new_states = [binary("Max", new, new) if new in self.items else new for new in self.new_states]
        body = writer.body([*self.states, *self.items], [*new_states, *self.outputs])
        return writer.ops(
            "Scan",
            [*initial, *sequences],
            len(node.outputs),
            body=body,
            num_scan_inputs=len(sequences),
            **directions,
        )

    def length(self, node: Node) -> Dim:
        return node.inputs[len(self.states)].shape[0]

    def across(self, node: Node) -> Iterable[Dim]:
        return [self.length(node), *[size for inner in self.body for size in inner.op.across(inner)]]

    def macs(self, node: Node) -> Dim:
        return self.length(node) * sum(inner.op.macs(inner) for inner in self.body)

    def key(self) -> object:
        return id(self)

    def __repr__(self) -> str:
        return f"Scan({len(self.states)} states, {len(self.body)} nodes{', reverse' * self.reverse})"


def scan(
    cell: Cell,
    initial: Sequence[Value],
    sequences: Sequence[Value],
    reverse: bool = False,
    unroll: bool = False,
) -> tuple[Sequence[Value], Sequence[Value]]:
    """Runs the cell along the sequences. Gives the last states, and the outputs in the items' order."""
    states = [placeholder(state) for state in initial]
    items = [placeholder(sequence, sequence.shape[1:]) for sequence in sequences]
    new_states, outputs = cell(states, items)
    return close(
        dict(zip(states, initial, strict=True)),
        dict(zip(items, sequences, strict=True)),
        new_states,
        outputs,
        reverse,
        unroll,
    )


def close(
    initial: dict[Value, Value],
    sequences: dict[Value, Value],
    new_states: Sequence[Value],
    outputs: Sequence[Value],
    reverse: bool,
    unroll: bool,
) -> tuple[Sequence[Value], Sequence[Value]]:
    """As `scan`, for a cell already applied to placeholders; the dicts say what those stand for."""
    varying = {*initial, *sequences}
    results = [*new_states, *outputs]
    body = []
    for node in trace(results, since=min(value.node.serial for value in varying)):
        if not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
            body.append(node)
    read = [value for node in body for value in node.inputs] + results
    captures = list(dict.fromkeys(value for value in read if value not in varying))
    op = Scan(list(initial), list(sequences), captures, body, new_states, outputs, reverse, unroll)
    made = Node(op, [*initial.values(), *sequences.values(), *captures]).outputs
    return made[: len(initial)], made[len(initial) :]


def all_nodes(nodes: Iterable[Node]) -> Iterator[Node]:
    """The nodes, with those in the bodies of scans."""
    for node in nodes:
        if isinstance(node.op, Scan):
            yield from all_nodes(node.op.body)
        yield node


def within_lengths(steps: Dim, lengths: Value) -> Value:
    """bool [steps, N]: which steps of each sequence are real."""
    return binary("Less", along(Iota(steps)(), 0, 2), lengths)


def skip_padding(
    real: Value, states: Sequence[Value], new_states: Sequence[Value], outputs: Sequence[Value]
) -> tuple[list[Value], list[Value]]:
    """A step's results, where examples that are not `real` keep their states and give zeros."""

    def chosen(value: Value, otherwise: Value | int) -> Value:
        return where(reshape(real, real.shape + (1,) * (value.rank - 1)), value, otherwise)

    return [chosen(new, old) for new, old in zip(new_states, states, strict=True)], [
        chosen(y, 0) for y in outputs
    ]
