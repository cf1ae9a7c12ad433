"""Multi-head attention."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from netc.spec.diagnostics.diagnostic import Problem
from netc.spec.ir import dims
from netc.spec.ir.dims import Shape
from netc.spec.ir.graph import Value
from netc.spec.ir.primitives.elementwise import binary, cast, where
from netc.spec.ir.primitives.leaves import Iota
from netc.spec.ir.primitives.movement import along, reshape, split, swap_axes, transpose
from netc.spec.ir.primitives.products import linear, matmul
from netc.spec.ir.primitives.reductions import Reduce, Softmax
from netc.spec.layers import checks
from netc.spec.layers.base import Layer, Site
from netc.spec.layers.noise import drop
from netc.spec.layers.sequences import positions
from netc.spec.layers.settings import ZEROS, Count, Flag, Fraction, Real, Scheme, initial_weights

# Added to a score, this leaves it no weight after the softmax.
_HIDDEN = -1e30
_Mask = Annotated[Value | None, Field(description="a bool or int64 tensor")]
_ScoreBias = Annotated[Value | None, Field(description="a float32 tensor")]

# What the names of the weights start with: those that make queries, keys and values, and the last product's.
_PREFIXES = {
    "torch": (["in_proj_"], "out_proj."),
    "timm": (["qkv."], "proj."),
    "bert": (["self.query.", "self.key.", "self.value."], "output.dense."),
    "gpt2": (["c_attn."], "c_proj."),
}


class Attention(Layer):
    """Multi-head self-attention on `[N, T, D]`; `[query, memory]` gives cross-attention.

    Lengths come last, as in `[x, lengths]` or `[query, memory, lengths]`, and are those of what is
    attended to. `causal` hides later steps. `mask`, `score_bias` and `dropout` are those of `dot_attention`.
    `rotary` gives queries and keys `rotary_positions`. `bias = false` leaves out the biases of queries, keys
    and values, and `out_bias = false` that of the result.

    | `layout` | Weights, each with its bias |
    |---|---|
    | `"torch"` | `in_proj_weight`, `out_proj.weight` |
    | `"timm"` | `qkv.weight`, `proj.weight` |
    | `"bert"` | `self.query.weight`, `self.key.weight`, `self.value.weight`, `output.dense.weight` |
    | `"gpt2"` | `c_attn.weight`, `c_proj.weight`, both transposed |
    """

    name = "attention"
    cost = 100
    heads: Count
    causal: Flag = False
    init: Scheme = "default"
    dropout: Fraction = 0
    mask: _Mask = None
    score_bias: _ScoreBias = None
    layout: Annotated[
        Literal["torch", "timm", "bert", "gpt2"], Field(description='"torch", "timm", "bert" or "gpt2"')
    ] = "torch"
    bias: Flag = True
    out_bias: Flag = True
    rotary: Flag = False

    def apply(
        self, site: Site, query: Value, memory: Value | None = None, lengths: Value | None = None
    ) -> Value:
        if memory is not None and lengths is None and memory.rank == 1:
            memory, lengths = None, memory
        memory = memory or query
        if memory.rank == 2 and memory.dtype != "float32":
            message = f"`attention` takes [query, memory, lengths], and {memory} is none of them"
            raise Problem("wrong-type", message, "a mask is a setting: `mask = ...`", about=[memory])
        for x in (query, memory):
            checks.sequence(self.name, x)
        width = dims.fixed(query.shape[2], "a weight's shape")
        if (memory.shape[0], memory.shape[2]) != (query.shape[0], width):
            message = f"the query {query} and the memory {memory} must agree in batch and width"
            raise Problem(
                "shape-mismatch", message, f"project the memory with `dense({width})`", about=[query, memory]
            )
        depth = checks.head_depth(self, query, self.heads)
        site.use_lengths(memory, lengths)

        q, k, v = self._project(site, query, memory, width)

        def by_head(x: Value, order: Sequence[int] = (0, 2, 1, 3)) -> Value:
            x = reshape(x, (*x.shape[:2], self.heads, depth))
            return transpose(positions.rotate(x, 1, positions.BASE, False) if self.rotary else x, order)

        scores = matmul(by_head(q * dims.fixed(depth, "a scale") ** -0.5), by_head(k, (0, 2, 3, 1)))
        mixed = matmul(_shares(self, site, scores), _split_heads(v, self.heads))
        mixed = reshape(swap_axes(mixed, 1, 2), query.shape)
        return linear(
            mixed, *self._weights(site, _PREFIXES[self.layout][1], width, width, self.init, self.out_bias)
        )

    def _project(self, site: Site, query: Value, memory: Value, width: int) -> Sequence[Value]:
        prefixes = _PREFIXES[self.layout][0]
        scheme: Scheme = "xavier" if self.init == "default" else self.init
        parts: list[Sequence[Value]] = [
            self._weights(site, prefix, 3 * width // len(prefixes), width, scheme, self.bias)
            for prefix in prefixes
        ]
        if len(parts) == 1:
            parts = list(zip(*[split(weight, [width] * 3, 0) for weight in parts[0]], strict=True))
        return [linear(x, *part) for x, part in zip((query, memory, memory), parts, strict=True)]

    def _weights(
        self, site: Site, prefix: str, units: int, width: int, scheme: Scheme, bias: bool
    ) -> list[Value]:
        """A matrix [units, width], and its bias if it has one."""
        init = initial_weights(scheme, (units, width))[0]
        if self.layout == "gpt2":
            matrix = swap_axes(site.weight(f"{prefix}weight", (width, units), init))
        else:
            matrix = site.weight(f"{prefix}weight", (units, width), init)
        return [matrix, site.weight(f"{prefix}bias", (units,), ZEROS)] if bias else [matrix]


class DotAttention(Layer):
    """Attention without weights, on `[queries, keys, values]` and perhaps the lengths of the keys.

    Each is `[N, T, D]` and is cut into `heads`, or is `[N, heads, T, depth]`. The scores are multiplied
    by `scale`, and `dropout` acts on their softmax.

    `mask` is true or 1 where a key may be seen, and `score_bias` is added to the scores. For `T` queries and
    `S` keys, each is `[N, S]`, `[N, T, S]` or `[N, heads, T, S]`, and a size of 1 broadcasts. A query that
    may see no key gives zeros.
    """

    name = "dot_attention"
    cost = 60
    heads: Count = 1
    causal: Flag = False
    dropout: Fraction = 0
    mask: _Mask = None
    score_bias: _ScoreBias = None
    scale: Annotated[Real | None, Field(title="depth ** -0.5", description="a number")] = None

    def apply(
        self, site: Site, queries: Value, keys: Value, values: Value, lengths: Value | None = None
    ) -> Value:
        checks.floats(self.name, queries, keys, values)
        checks.ranked(self.name, queries, "[N, T, D] or [N, heads, T, depth]", 3, 4)
        if (
            keys.rank != queries.rank
            or keys.shape[:-2] + keys.shape[-1:] != queries.shape[:-2] + queries.shape[-1:]
        ):
            message = f"the queries {queries} and the keys {keys} may differ only in their steps"
            raise Problem("shape-mismatch", message, about=[queries, keys])
        if values.shape[:-1] != keys.shape[:-1]:
            message = f"the keys {keys} and the values {values} may differ only in their width"
            raise Problem("shape-mismatch", message, about=[keys, values])
        depth = checks.head_depth(self, queries, self.heads)
        checks.head_depth(self, values, self.heads)
        site.use_lengths(keys, lengths, axis=keys.rank - 2)
        scale = dims.fixed(depth, "the default `scale`") ** -0.5 if self.scale is None else self.scale
        q, k, v = (_split_heads(x, self.heads) for x in (queries * scale, keys, values))
        mixed = matmul(_shares(self, site, matmul(q, swap_axes(k))), v)
        if queries.rank == 4:
            return mixed
        return reshape(swap_axes(mixed, 1, 2), (*queries.shape[:2], values.shape[2]))


def _split_heads(x: Value, heads: int) -> Value:
    """As [N, heads, T, depth]."""
    return x if x.rank == 4 else swap_axes(reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), 1, 2)


def _shares(layer: Attention | DotAttention, site: Site, scores: Value) -> Value:
    """From scores [N, heads, T, S], each key's share in the result of each query."""
    if layer.score_bias is not None:
        checks.floats("score_bias", layer.score_bias)
        scores += _over_scores(layer.score_bias, "score_bias", scores.shape)
    offset = None
    if layer.causal:
        later = binary("Greater", Iota(scores.shape[3])(), along(Iota(scores.shape[2])(), 0, 2))
        offset = where(later, _HIDDEN, 0)
    if layer.mask is not None:
        mask = checks.mask(site, layer.name, layer.mask, "to add it to the scores, pass it as `score_bias`")
        offset = where(_over_scores(mask, "mask", scores.shape), offset or 0, _HIDDEN)
    shares = Softmax(3, False)(scores + (offset or 0))
    if layer.mask is not None and offset is not None:
        # With every key hidden, the softmax would spread evenly over what must not be seen.
        shares *= cast(binary("Equal", Reduce("Max", (3,), True)(offset), 0))
    return drop(site, shares, layer.dropout, shares.shape)


def _over_scores(x: Value, setting: str, scores: Shape) -> Value:
    """A mask or a bias, with the four axes of the scores."""
    shape = x.shape[:1] + (1,) * (4 - x.rank) + x.shape[1:]
    if not 2 <= x.rank <= 4 or any(size not in (1, whole) for size, whole in zip(shape, scores, strict=True)):
        batch, _, steps, keys = scores
        forms = ", ".join(map(dims.show, [(batch, keys), (batch, steps, keys)])) + f" or {dims.show(scores)}"
        help = "the first axis is the batch; for one that all examples share, put `unsqueeze(0)` before it"
        raise Problem(
            "shape-mismatch", f"`{setting}` must be {forms}, not {x}", help, setting=setting, about=[x]
        )
    return reshape(x, shape)
