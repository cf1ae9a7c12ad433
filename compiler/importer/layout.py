"""Makes a channels-last net channels-first, as netc's images are.

A file from TensorFlow takes [N, H, W, C], and transposes around its convolutions. Here the input becomes
[N, C, H, W] with a transpose after it. Each such transpose then sinks through the steps that work in either
layout, until it meets its inverse and both vanish:

    x -> to_last -> relu -> to_first -> conv    becomes    x -> relu -> conv
"""

from collections.abc import Sequence
from dataclasses import replace

from netc.compiler.importer.graph.building import inverse, reshape, transpose
from netc.compiler.importer.graph.evaluation import ELEMENTWISE, REDUCTIONS
from netc.compiler.importer.graph.terms import Term, Uses, in_order, is_symbolic, rewrite

TO_FIRST = [0, 3, 1, 2]
_TO_LAST = ([0, 2, 3, 1], [0, 2, 3, 4, 1])
_ALONG_AXIS = ("concat", "slice", "softmax", "log_softmax", "flip", "repeat")


def channels_first(inputs: Sequence[Term], outputs: Sequence[Term]) -> tuple[list[Term], list[Term]]:
    """The new inputs and outputs. An input that is not the same term as before has changed its layout."""
    turned = {
        x: replace(x, types=[(x.dtype, tuple(x.shape[axis] for axis in TO_FIRST))])
        for x in inputs
        if x.rank == 4 and x.dtype == "float32" and x.shape[3] in (1, 3, 4) and x.shape[1] not in (1, 3)
    }
    candidates = [(list(inputs), list(outputs)), (list(inputs), rewrite(outputs, _sink))]
    if turned:
        moved = rewrite(
            outputs, lambda x, _: transpose(turned[x], _TO_LAST[0]) if x in turned else None, _sink
        )
        candidates.append(([turned.get(x, x) for x in inputs], moved))
        # Photos need this layout, also where a transpose before a `flatten` makes it no shorter.
        if any(term.op == "conv" for term in in_order(outputs)) and _transposes(moved) <= _transposes(
            outputs
        ):
            return candidates[-1]
    return min(candidates, key=lambda candidate: _transposes(candidate[1]))


def is_turned(y: Term) -> bool:
    """Whether it is an image whose channels have just been put last."""
    return y.op == "transpose" and y.settings["order"] == _TO_LAST[0]


def _transposes(outputs: Sequence[Term]) -> int:
    return sum(term.op == "transpose" for term in in_order(outputs))


def _sink(term: Term, uses: Uses) -> Term | None:
    orders = [x.settings["order"] for x in term.inputs if x.op == "transpose"]
    if not orders or (order := orders[0]) not in _TO_LAST:
        return None
    if term.op == "transpose":
        return transpose(term.inputs[0], term.settings["order"])
    # With one channel, the two layouts differ only in shape.
    if term.op == "reshape" and term.inputs[0].shape[-1] == 1:
        return reshape(term.inputs[0].inputs[0], term.shape)
    if any(x.const is None and x.settings.get("order") != order for x in term.inputs):
        return None
    settings = dict(term.settings)
    if term.op in _ALONG_AXIS:
        settings["axis"] = order[settings["axis"]]
    elif term.op == "pad" and not is_symbolic(settings["amount"]):
        settings["axes"] = [order[axis] for axis in settings["axes"]]
    elif term.op in REDUCTIONS:
        settings["axis"] = sorted(order[axis] for axis in settings["axis"])
    elif term.op not in (*ELEMENTWISE, "dropout", "selu"):
        return None
    y = term.but(*[transpose(x, inverse(order)) for x in term.inputs], **settings)
    if y.rank < len(order):
        kept = [axis for axis in order if axis not in settings["axis"]]
        order = [sorted(kept).index(axis) for axis in kept]
    return transpose(y, order)
