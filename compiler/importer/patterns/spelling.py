"""The last rules, which choose the shortest way to write each term. Other passes do not know these forms."""

from collections.abc import Sequence
from dataclasses import replace

from netc.compiler.importer.graph.terms import Rule, Term, Uses, call
from netc.compiler.importer.operators.spatial import short_pad
from netc.spec.ir import dims

_ALONG_LAST = ("dense", "layernorm", "rmsnorm", "l2_normalize", "softmax", "log_softmax")


def reshapes(term: Term, uses: Uses) -> Term | None:
    """Forms that name no sizes."""
    x = term.inputs[0] if term.op == "reshape" else term
    if x.op in ("mean", "amax") and (image := x.inputs[0]).rank > 2:
        over_positions = x.settings["axis"] == list(range(2, image.rank))
        if over_positions and term.shape == image.shape[:2] and (x is not term or image.rank == 4):
            return call("global_avgpool" if x.op == "mean" else "global_maxpool", image)
    if term.op != "reshape":
        return None
    start = term.rank - 1
    if 0 <= start < x.rank and term.shape == (*x.shape[:start], dims.product(x.shape[start:])):
        return call("flatten", x, start=start)
    for op, short, long in (("unsqueeze", x.shape, term.shape), ("squeeze", term.shape, x.shape)):
        for axis in range(len(long)):
            if long == (*short[:axis], 1, *short[axis:]):
                return call(op, x, axis=axis)
    return None


def settings(term: Term, uses: Uses) -> Term | None:
    """Leaves out the axes that go without saying."""
    given = dict(term.settings)
    if isinstance(given.get("axis"), list) and len(given["axis"]) == 1:
        given["axis"] = given["axis"][0]
    if term.op in _ALONG_LAST and given["axis"] in (-1, term.rank - 1):
        given["axis"] = -1
        if term.rank < 4:
            del given["axis"]
    if term.op in ("concat", "split") and given["axis"] == 1 and term.rank != 3:
        del given["axis"]
    if term.op == "pad" and term.rank <= 5 and min(given["axes"]) >= 2:
        pairs = dict(zip(given.pop("axes"), given["amount"], strict=True))
        given["amount"] = short_pad([pairs.get(axis, [0, 0]) for axis in range(2, term.rank)])
    if term.op == "select" and given["index"] == term.inputs[0].shape[given["axis"]] - 1 != 0:
        given["index"] = -1 if isinstance(given["index"], dims.Symbolic) else given["index"]
    return replace(term, settings=given) if given != term.settings else None


def numbers_in_where(term: Term, uses: Uses) -> Term | None:
    if term.op != "where" or term.dtype == "bool":
        return None
    condition, *sides = term.inputs
    numbers = {
        key: x.number for key, x in zip(("then", "otherwise"), sides, strict=True) if x.number is not None
    }
    if len(numbers) == 2 and term.dtype != "float32":
        return None
    return replace(term, inputs=[condition, *[x for x in sides if x.number is None]], settings=numbers)


def stored_matrices(term: Term, uses: Uses) -> Term | None:
    """GPT-2 stores its matrices as [in, units]. With their names they keep that layout."""
    matrix = term.weights.get("weight")
    if term.op != "dense" or not matrix or not matrix.named or not matrix.name.endswith(".weight"):
        return None
    if matrix.views != (("transpose", (1, 0)),):
        return None
    return replace(term, weights=term.weights | {"weight": matrix.transposed((1, 0))}).but(transposed=True)


def recurrent_results(terms: Sequence[Term]) -> Rule:
    """A recurrent layer gives a list only if more than its sequence, or its last state, is read."""
    read: dict[int, set[int]] = {}
    for term in terms:
        if term.op == "item":
            read.setdefault(id(term.inputs[0].weights), set()).add(term.settings["index"])

    def rule(term: Term, uses: Uses) -> Term | None:
        if term.op != "item" or not (layer := term.inputs[0]).settings.get("states"):
            return None
        indices = read[id(layer.weights)]
        if layer.op == "scan":
            plain = replace(layer, settings=layer.settings | {"states": False}, types=layer.types[:1])
            return plain if indices == {0} else None
        return layer.but(states=False, last=indices == {1}) if indices in ({0}, {1}) else None

    return rule
