"""Gives arithmetic one form, so that other patterns need to know only that one."""

import numpy as np

from netc.compiler.importer.graph.building import elementwise, is_filled, operand_pairs
from netc.compiler.importer.graph.evaluation import ARITHMETIC, COMPARISONS, FUNCTIONS
from netc.compiler.importer.graph.terms import Rule, Term, Uses, call, constant


def without_repeats() -> Rule:
    """A rule that computes nothing twice."""
    seen: dict[object, Term] = {}

    def rule(term: Term, uses: Uses) -> Term | None:
        if term.op not in FUNCTIONS:
            return None
        inputs = [x if x.number is None else (x.number, x.types[0]) for x in term.inputs]
        first = seen.setdefault((term.op, *inputs, repr(term.settings)), term)
        return None if first is term else first

    return rule


def neutral_numbers(term: Term, uses: Uses) -> Term | None:
    """`x + 0`, `x * 1` and the like."""
    neutral = {"+": 0, "-": 0, "*": 1, "/": 1, "**": 1, "logical_and": True, "logical_or": False}.get(term.op)
    if neutral is None:
        return None
    for x, number in operand_pairs(term, term.op)[: 1 if term.op in ("-", "/", "**") else 2]:
        if x.types == term.types and (
            number.number == neutral or (not number.const and is_filled(number, neutral))
        ):
            return x
    return None


def powers(term: Term, uses: Uses) -> Term | None:
    if term.op == "**" and term.inputs[1].number in (0.5, -0.5):
        root = call("sqrt", term.inputs[0])
        return root if term.inputs[1].number == 0.5 else elementwise("/", 1.0, root)
    for a, b in operand_pairs(term, "*") if term.dtype == "float32" else []:
        if a is b:
            return elementwise("**", a, 2.0)
        if b.op == "/" and b.inputs[0].number == 1:
            return call("/", a, b.inputs[1])
    return None


def needless_repeats(term: Term, uses: Uses) -> Term | None:
    """Arithmetic stretches an axis by itself."""
    if term.op in ARITHMETIC or term.op in COMPARISONS:
        for index, x in enumerate(term.inputs):
            while x.op == "repeat" and term.inputs[1 - index].shape[x.settings["axis"]] != 1:
                x = x.inputs[0]
            if x is not term.inputs[index]:
                return term.but(*([x, term.inputs[1]] if index == 0 else [term.inputs[0], x]))
    return None


def bounds(term: Term, uses: Uses) -> Term | None:
    """The larger of a tensor and a number is a clamp."""
    if term.op in ("maximum", "minimum") and len(term.inputs) == 2 and term.dtype == "float32":
        for x, bound in operand_pairs(term, term.op):
            if bound.number is not None and abs(bound.number) < 3e38:
                limit = "min" if term.op == "maximum" else "max"
                return call("clamp", x, weights=None, **{limit: bound.number})
    return None


def finite_masks(term: Term, uses: Uses) -> Term | None:
    """A mask of -inf becomes a finite one. A softmax is then always a number, and needs no test for that."""
    if term.op == "where" and term.inputs[1].number == 0:
        test, _, x = term.inputs
        return x if x.op == "softmax" and test.op == "!=" and test.inputs == [x, x] else None
    const = term.const
    if const is None or const.dtype != "float32" or const.symbolic or const.named:
        return None
    return (
        constant(const.mapped(lambda values: values.clip(min=-3e38)))
        if np.isneginf(const.array).any()
        else None
    )
