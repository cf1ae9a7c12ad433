"""Gives layers back what exporters put beside them: a bias, a scale, padding, a reshape."""

from dataclasses import replace

import numpy as np

from netc.compiler.importer.graph.building import operand_pairs, reshape, transpose
from netc.compiler.importer.graph.constants import Const, filled
from netc.compiler.importer.graph.terms import Term, Uses, call, is_symbolic, place
from netc.compiler.importer.operators.spatial import short_pad
from netc.spec.ir import dims

_CONVOLUTIONS = ("conv", "conv_transpose")
_NORMS = ("layernorm", "rmsnorm", "instancenorm", "groupnorm", "batchnorm")


def _per_feature(layer: Term, operand: Term) -> Const | None:
    """The operand in the shape of the layer's bias, if it is a constant with a value for each feature."""
    const = operand.const
    if const is None or const.symbolic or const.dtype != "float32":
        return None
    # It would lose its name or its shape.
    if const.named and "." in const.name and len(const.source.shape) > 1:
        return None
    axes = [layer.rank - 1] if layer.op == "dense" else layer.settings.get("axis", [1])
    if const.shape != tuple(size if axis in axes else 1 for axis, size in enumerate(layer.shape)):
        return None
    return const.reshaped(tuple(const.shape[axis] for axis in axes))


def _with(layer: Term, weights: dict[str, Const], **settings: object) -> Term:
    return replace(layer, weights=layer.weights | weights).but(**settings)


def _is_unset(layer: Term, key: str) -> bool:
    const = layer.weights.get(key)
    return const is None or (not const.learned and const.is_filled(key == "weight"))


def biases(term: Term, uses: Uses) -> Term | None:
    for layer, operand in operand_pairs(term, "+"):
        # TensorFlow's 1-D convolution is a 2-D one between two reshapes.
        if layer.op == "reshape" and (conv := layer.inputs[0]).op == "conv" and uses[layer] == 1:
            is_per_channel = operand.const and dims.product(operand.shape) == conv.shape[1]
            if is_per_channel and conv.shape[:2] == layer.shape[:2] == (term.shape[0], operand.shape[1]):
                per_channel = reshape(operand, (1, conv.shape[1], *[1] * (conv.rank - 2)))
                better = biases(call("+", conv, per_channel), uses)
                return reshape(better, term.shape) if better else None
        if layer.op not in ("dense", *_CONVOLUTIONS, *_NORMS) or layer.op == "rmsnorm" or uses[layer] > 1:
            continue
        if not layer.weights or (bias := _per_feature(layer, operand)) is None:
            continue
        if _is_unset(layer, "bias"):
            return _with(layer, {"bias": bias}, **({"bias": True} if "bias" in layer.settings else {}))
        if layer.op == "batchnorm" and not bias.named:
            return _with(layer, {"bias": layer.weights["bias"].mapped(bias.array.__add__)})
    return None


def scales(term: Term, uses: Uses) -> Term | None:
    for layer, operand in operand_pairs(term, "*"):
        if layer.op not in _NORMS or uses[layer] > 1 or (scale := _per_feature(layer, operand)) is None:
            continue
        if layer.op == "layernorm" and not layer.weights:
            return _with(layer, {"weight": scale}, affine=True, bias=False)
        if not layer.weights:
            bias = {"bias": filled(scale.shape, 0)} if layer.op == "instancenorm" else {}
            return _with(layer, {"weight": scale, **bias}, affine=True)
        if _is_unset(layer, "weight") and _is_unset(layer, "bias"):
            return _with(layer, {"weight": scale})
        # Caffe's batch norm is followed by a layer that only scales and shifts.
        if layer.op == "batchnorm" and not scale.named:
            return _with(
                layer, {key: layer.weights[key].mapped(scale.array.__mul__) for key in ("weight", "bias")}
            )
    return None


def padding(term: Term, uses: Uses) -> Term | None:
    """Zeros that are put around an image for a convolution."""
    if term.op != "conv" or term.settings["pad"] != 0 or (pad := term.inputs[0]).op != "pad":
        return None
    if pad.settings.get("value") != 0 or min(pad.settings["axes"]) < 2 or is_symbolic(pad.settings["amount"]):
        return None
    pairs = dict(zip(pad.settings["axes"], pad.settings["amount"], strict=True))
    return term.but(pad.inputs[0], pad=short_pad([pairs.get(axis, [0, 0]) for axis in range(2, term.rank)]))


def dense_on_rows(term: Term, uses: Uses) -> Term | None:
    """`Gemm` takes only matrices, so exporters merge the leading axes for it."""
    if term.op == "dense" and term.rank == 2 and term.inputs[0].op == "reshape":
        x = term.inputs[0].inputs[0]
        if x.rank == 3 and x.shape[1] != 1 and x.shape[2] == term.inputs[0].shape[1]:
            return reshape(term.but(x), term.shape)
    if term.op != "reshape" or (dense := term.inputs[0]).op != "dense" or uses[dense] > 1:
        return None
    if (
        dense.rank == 2
        and term.rank > 2
        and term.shape[-1] == dense.shape[1]
        and dense.inputs[0].op == "reshape"
    ):
        return dense.but(reshape(dense.inputs[0], (*term.shape[:-1], dense.inputs[0].shape[1])))
    return None


def dense_before_transpose(term: Term, uses: Uses) -> Term | None:
    """PyTorch's attention and recurrent layers put time first. A dense layer does not mind."""
    if term.op == "dense" and (x := term.inputs[0]).op == "transpose" and x.settings["order"] == [1, 0, 2]:
        return transpose(term.but(x.inputs[0]), [1, 0, 2])
    return None


def _counts_steps(x: Term) -> bool:
    """Whether it is 0, 1, 2, ... along axis 1, for every example."""
    while x.op == "repeat" and x.settings["axis"] == 0:
        x = x.inputs[0]
    if x.op == "reshape":
        return x.inputs[0].op == "arange" and x.shape == (1, *x.inputs[0].shape)
    if x.op != "slice" or [x.settings[key] for key in ("axis", "start", "step")] != [1, 0, 1]:
        return False
    const = x.inputs[0].const
    return const is not None and np.array_equal(const.array, np.arange(const.size)[None])


def _first_rows(x: Term, uses: Uses) -> Const | None:
    """The table whose first T rows the term [1, T, D] is."""
    if x.op == "embedding" and uses[x] == 1 and _counts_steps(x.inputs[0]):
        return x.weights["weight"]
    rows = x.inputs[0] if x.op == "reshape" else x
    if rows.op != "slice" or [rows.settings[key] for key in ("axis", "start", "step")] != [0, 0, 1]:
        return None
    const = rows.inputs[0].const
    is_table = const and const.named and const.name.endswith(".weight") and uses[rows.inputs[0]] == 1
    return const if is_table and x.shape == (1, *rows.shape) else None


def learned_positions(term: Term, uses: Uses) -> Term | None:
    for x, rows in operand_pairs(term, "+") if term.rank == 3 else []:
        if x.types == term.types and rows.shape[1:] == x.shape[1:] and (table := _first_rows(rows, uses)):
            layer = call("learned_positions", x, weights={"weight": table}, length=table.shape[0])
            return place(layer, rows.scope)
    return None
