"""Frees a batch that the exporter fixed at 1.

Each term is rebuilt so that it holds N copies of what it held, one for each example. The copies lie along one
axis, whose size k becomes N * k. A step may be rebuilt only if it keeps them apart, so the new net gives each
example exactly what the old one gave it:

    [1, 56, 56, 96] -> reshape([64, 49, 96])    becomes    [N, 56, 56, 96] -> reshape([64 * N, 49, 96])
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from netc.compiler.importer.graph.building import reshape, tile, transpose
from netc.compiler.importer.graph.evaluation import ELEMENTWISE, REDUCTIONS
from netc.compiler.importer.graph.terms import Term, in_order, map_terms, place
from netc.spec.diagnostics.diagnostic import Problem
from netc.spec.ir import dims

N = dims.symbol("N")
# These work along their `axis`, and leave the other axes alone.
_ALONG_AXES = (
    *REDUCTIONS,
    *(
        "argmax",
        "argmin",
        "cumsum",
        "softmax",
        "log_softmax",
        "layernorm",
        "rmsnorm",
        "l2_normalize",
        "dense",
    ),
    *("concat", "slice", "select", "flip", "roll", "repeat", "pad", "take_along"),
)
# These treat axis 0 of each operand as the batch.
_LAYERS = (
    *("conv", "conv_transpose", "maxpool", "avgpool", "upsample", "resize", "pixel_shuffle", "embedding"),
    *("batchnorm", "groupnorm", "instancenorm", "lrn", "normalize", "prelu", "one_hot", "learned_positions"),
    *("rnn", "gru", "lstm", "attention", "dot_attention", "item"),
)


class _Mixes(Exception):
    """A step would not keep the examples apart."""


class _Copies(NamedTuple):
    term: Term
    # None where all examples share the term.
    axis: int | None


def with_free_batch(inputs: Sequence[Term], outputs: Sequence[Term]) -> tuple[list[Term], list[Term]] | None:
    """The new inputs and outputs, if every one has a batch of 1 that can be freed."""
    if any(x.shape[:1] != (1,) or x.rank < 2 for x in inputs) or any(y.shape[:1] != (1,) for y in outputs):
        return None
    new = {x: _Copies(replace(x, types=[(x.dtype, (N, *x.shape[1:]))]), 0) for x in inputs}
    try:
        for term in in_order(outputs):
            if term not in new:
                shared = all(new[x].axis is None for x in term.operands)
                new[term] = _Copies(term, None) if shared else _rebuilt(term, new)
                place(new[term].term, term.module)
        return [new[x].term for x in inputs], [place(_along(new[y], 0), ()) for y in outputs]
    except (_Mixes, Problem):
        return None


def _along(copies: _Copies, axis: int) -> Term:
    """With the copies along this axis."""
    x, old = copies
    if old is None:
        return tile(x, axis, N)
    if old == axis:
        return x
    sizes = [size // N if index == old else size for index, size in enumerate(x.shape)]
    order = [index + (index >= old) for index in range(x.rank)]
    order.insert(axis, old)
    apart = reshape(x, (*sizes[:old], N, *sizes[old:]))
    return reshape(transpose(apart, order), (*sizes[:axis], N * sizes[axis], *sizes[axis + 1 :]))


def _rebuilt(term: Term, new: dict[Term, _Copies]) -> _Copies:
    axis = next(axis for x in term.operands if (axis := new[x].axis) is not None)
    first = new[term.inputs[0]]
    if term.op == "item":
        return _Copies(
            replace(term, inputs=[first.term], types=[first.term.types[term.settings["index"]]]), 0
        )
    if term.op == "reshape":
        return _reshaped(term, first, axis)
    if term.op == "transpose":
        return _Copies(term.but(first.term), term.settings["order"].index(axis))
    if term.op == "gather":
        return _gathered(term, first, new[term.inputs[1]])

    def operand(x: Term, stretches: bool) -> Term:
        """An axis of size 1 that all examples share may be left to broadcast."""
        if new[x].axis is None and stretches and x.shape[axis] == 1:
            return x
        if stretches and x.shape[axis] != term.shape[axis]:
            raise _Mixes
        return _along(new[x], axis)

    if term.op in _LAYERS:
        axis = 0
        settings = map_terms(term.settings, lambda x: operand(x, x is term.settings.get("score_bias")))
        return _Copies(term.but(*[operand(x, False) for x in term.inputs], **settings), 0)
    if term.op in (*ELEMENTWISE, "dropout", "selu"):
        return _Copies(term.but(*[operand(x, True) for x in term.inputs]), axis)
    if term.op == "@":
        a, b = term.inputs
        if b.rank == 2 and new[b].axis is None and axis < a.rank - 1:
            return _Copies(term.but(first.term, b), axis)
        axis = axis if axis < term.rank - 2 else 0
        if b.rank == 2:
            raise _Mixes
        return _Copies(term.but(operand(a, True), operand(b, True)), axis)
    if term.op not in _ALONG_AXES:
        raise _Mixes
    own = term.settings["axes" if term.op == "pad" else "axis"]
    own = [index % term.inputs[0].rank for index in (own if isinstance(own, list) else [own])]
    if axis in own:
        free = [index for index in range(term.inputs[0].rank) if index not in own]
        if not free:
            raise _Mixes
        axis = free[0]
    y = term.but(*[operand(x, False) for x in term.inputs])
    return _Copies(y, axis - sum(index < axis for index in own) * (y.rank < term.inputs[0].rank))


def _reshaped(term: Term, copies: _Copies, axis: int) -> _Copies:
    """The copies stay where as many elements come before them, or else go to the front."""
    if not term.shape:
        raise _Mixes
    before = dims.product(term.inputs[0].shape[:axis])
    places = [index for index in range(max(1, term.rank - 1)) if dims.product(term.shape[:index]) == before]
    x, axis = (copies.term, places[0]) if places else (_along(copies, 0), 0)
    return _Copies(
        reshape(x, [N * size if index == axis else size for index, size in enumerate(term.shape)]), axis
    )


def _gathered(term: Term, source: _Copies, indices: _Copies) -> _Copies:
    along = term.settings["axis"]
    if source.axis is None and indices.axis is not None:
        return _Copies(term.but(source.term, indices.term), along + indices.axis)
    if indices.axis is not None or source.axis is None or source.axis == along:
        raise _Mixes
    return _Copies(
        term.but(source.term, indices.term), source.axis + (indices.term.rank - 1) * (source.axis > along)
    )
