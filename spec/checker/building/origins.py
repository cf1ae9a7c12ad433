"""Adds to a diagnostic where the sizes that it quotes came from, and a way out of a mismatch."""

import math
from collections.abc import Mapping, Sequence

from netc.spec.diagnostics.diagnostic import Diagnostic, Problem
from netc.spec.diagnostics.source import Span
from netc.spec.ir import dims
from netc.spec.ir.dims import Dim
from netc.spec.ir.graph import Value
from netc.spec.ir.net import Step
from netc.spec.ir.primitives.leaves import Weight

_LARGEST_MULTIPLE = 4096
# How far back the origin of a size is looked for.
_MOST_STEPS = 2_000


def explain_sizes(
    diagnostic: Diagnostic,
    about: Sequence[Value],
    operands: Sequence[Span],
    here: Step,
    inputs: Mapping[str, Value],
) -> None:
    """`here` is the step that holds the faulty one; `operands` are the places of an operator's two sides."""
    differing: list[int] = []
    if len(about) == 2 and about[0].rank == about[1].rank:
        differing = [
            axis for axis, (a, b) in enumerate(zip(about[0].shape, about[1].shape, strict=True)) if a != b
        ]
    block, outside = _enclosing_block(here), []
    for value in about:
        axes: list[list[int]] = [[axis] for axis in differing] or [list(range(value.rank))]
        makers = [value.node.origin] if diagnostic.severity == "warning" else [_maker(value, a) for a in axes]
        for maker in dict.fromkeys(makers):
            if maker is None:
                continue
            text = (
                "the first is made here"
                if isinstance(value.op, Weight) and maker.inputs
                else _effect(maker, value)
            )
            if _enclosing_block(maker.parent) is not block:
                who = f"`{maker.title} {maker.path}`" if maker.kind == "input" else maker.path or maker.title
                outside.append(f"{who} {text}, at {maker.span}")
            elif maker.span != diagnostic.span and (maker.span, text) not in diagnostic.labels:
                diagnostic.labels.append((maker.span, text))
    diagnostic.notes += dict.fromkeys(outside)
    firsts = {value.shape[0] for value in about if value.shape}
    if (
        diagnostic.code == "shape-mismatch"
        and len(firsts) == 2
        and all(str(n).isidentifier() for n in firsts)
    ):
        diagnostic.help = "sizes with different names may differ; if both are the batch, give it one name"
    elif differing and diagnostic.code == "shape-mismatch":
        pairs = [(about[0].shape[axis], about[1].shape[axis]) for axis in differing]
        diagnostic.help = (
            _multiple(pairs, inputs) or diagnostic.help or _projection(about, differing, operands)
        )


def _enclosing_block(step: Step | None) -> Step | None:
    while step is not None and step.kind == "group":
        step = step.parent
    return step


def _maker(value: Value, axes: list[int]) -> Step | None:
    """The last step that changed these sizes or the type."""
    step = value.node.origin
    for _ in range(_MOST_STEPS):
        if step is None or isinstance(value.op, Weight):
            break
        same = [
            x
            for x in step.inputs[:9]
            if (x.rank, x.dtype) == (value.rank, value.dtype) and x.node.origin is not step
        ]
        source = next((x for x in same if all(x.shape[axis] == value.shape[axis] for axis in axes)), None)
        if source is None or (step.weights and axes == [1] and step.title in ("conv", "dense")):
            break
        value, step = source, source.node.origin
    return step


def _effect(step: Step, value: Value) -> str:
    made = step.outputs[0] if len(step.outputs) == 1 else value
    if step.kind == "input":
        return f"declares {made}"
    before = step.inputs[0] if len(step.inputs) == 1 else None
    if before is None or before.rank != 4 or made.rank != 4 or before.shape[0] != made.shape[0]:
        return f"gives {made}"
    effects = [f"makes {made.shape[1]} channels"] * (made.shape[1] != before.shape[1])
    sizes = list(zip(before.shape[2:], made.shape[2:], strict=True))
    if all(old != new and new in (old // 2, (old + 1) // 2) for old, new in sizes):
        effects.append("halves the size")
    elif all(new == 2 * old for old, new in sizes):
        effects.append("doubles the size")
    elif made.shape[2:] != before.shape[2:]:
        effects.append(f"turns the size {dims.show(before.shape[2:])} into {dims.show(made.shape[2:])}")
    return " and ".join(effects) or f"gives {made}"


def _multiple(pairs: list[tuple[Dim, Dim]], inputs: Mapping[str, Value]) -> str | None:
    """Where rounding makes symbolic sizes differ: the input type under which they agree."""
    factors: dict[str, Dim] = {}
    for a, b in pairs:
        names = dims.names(a) | dims.names(b)
        if not dims.names(a) or dims.names(a) != dims.names(b):
            continue
        period = math.lcm(dims.period(a), dims.period(b)) if len(f"{a}{b}") < 500 else 1
        try:
            for factor in [n for n in range(2, _LARGEST_MULTIPLE + 1) if period % n == 0]:
                scaled = {name: factor * dims.symbol(name) for name in names}
                if dims.substitute(a, scaled) == dims.substitute(b, scaled):
                    factors |= scaled
                    break
        except Problem:
            return None
    for name, value in inputs.items():
        if any(dims.names(size) & factors.keys() for size in value.shape):
            shape = dims.show(dims.substitute(size, factors) for size in value.shape)
            return f"these sizes agree only for some inputs; declare `input {name}: {shape}`"
    return None


def _projection(about: Sequence[Value], differing: list[int], operands: Sequence[Span]) -> str | None:
    # The shortcut is the older of the two.
    side = int(about[1].node.serial < about[0].node.serial)
    short, main = about[side], about[1 - side]
    name = operands[side].text if operands and operands[side].text.isidentifier() else "x"
    if 0 in differing:
        return None
    if differing == [short.rank - 1] and short.rank < 4:
        return f"project the shortcut: {name} -> dense({main.shape[-1]})"
    if short.rank not in (3, 4):
        return None
    for stride in range(1, 9):
        if all(
            (old - 1) // stride + 1 == new for old, new in zip(short.shape[2:], main.shape[2:], strict=True)
        ):
            strided = f", stride = {stride}" * (stride > 1)
            return f"project the shortcut: {name} -> conv({main.shape[1]}, 1{strided})"
    return 'a convolution keeps the size only with `pad = "same"`'
