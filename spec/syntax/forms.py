"""Expressions that the grammar allows, but that read as something that they are not."""

from collections.abc import Iterator

from netc.spec.diagnostics.diagnostic import Problem
from netc.spec.diagnostics.source import quoted
from netc.spec.syntax import ast

_ARITHMETIC = ("+", "-", "*", "/", "//", "%", "@", "**")


def check_form(expr: ast.Expr) -> Iterator[Problem]:
    match expr:
        case ast.List(_, [ast.Loop()]):
            help = "`for` composes layers in series; drop the brackets, or list the branches one by one"
            yield Problem("misplaced", "a `for` alone in a list reads as a fan-out, which it is not", help)
        case ast.Chain(_, steps):
            for position, step in enumerate(steps):
                step = step.value if isinstance(step, ast.Labelled) else step
                if (isinstance(step, ast.Unary) and step.operator == "-") or (
                    isinstance(step, ast.Operation) and step.operators[0] in _ARITHMETIC
                ):
                    message = "arithmetic beside `->` needs parentheses"
                    yield Problem(
                        "needs-parentheses", message, _readings(steps, position, step), span=step.span
                    )


def _readings(steps: list[ast.Expr], position: int, step: ast.Unary | ast.Operation) -> str:
    operands = ast.children(step)
    if position > 0:
        if isinstance(step, ast.Unary):
            return "negate a whole chain: `-(x -> f)`"
        chain = quoted(steps[0].span.to(operands[0].span))
        rest = quoted(operands[1].span.to(step.span))
        comment = "; comments start with `#`" * (step.operators[0] == "//")
        return f"write `({chain}) {step.operators[0]} {rest}`{comment}"
    layers, last = quoted(steps[1].span.to(steps[-1].span)), operands[-1].span
    start = (
        f"{quoted(step.span.to(operands[-2].span))} {step.operators[-1]} "
        if isinstance(step, ast.Operation)
        else "-"
    )
    second = f"`{start}({quoted(last)} -> {layers})`"
    if isinstance(operands[-1], ast.List):
        return f"write {second}"
    return f"write `({quoted(step.span)}) -> {layers}` or {second}"
