"""Attention, in three steps, each of which takes in more of what stands around it.

1. `softmax(q @ k * scale + bias) @ v` becomes `dot_attention` on [N, heads, T, depth].
2. If the heads are cut from sequences and joined again, it takes those sequences.
3. If dense layers make all three and read the result, and `attention` can name their weights, it is that.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from netc.compiler.importer.graph.building import cut, elementwise, operand_pairs, swap_last, transpose
from netc.compiler.importer.graph.constants import Const
from netc.compiler.importer.graph.evaluation import MOVEMENT
from netc.compiler.importer.graph.paths import common_path, path_of
from netc.compiler.importer.graph.probing import probe
from netc.compiler.importer.graph.terms import Term, Uses, call
from netc.compiler.importer.patterns.movement import runs_back

# The modules that each layout has under the attention's own.
_LAYOUTS = {
    "timm": ["qkv", "proj"],
    "gpt2": ["c_attn", "c_proj"],
    "bert": ["self.query", "self.key", "self.value", "output.dense"],
}


def _unscaled(x: Term) -> tuple[Term, float]:
    """The tensor without the numbers that it is multiplied by, also before it is moved; and their product."""
    for run in [[x], *runs_back(x, ("reshape", "transpose"))]:
        scaled, *steps = run
        pairs = operand_pairs(scaled, "*") or operand_pairs(scaled, "/")[:1]
        for inner, number in pairs:
            if number.number and math.isfinite(number.number) and inner.types == scaled.types:
                inner, factor = _unscaled(inner) if inner.op in "*/" and len(run) == 1 else (inner, 1.0)
                for step in steps:
                    inner = step.but(inner)
                return inner, factor * (number.number if scaled.op == "*" else 1 / number.number)
    return x, 1.0


def dot_attention(term: Term, uses: Uses) -> Term | None:
    if term.op != "@" or term.rank != 4:
        return None
    shares, v = term.inputs
    settings: dict[str, Any] = {}
    if shares.op == "dropout":
        shares, settings["dropout"] = shares.inputs[0], shares.settings["rate"]
    if shares.op != "softmax" or shares.settings["axis"] != 3 or uses[shares] > 1:
        return None
    scores = shares.inputs[0]
    biases: list[Term] = []
    for _ in range(3):
        for inner, bias in operand_pairs(scores, "+"):
            if inner.shape == scores.shape and _unscaled(inner)[0].op in ("@", "+"):
                scores, biases = inner, [bias, *biases]
                break
    product, scale = _unscaled(scores)
    if product.op != "@" or product.inputs[1].rank != 4 or not isinstance(product.inputs[0].shape[3], int):
        return None
    (q, q_scale), (k, k_scale) = map(_unscaled, product.inputs)
    if (
        not q.shape[:2] == k.shape[:2] == v.shape[:2]
        or not 1e-30 < abs(scale := scale * q_scale * k_scale) < 1e30
    ):
        return None
    if not math.isclose(scale, int(product.inputs[0].shape[3]) ** -0.5, rel_tol=1e-6):
        settings["scale"] = float(str(np.float32(scale)))
    for bias in biases:
        before = settings.get("score_bias")
        settings["score_bias"] = elementwise("+", before, bias) if before else bias
    return call("dot_attention", q, swap_last(k), v, **settings)


class _Part(NamedTuple):
    """The features from `start` to `stop` of a sequence."""

    sequence: Term
    start: int
    stop: int


def _before_heads(x: Term) -> _Part | None:
    """What the heads [N, heads, T, depth] are cut from, if that is done in the usual way."""
    batch, heads, steps, depth = x.shape
    if not (isinstance(heads, int) and isinstance(depth, int)):
        return None
    for source, *_ in reversed(list(runs_back(x, list(MOVEMENT)))):
        if source.rank == 3 and source.shape[:2] == (batch, steps) and (found := probe(source, x)):
            numbered, moved = found
            start = int(moved.flat[0])
            joined = moved.transpose(0, 2, 1, 3).reshape(*numbered.shape[:2], -1)
            if np.array_equal(joined, numbered[:, :, start : start + heads * depth]):
                return _Part(source, start, start + heads * depth)
    return None


def _heads_before(x: Term, uses: Uses) -> Term | None:
    """The attention on [N, heads, T, depth] that x is the result of, reshaped and transposed."""
    for layer, *steps in runs_back(x, ("reshape", "transpose")):
        if layer.op == "dot_attention" and layer.rank == 4:
            return layer if all(uses[term] <= 1 for term in (layer, *steps[:-1])) else None
    return None


def batch_first_result(term: Term, uses: Uses) -> Term | None:
    """PyTorch's own attention makes its last product with time first."""
    if (
        term.op != "transpose"
        or term.settings["order"] != [1, 0, 2]
        or (dense := term.inputs[0]).op != "dense"
    ):
        return None
    is_last_product = uses[dense] == 1 and _heads_before(dense.inputs[0], uses)
    return dense.but(transpose(dense.inputs[0], [1, 0, 2])) if is_last_product else None


def joined_heads(term: Term, uses: Uses) -> Term | None:
    if term.rank != 3 or (layer := _heads_before(term, uses)) is None:
        return None
    batch, heads, steps, depth = layer.shape
    if term.shape != (batch, steps, heads * depth) or (found := probe(layer, term)) is None:
        return None
    parts = [part for part in map(_before_heads, layer.inputs) if part]
    if len(parts) != 3 or not np.array_equal(found[0].transpose(0, 2, 1, 3).ravel(), found[1].ravel()):
        return None
    return layer.but(*[cut(part.sequence, 2, part.start, part.stop) for part in parts], heads=heads)


def _projections(layer: Term, uses: Uses) -> list[Term]:
    """The one dense layer, or the three, that make queries, keys and values of the input's width."""
    width, inputs = layer.shape[2], layer.inputs
    if all(x.op == "slice" and x.inputs == inputs[0].inputs and x.settings["axis"] == 2 for x in inputs):
        fused = inputs[0].inputs[0]
        if [x.settings["start"] for x in inputs] != [0, width, 2 * width] or fused.shape[2] != 3 * width:
            return []
        denses = [fused]
    else:
        denses = inputs
    if any(x.shape[2] != width for x in inputs) or len(set(denses)) != len(denses):
        return []
    if any(x.op != "dense" or x.inputs[0].shape[2] != width or uses[x] > 3 // len(denses) for x in denses):
        return []
    same_bias = len({x.settings["bias"] for x in denses}) == 1
    return denses if same_bias and denses[-1].inputs == denses[len(denses) // 2].inputs else []


def _stacked(denses: list[Term]) -> dict[str, Const]:
    if len(denses) == 1:
        return denses[0].weights
    return {
        key: Const.of(np.concatenate([dense.weights[key].array for dense in denses]), learned=True)
        for key in denses[0].weights
    }


def attention(term: Term, uses: Uses) -> Term | None:
    if term.op != "dense" or (layer := term.inputs[0]).op != "dot_attention" or layer.rank != 3:
        return None
    if uses[layer] > 1 or "scale" in layer.settings or term.shape != layer.shape:
        return None
    if not (denses := _projections(layer, uses)):
        return None
    paths = [path_of(dense) for dense in (*denses, term)]
    scope = common_path(paths)
    names = [".".join(path[len(scope) :]) for path in paths]
    weights: dict[str, Const] = {}
    if not any(names[:-1]):
        # Without modules of their own, the three are parts of one matrix.
        layout = next((layout for layout, modules in _LAYOUTS.items() if modules[1:] == names[-1:]), "torch")
        if layout == "torch" and names[-1] not in ("", "out_proj"):
            return None
        prefixes = (
            ["in_proj_", "out_proj."] if layout == "torch" else [f"{name}." for name in _LAYOUTS[layout]]
        )
        parts = [_stacked(denses), term.weights]
    elif layout := next((layout for layout, modules in _LAYOUTS.items() if modules == names), ""):
        prefixes, parts = [f"{name}." for name in names], [dense.weights for dense in (*denses, term)]
    else:
        return None
    for prefix, part in zip(prefixes, parts, strict=True):
        for key, const in part.items():
            weights[prefix + key] = const.transposed((1, 0)) if (layout, key) == ("gpt2", "weight") else const
    inputs = dict.fromkeys([denses[0].inputs[0], denses[-1].inputs[0]])
    biases = {"bias": denses[0].settings["bias"], "out_bias": term.settings["bias"]}
    whole = call("attention", *inputs, weights=weights, layout=layout, **layer.settings, **biases)
    whole.scope = scope
    return whole
