"""Expressions that the grammar allows, but that read as something that they are not."""

from collections.abc import Iterator

from netc.spec import syntax
from netc.spec.diagnostics import Problem
from netc.spec.source import quoted

_ARITHMETIC = ("+", "-", "*", "/", "//", "%", "@", "**")


def check_form(expr: syntax.Expr) -> Iterator[Problem]:
    match expr:
        case syntax.List(_, [syntax.Loop()]):
            help = "`for` composes layers in series; drop the brackets, or list the branches one by one"
            yield Problem("misplaced", "a `for` alone in a list reads as a fan-out, which it is not", help)
        case syntax.Chain(_, steps):
            for position, step in enumerate(steps):
                step = step.value if isinstance(step, syntax.Labelled) else step
                if (isinstance(step, syntax.Unary) and step.operator == "-") or (
                    isinstance(step, syntax.Operation) and step.operators[0] in _ARITHMETIC
                ):
                    message = "arithmetic beside `->` needs parentheses"
                    yield Problem(
                        "needs-parentheses", message, _readings(steps, position, step), span=step.span
                    )


def _readings(steps: list[syntax.Expr], position: int, step: syntax.Unary | syntax.Operation) -> str:
    operands = syntax.children(step)
    if position > 0:
        if isinstance(step, syntax.Unary):
            return "negate a whole chain: `-(x -> f)`"
        chain = quoted(steps[0].span.to(operands[0].span))
        rest = quoted(operands[1].span.to(step.span))
        comment = "; comments start with `#`" * (step.operators[0] == "//")
        return f"write `({chain}) {step.operators[0]} {rest}`{comment}"
    layers, last = quoted(steps[1].span.to(steps[-1].span)), operands[-1].span
    start = (
        f"{quoted(step.span.to(operands[-2].span))} {step.operators[-1]} "
        if isinstance(step, syntax.Operation)
        else "-"
    )
    second = f"`{start}({quoted(last)} -> {layers})`"
    if isinstance(operands[-1], syntax.List):
        return f"write {second}"
    return f"write `({quoted(step.span)}) -> {layers}` or {second}"
