"""Pairs the steps of two nets, and finds those that differ."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Literal

from netc.spec.ir.net import CheckedNet, Step
from netc.views.steps import call_text, local_name, types_text, with_weights

# "inside" is a block whose own call and shapes are as before.
Kind = Literal["added", "removed", "reshaped", "changed", "renamed", "rewired", "inside"]
_Pair = tuple[Step | None, Step | None]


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
    """`changes` holds the net's top-level steps that differ, each with those inside it."""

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
        for a, b in self._pairs(old, new):
            if a is None or b is None:
                changes.append(Change("removed" if a else "added", a, b, []))
                continue
            self._partners[a] = b
            self._paired.add(b)
            children = self._children(a, b)
            if kind := self._kind(a, b) or ("inside" if children else None):
                changes.append(Change(kind, a, b, children))
        return changes

    def _pairs(self, old: Step, new: Step) -> Iterator[_Pair]:
        before, after = ([step for step in parent.children if step.kind != "input"] for parent in (old, new))
        names = [[local_name(step) for step in steps if step in self._weighted] for steps in (before, after)]
        # An inserted layer renumbers those after it, so names decide first only while they all stay.
        return self._aligned(before, after, [_look, self._identity][names[0] == names[1] :])

    def _identity(self, step: Step) -> Hashable:
        return local_name(step) if step in self._weighted else (step.title,)

    def _aligned(
        self, old: list[Step], new: list[Step], keys: Sequence[Callable[[Step], Hashable]]
    ) -> Iterator[_Pair]:
        """Matches by the first key, and what is left between the matches by the next."""
        if keys:
            matcher = SequenceMatcher(None, [*map(keys[0], old)], [*map(keys[0], new)])
            for tag, a0, a1, b0, b1 in matcher.get_opcodes():
                a, b = old[a0:a1], new[b0:b1]
                yield from zip(a, b, strict=True) if tag == "equal" else self._aligned(a, b, keys[1:])
        elif len(old) == len(new) and self._weighted.isdisjoint([*old, *new]):
            yield from zip(old, new, strict=True)
        else:
            yield from ((step, None) for step in old)
            yield from ((None, step) for step in new)

    def _kind(self, a: Step, b: Step) -> Kind | None:
        if types_text(a.outputs) != types_text(b.outputs) or weight_types(self._old, a) != weight_types(
            self._new, b
        ):
            return "reshaped"
        if call_text(a) != call_text(b):
            return "changed"
        if a in self._weighted and local_name(a) != local_name(b):
            return "renamed"
        if a.children or b.children:
            return None
        before, after = ([value.node.origin for value in step.inputs] for step in (a, b))
        if len(before) != len(after):
            return "rewired"
        # Reading from a step that was added, or no longer from one that was removed, is no news.
        moved = any(
            x in self._partners and y in self._paired and self._partners[x] is not y
            for x, y in zip(before, after, strict=True)
        )
        return "rewired" if moved else None


def weight_types(net: CheckedNet, step: Step) -> list[str]:
    return [repr(net.weights[name]) for name in step.weights if name in net.weights]


def _look(step: Step) -> Hashable:
    return call_text(step), types_text(step.inputs), types_text(step.outputs)
