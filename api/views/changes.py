"""Pairs the steps of two nets, and finds those that differ."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Literal

from netc.spec.net import CheckedNet, Step
from netc.views.steps import call_text, types_text, with_weights

# "inside" is a block whose own call and shapes are as before.
Kind = Literal["added", "removed", "reshaped", "changed", "rewired", "inside"]


@dataclass
class Change:
    kind: Kind
    old: Step | None
    new: Step | None
    children: list[Change]

    @property
    def step(self) -> Step:
        step = self.new or self.old
        assert step is not None
        return step


class Matcher:
    """Steps with weights are paired by name, as a checkpoint pairs them; others by their order."""

    def __init__(self, old: CheckedNet, new: CheckedNet) -> None:
        self._old, self._new = old, new
        self._weighted = with_weights(old.root) | with_weights(new.root)
        self._partners: dict[Step | None, Step | None] = {
            old.inputs[name].node.origin: new.inputs[name].node.origin
            for name in old.inputs.keys() & new.inputs
        }
        self._paired = set(self._partners.values())
        self.changes = self._children(old.root, new.root)

    def _children(self, old: Step, new: Step) -> list[Change]:
        changes = []
        for a, b in self._aligned(old.children, new.children):
            if a is None or b is None:
                changes.append(Change("removed" if a else "added", a, b, []))
                continue
            self._partners[a] = b
            self._paired.add(b)
            children = self._children(a, b)
            if kind := self._kind(a, b) or ("inside" if children else None):
                changes.append(Change(kind, a, b, children))
        return changes

    def _aligned(self, old: Sequence[Step], new: Sequence[Step]) -> Iterator[tuple[Step | None, Step | None]]:
        old, new = ([step for step in steps if step.kind != "input"] for steps in (old, new))
        keys = [
            [step.path if step in self._weighted else (step.kind, step.title) for step in steps]
            for steps in (old, new)
        ]
        if keys[0] == keys[1]:
            yield from zip(old, new, strict=True)
            return
        for tag, a0, a1, b0, b1 in SequenceMatcher(None, keys[0], keys[1]).get_opcodes():
            if tag == "equal" or (
                a1 - a0 == b1 - b0 and self._weighted.isdisjoint([*old[a0:a1], *new[b0:b1]])
            ):
                yield from zip(old[a0:a1], new[b0:b1], strict=True)
            else:
                yield from ((step, None) for step in old[a0:a1])
                yield from ((None, step) for step in new[b0:b1])

    def _kind(self, a: Step, b: Step) -> Kind | None:
        if types_text(a.outputs) != types_text(b.outputs) or weight_types(self._old, a) != weight_types(
            self._new, b
        ):
            return "reshaped"
        if call_text(a) != call_text(b):
            return "changed"
        if a.children or b.children:
            return None
        before, after = ([value.node.origin for value in step.inputs] for step in (a, b))
        if len(before) != len(after) or a.weights != b.weights:
            return "rewired"
        # Reading from a step that was added, or no longer from one that was removed, is no news.
        moved = any(
            x in self._partners and y in self._paired and self._partners[x] is not y
            for x, y in zip(before, after, strict=True)
        )
        return "rewired" if moved else None


def weight_types(net: CheckedNet, step: Step) -> list[str]:
    return [repr(net.weights[name]) for name in step.weights if name in net.weights]
