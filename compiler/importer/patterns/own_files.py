"""Undoes what netc does to a net when it writes a portable file: guards, staged sums, split directions.

These rules go by the forms that netc's own passes give, so they are only for its files.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from netc.compiler.importer.graph.building import concat, operand_pairs, reduce, reshape, transpose
from netc.compiler.importer.graph.probing import probe
from netc.compiler.importer.graph.terms import Rule, Term, Uses, call, items
from netc.compiler.importer.patterns.movement import runs_back

_RECURRENT = ("rnn", "gru", "lstm")
_SWAP = [1, 0, 2]


def guards(term: Term, uses: Uses) -> Term | None:
    """Steps that only make a token or a length fail when it is out of range. The layers add them again."""
    if term.op == "where" and term.inputs[1].number == -(2**62):
        return term.inputs[2]
    if term.op == "where" and (inner := term.inputs[1]).op == "where":
        is_same = inner.inputs[0] is term.inputs[0] and inner.inputs[2].number == term.inputs[2].number == 0
        return inner if is_same else None
    return term.inputs[1] if term.op == "gather" and term.inputs[0].op == "arange" else None


def staged_sums(term: Term, uses: Uses) -> Term | None:
    runs = list(runs_back(term, ("reshape", "sum", "mean", "pad", "/")))
    for source, *run in reversed(runs):
        if sum(step.op in ("sum", "mean") for step in run) < 2 or source.dtype != "float32":
            return None
        kept = [size for size in term.shape if size != 1]
        choices = [
            axes
            for count in range(1, source.rank + 1)
            for axes in combinations(range(source.rank), count)
            if [size for axis, size in enumerate(source.shape) if axis not in axes and size != 1] == kept
        ]
        if choices and (found := probe(source, term)):
            for op, axes in [(op, axes) for axes in choices for op in ("mean", "sum")]:
                if np.allclose(getattr(np, op)(found[0], axes).ravel(), found[1].ravel(), rtol=1e-9):
                    keep = term.rank == source.rank
                    return reshape(reduce(op, source, axes, keep), term.shape)
    return None


def _behind(x: Term, ops: Sequence[str] = ("reshape", "transpose")) -> Term:
    while x.op in ops:
        x = x.inputs[0]
    return x


def _layer_of(x: Term) -> Term | None:
    return x.inputs[0] if x.op == "item" and x.inputs[0].op in _RECURRENT else None


def padded_recurrence(term: Term, uses: Uses) -> Term | None:
    """What `_past_the_ends` puts around a recurrent layer with lengths."""
    for y, mask in operand_pairs(term, "*"):
        layer = _layer_of(_behind(y, ("reshape", "transpose", "flip")))
        if layer and len(layer.inputs) == 2 and _behind(mask, ("reshape", "cast")).op == "<":
            return y
    if term.op == "gather" and term.inputs[0].rank == 2 and term.inputs[1].op == "+":
        rows, places = term.inputs
        if places.rank == 1 and (layer := _layer_of(_behind(rows))):
            return items(layer)[1]
        if places.rank == 2 and _behind(places, ("+", "*")).op == "where":
            # It stands for a flip within each length, and is gone once the two directions are one layer.
            sequence = transpose(reshape(rows, term.shape), _SWAP)
            return transpose(Term("flip", [sequence], {"axis": 1, "padded": True}, sequence.types), _SWAP)
    if term.op == "lstm" and len(term.inputs) == 2 and (joined := _behind(term.inputs[0])).op == "concat":
        matrix = term.weights["weight_ih_l0"]
        if joined.scope == term.scope and set(matrix.array[:, -1]) == {-1, 0, 1}:
            weights = term.weights | {"weight_ih_l0": matrix.mapped(lambda values: values[:, :-1])}
            return replace(term, weights=weights).but(transpose(joined.inputs[0], _SWAP), term.inputs[1])
    return None


def both_directions() -> Rule:
    """Each direction is an operator of its own in the file."""
    merged: dict[tuple[Term, Term], list[Term]] = {}

    def rule(term: Term, uses: Uses) -> Term | None:
        if term.op != "concat" or len(term.inputs) != 2:
            return None
        first, second = (_behind(x, ("transpose", "flip")) for x in term.inputs)
        forward, backward = _layer_of(first), _layer_of(second)
        if not forward or not backward or forward.scope != backward.scope or backward.inputs[0].op != "flip":
            return None
        if (forward, backward) not in merged:
            weights = forward.weights | {f"{key}_reverse": const for key, const in backward.weights.items()}
            settings = dict(forward.settings, bidirectional=True)
            if "initial" in settings:
                halves = zip(forward.settings["initial"], backward.settings["initial"], strict=True)
                settings["initial"] = [concat(pair, 1) for pair in halves]
            layer = call(forward.op, *forward.inputs, weights=weights, **settings)
            layer.scope = forward.scope
            merged[forward, backward] = items(layer)
        y = merged[forward, backward][first.settings["index"]]
        return transpose(y, term.inputs[0].settings["order"]) if term.inputs[0].op == "transpose" else y

    return rule
