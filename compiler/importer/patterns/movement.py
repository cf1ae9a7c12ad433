"""Shortens runs of reshapes, transposes and slices, by following where each element goes."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from netc.compiler.importer.graph.building import reshape, transpose
from netc.compiler.importer.graph.probing import probe
from netc.compiler.importer.graph.terms import Rule, Term, Uses, call, in_order
from netc.spec.ir import dims

_LONGEST_RUN = 12


def runs_back(term: Term, ops: Sequence[str]) -> Iterator[list[Term]]:
    """Ever longer runs of such steps that end in the term, each with the tensor that it starts from first."""
    run = [term]
    while run[0].op in ops and len(run) <= _LONGEST_RUN:
        run = [run[0].inputs[0], *run]
        yield run


def whole_gather(term: Term, uses: Uses) -> Term | None:
    """PyTorch's indexing becomes a gather from the flattened tensor, often of all of it in order."""
    if term.op != "gather" or dims.product((x := term.inputs[0]).shape) != dims.product(term.shape):
        return None
    # Indices with a remainder in them, as a roll has, may be in order at one size only.
    if x.op != "reshape" or any(each.op == "floor" for each in in_order(term.inputs[1:])):
        return None
    found = probe(x, term)
    return reshape(x, term.shape) if found and np.array_equal(found[0].ravel(), found[1].ravel()) else None


def one_transpose(term: Term, uses: Uses) -> Term | None:
    """Steps that together only reorder the axes: reshapes and transposes, or a join of a tensor's parts."""
    if term.op in ("reshape", "transpose") and term.inputs[0].op == term.op:
        x = term.inputs[0]
        return reshape(x, term.shape) if term.op == "reshape" else transpose(x, term.settings["order"])
    if term.op == "concat":
        runs = list(runs_back(term.inputs[0], ("reshape", "transpose", "select")))
    else:
        runs = list(runs_back(term, ("reshape", "transpose")))[1:]
    for source, *_ in reversed(runs):
        if source.rank and sorted(map(str, source.shape)) == sorted(map(str, term.shape)):
            found = probe(source, term)
            if found and (order := _order(*found)):
                return transpose(source, order)
    return None


def _order(numbered: np.ndarray, moved: np.ndarray) -> list[int] | None:
    # An axis is known by its size, and by how far apart its first two elements are.
    before, after = (
        [(size, int(x[(0,) * axis + (min(1, size - 1),)].flat[0])) for axis, size in enumerate(x.shape)]
        for x in (numbered, moved)
    )
    if sorted(before) != sorted(after):
        return None
    free = list(range(numbered.ndim))
    order = [free.pop([before[axis] for axis in free].index(key)) for key in after]
    return order if np.array_equal(numbered.transpose(order), moved) else None


def selections(term: Term, uses: Uses) -> Term | None:
    """One position along an axis, in its shortest form."""
    x = term.inputs[0] if term.inputs else term
    if term.op == "select" and x.shape[term.settings["axis"]] == 1:
        return reshape(x, term.shape)
    if term.op == "select" and x.op == "transpose":
        rest = list(x.settings["order"])
        axis = rest.pop(term.settings["axis"])
        return term.but(x.inputs[0], axis=axis) if rest == sorted(rest) else None
    if term.op == "reshape" and x.op == "slice":
        axis, start = x.settings["axis"], x.settings["start"]
        if x.shape[axis] == 1 and term.shape == x.shape[:axis] + x.shape[axis + 1 :]:
            return call("select", x.inputs[0], axis=axis, index=start)
    return None


def rolls(term: Term, uses: Uses) -> Term | None:
    """The end of an axis, put before its start."""
    if term.op != "concat" or [x.op for x in term.inputs] != ["slice", "slice"]:
        return None
    (end, start), axis = term.inputs, term.settings["axis"]
    cut = end.settings["start"]
    if (
        end.inputs != start.inputs
        or not isinstance(cut, int)
        or not isinstance(size := term.shape[axis], int)
    ):
        return None
    wanted = [{"axis": axis, "start": a, "stop": b, "step": 1} for a, b in ((cut, None), (0, cut))]
    if [end.settings, start.settings] != wanted:
        return None
    return call("roll", end.inputs[0], shift=-cut if 2 * cut <= size else size - cut, axis=axis)


def growing_concats() -> Rule:
    """DenseNet joins all earlier results anew for each layer. Each layer can add its own to the last join."""
    joins: dict[tuple[object, ...], Term] = {}

    def rule(term: Term, uses: Uses) -> Term | None:
        if term.op != "concat":
            return None
        axis, parts = term.settings["axis"], term.inputs
        earlier = joins.get((axis, *parts[:-1]))
        joins[axis, *parts] = grown = call("concat", earlier, parts[-1], axis=axis) if earlier else term
        if earlier is None:
            return None
        for join in (earlier, grown):
            join.scope = join.inputs[-1].module
        return grown

    return rule


def splits(terms: Sequence[Term]) -> Rule:
    """Slices that share a tensor out among them."""
    groups: dict[tuple[Term, int], list[Term]] = {}
    for term in terms:
        if term.op == "slice" and term.settings["step"] == 1 and isinstance(term.settings["start"], int):
            groups.setdefault((term.inputs[0], term.settings["axis"]), []).append(term)
    # Rules see a term on its new operands, so a slice is known by its settings, which stay the same object.
    places: dict[int, tuple[list[Term], int]] = {}
    for (x, _), group in groups.items():
        group.sort(key=lambda part: part.settings["start"])
        ends = [0, *[part.settings["stop"] for part in group]]
        bounds = [(part.settings["start"], part.settings["stop"]) for part in group]
        if len(group) > 1 and bounds == list(pairwise(ends)) and ends[-1] is None and not x.static:
            places |= {id(part.settings): (group, index) for index, part in enumerate(group)}
    made: dict[Term, Term] = {}

    def rule(term: Term, uses: Uses) -> Term | None:
        if id(term.settings) not in places:
            return None
        (group, index), axis = places[id(term.settings)], term.settings["axis"]
        if group[0] not in made:
            sizes = [part.shape[axis] for part in group]
            parts = len(sizes) if len(set(sizes)) == 1 else sizes
            made[group[0]] = call("split", term.inputs[0], parts=parts, axis=axis)
        return Term("item", [made[group[0]]], {"index": index}, term.types)

    return rule
