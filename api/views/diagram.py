"""A net as boxes and arrows, with blocks folded to a depth. `drawing` writes it in each format."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from netc.spec.diagnostics.suggest import did_you_mean
from netc.spec.ir import dims
from netc.spec.ir.graph import Node, Value
from netc.spec.ir.net import CheckedNet, Step
from netc.spec.ir.primitives.recurrent import Recurrent
from netc.spec.ir.primitives.scan import Scan, all_nodes
from netc.spec.support.errors import NetcError
from netc.views.steps import (
    call_text,
    fitting_depth,
    inference_nodes,
    local_name,
    shortened,
    spelled,
    with_ancestors,
    with_weights,
)

_MOST_BOXES = 40
_MOST_TIME_STEPS = 6

Kind = Literal["tensor", "block", "weights", "plain", "operator", "state", "gap"]


class Box(NamedTuple):
    number: int
    kind: Kind
    lines: tuple[str, ...]


@dataclass
class Frame:
    """An opened block. In a `row`, the boxes are the steps of an unrolled recurrence, side by side."""

    title: str
    boxes: list[Box] = field(default_factory=list)
    frames: list[Frame] = field(default_factory=list)
    row: bool = False


class Arrow(NamedTuple):
    """`back` carries a state to the next pass of a loop; `side` carries it to the next unrolled step."""

    tail: Box
    head: Box
    label: str
    kind: Literal["forward", "back", "side"] = "forward"


class Diagram:
    def __init__(
        self, net: CheckedNet, depth: int | None = None, block: str | None = None, loss: bool = False
    ) -> None:
        self.name = block or net.name
        self.frame = Frame("")
        self.arrows: dict[Arrow, None] = {}
        self._numbers = itertools.count()
        # The boxes that each value comes from, with the arrow's label where it is not the value's type.
        self._sources: dict[Value, dict[Box, str | None]] = {}
        self._boxes: dict[Step, Box] = {}
        root = _find_block(net, block) if block else net.root
        inputs, outputs = _ends(net, root, loss)
        nodes = inference_nodes(value for _, value in outputs)
        self._weighted = with_weights(root)
        self._frames = {root: self.frame}
        self._shown_as = _fold(root, depth, nodes)
        for name, value in inputs:
            self._sources[value] = {self._add(self.frame, "tensor", name): None}
        self._follow(nodes)
        for name, value in outputs:
            self._connect([value], self._add(self.frame, "tensor", name))

    def _follow(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            step = node.origin
            if node.output in self._sources or not (node.inputs or (step and step.title == "param")):
                continue
            if step in self._shown_as and (shown := self._shown_as[step]):
                box = self._box(shown)
                self._connect(node.inputs, box)
                self._sources.update({value: {box: None} for value in node.outputs})
            elif step and step in self._shown_as and isinstance(node.op, Scan | Recurrent):
                if node.op.unroll:
                    self._unrolled(node, step)
                elif isinstance(node.op, Scan):
                    self._loop(node, node.op, step)
            else:
                self._sources.update(dict.fromkeys(node.outputs, self._merged(node.inputs)))

    def _loop(self, node: Node, scan: Scan, step: Step) -> None:
        initial, sequences, _ = scan.parts(node.inputs)
        states = [self._add(self._frame(step), "state", "state") for _ in scan.states]
        for box, state, first in zip(states, scan.states, initial, strict=True):
            self._connect([first], box)
            self._sources[state] = {box: None}
        for item, sequence in zip(scan.items, sequences, strict=True):
            self._sources[item] = self._merged([sequence])
        self._follow(scan.body)
        for box, state in zip(states, scan.new_states, strict=True):
            self.arrows.update(
                {Arrow(tail, box, repr(state), "back"): None for tail in self._merged([state])}
            )
        for result, inner in zip(node.outputs, [*scan.new_states, *scan.outputs], strict=True):
            self._sources[result] = self._merged([inner])

    def _unrolled(self, node: Node, step: Step) -> None:
        op = node.op
        if isinstance(op, Scan):
            initial, sequences, others = op.parts(node.inputs)
            last, stacked = node.outputs[: len(initial)], node.outputs[len(initial) :]
            title = shortened(spelled(getattr(step.settings, "cell", None)), 24)
        else:
            assert isinstance(op, Recurrent)
            sequences, initial, others = node.inputs[:1], node.inputs[1:], ()
            last, stacked, title = node.outputs[1:], node.outputs[:1], step.title
        length = dims.fixed(sequences[0].shape[0], "a drawing")
        times = range(length) if length <= _MOST_TIME_STEPS else [0, 1, 2, None, length - 1]
        frame = Frame("backward" if op.reverse else "", row=True)
        self._frame(step).frames.append(frame)
        row = [
            self._add(frame, "gap", "...") if t is None else self._add(frame, "weights", title, f"t = {t}")
            for t in times
        ]
        cells = [box for box in row if box.kind != "gap"]
        order = row[::-1] if op.reverse else row
        self._connect(initial, order[0])
        for tail, head in itertools.pairwise(order):
            self.arrows[Arrow(tail, head, repr(last[0]) if last else "", "side")] = None
        for box in cells:
            self._connect(others, box)
            for sequence in sequences:
                self._connect([sequence], box, dims.show(sequence.shape[1:]))
        self._sources.update({value: {order[-1]: repr(value)} for value in last})
        self._sources.update({value: dict.fromkeys(cells, dims.show(value.shape[1:])) for value in stacked})

    def _merged(self, values: Sequence[Value]) -> dict[Box, str | None]:
        return {box: label for value in values for box, label in self._sources.get(value, {}).items()}

    def _connect(self, values: Sequence[Value], head: Box, label: str | None = None) -> None:
        for value in values:
            for tail, own_label in self._merged([value]).items():
                if tail != head:
                    self.arrows[
                        Arrow(tail, head, own_label or label or (repr(value) if value.shape else "scalar"))
                    ] = None

    def _add(self, frame: Frame, kind: Kind, *lines: str) -> Box:
        frame.boxes.append(Box(next(self._numbers), kind, lines))
        return frame.boxes[-1]

    def _box(self, step: Step) -> Box:
        if step not in self._boxes:
            assert step.parent is not None
            kind: Kind = "block" if step.children else "weights" if step.weights else "plain"
            kind = "operator" if step.kind == "operator" else kind
            lines = [_name(step)] * (step in self._weighted or step.kind == "group")
            lines += [shortened(call_text(step), 48)] * (step.kind != "group")
            self._boxes[step] = self._add(self._frame(step.parent), kind, *lines)
        return self._boxes[step]

    def _frame(self, step: Step) -> Frame:
        if step not in self._frames:
            assert step.parent is not None
            self._frames[step] = Frame(_name(step))
            self._frame(step.parent).frames.append(self._frames[step])
        return self._frames[step]


def _name(step: Step) -> str:
    """A number alone says little, so it goes with the label that it counts under: `layer1.0`."""
    name = local_name(step)
    return ".".join(step.path.split(".")[-2:]) if name.isdigit() else name


def _fold(root: Step, depth: int | None, nodes: Sequence[Node]) -> dict[Step | None, Step | None]:
    """For each step, the step whose box stands for it; None if it is opened into a frame."""
    needed = with_ancestors(node.origin for node in all_nodes(nodes))
    unrolled = {node.origin for node in nodes if isinstance(node.op, Scan | Recurrent) and node.op.unroll}

    def inside(step: Step) -> list[Step]:
        return [child for child in step.children if child in needed and child.kind != "input"]

    # An unrolled layer opens into its time steps, which are one level more.
    depth = depth or fitting_depth(root, _MOST_BOXES, inside) + bool(unrolled)
    shown_as: dict[Step | None, Step | None] = {root: None}
    levels = {root: 0}
    for step in root.walk():
        for child in inside(step) if step in levels else ():
            levels[child] = levels[step] + 1
            opens = levels[child] < depth and (inside(child) or child in unrolled)
            shown_as[child] = shown_as[step] or (None if opens else child)
    return shown_as


def _find_block(net: CheckedNet, path: str) -> Step:
    blocks = {step.path: step for step in reversed(list(net.root.walk())) if step.children and step.path}
    if path not in blocks:
        hint = did_you_mean(path, blocks) or "`netc summary` shows the names"
        raise NetcError(f"{net.name} has no block named `{path}`", hint)
    return blocks[path]


_Ends = list[tuple[str, Value]]


def _ends(net: CheckedNet, root: Step, loss: bool) -> tuple[_Ends, _Ends]:
    if root is not net.root:
        return [("input", value) for value in root.inputs], [("output", value) for value in root.outputs]
    if not loss:
        return list(net.inputs.items()), list(net.outputs.items())
    if net.loss is None:
        raise NetcError(f"{net.name} has no loss to draw")
    return [*net.inputs.items(), *net.targets.items()], [*net.outputs.items(), ("loss", net.loss)]
