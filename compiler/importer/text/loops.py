"""Finds the steps of a chain that repeat, with labels that count up: `layer1.1`, `layer1.2`, ..."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from netc.compiler.importer.graph.terms import Term
from netc.spec.layers import LAYERS

_LONGEST_PERIOD = 12
_NUMBER = re.compile(r"(0|[1-9][0-9]{0,8})")


class Step(NamedTuple):
    term: Term
    # In a loop it holds expressions in braces. Empty for a step without weights.
    label: str


class Loop(NamedTuple):
    """`for i in range(start, stop) { steps }`"""

    start: int
    stop: int
    steps: list[Step]


def with_loops(steps: Sequence[Step]) -> list[Step | Loop]:
    folded: list[Step | Loop] = []
    at = 0
    while at < len(steps):
        loops = [loop for period in range(1, _LONGEST_PERIOD + 1) if (loop := _loop(steps, at, period))]
        best = max(loops, key=_covered, default=None)
        folded.append(best or steps[at])
        at += _covered(best) if best else 1
    return folded


def _covered(loop: Loop) -> int:
    return (loop.stop - loop.start) * len(loop.steps)


def _numbers(steps: Sequence[Step]) -> list[int]:
    return [int(number) for step in steps for number in _NUMBER.findall(step.label)]


def _alike(a: Step, b: Step) -> bool:
    same_words = _NUMBER.split(a.label)[::2] == _NUMBER.split(b.label)[::2]
    return (a.term.op, a.term.settings) == (b.term.op, b.term.settings) and same_words


def _loop(steps: Sequence[Step], at: int, period: int) -> Loop | None:
    first, second = steps[at : at + period], steps[at + period : at + 2 * period]
    if len(second) < period or not all(map(_alike, first, second)):
        return None
    origins = _numbers(first)
    strides = [b - a for a, b in zip(origins, _numbers(second), strict=True)]
    count = 2
    while len(following := steps[at + count * period : at + (count + 1) * period]) == period:
        expected = [origin + count * stride for origin, stride in zip(origins, strides, strict=True)]
        if not all(map(_alike, first, following)) or _numbers(following) != expected:
            break
        count += 1
    if min(strides, default=0) < 0 or (count < 3 and all(step.term.op in LAYERS for step in first)):
        return None
    start = next((origin for origin, stride in zip(origins, strides, strict=True) if stride == 1), 0)
    terms = iter(zip(origins, strides, strict=True))

    def expression(_: object) -> str:
        origin, stride = next(terms)
        if not stride:
            return str(origin)
        offset = origin - stride * start
        shift = f" {'+' if offset > 0 else '-'} {abs(offset)}" if offset else ""
        return f"{{{'' if stride == 1 else f'{stride} * '}i{shift}}}"

    return Loop(
        start, start + count, [Step(step.term, _NUMBER.sub(expression, step.label)) for step in first]
    )
