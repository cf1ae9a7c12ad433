"""Multi-head attention."""

from collections.abc import Sequence

from netc.spec.diagnostics.diagnostic import Problem
from netc.spec.ir import dims
from netc.spec.ir.graph import Value
from netc.spec.ir.primitives.elementwise import binary, where
from netc.spec.ir.primitives.leaves import Iota
from netc.spec.ir.primitives.movement import along, reshape, split, swap_axes, transpose
from netc.spec.ir.primitives.products import linear, matmul
from netc.spec.ir.primitives.reductions import Softmax
from netc.spec.layers import checks
from netc.spec.layers.base import Layer, Site
from netc.spec.layers.settings import ZEROS, Count, Flag, Scheme, initial_weights

# Added to a score, this leaves it no weight after the softmax.
_HIDDEN = -1e30


class Attention(Layer):
    """Multi-head self-attention on `[N, T, D]`; `[query, memory]` gives cross-attention.

    Lengths come last, as in `[x, lengths]` or `[query, memory, lengths]`, and hide the padding of what is
    attended to. `causal` hides later steps.
    Weights: `in_proj_weight`, `in_proj_bias`, `out_proj.weight`, `out_proj.bias`.
    """

    name = "attention"
    cost = 100
    heads: Count
    causal: Flag = False
    init: Scheme = "default"

    def carried(self, inputs: Sequence[Value]) -> Sequence[Value]:
        return inputs[:1]

    def apply(
        self, site: Site, query: Value, memory: Value | None = None, lengths: Value | None = None
    ) -> Value:
        if memory is not None and lengths is None and memory.rank == 1:
            memory, lengths = None, memory
        memory = memory or query
        for x in (query, memory):
            checks.floats(self.name, x)
            checks.ranked(self.name, x, "[N, T, D]", 3)
        batch, steps, _ = query.shape
        width = dims.fixed(query.shape[2], "a weight's shape")
        if (memory.shape[0], memory.shape[2]) != (batch, width):
            message = f"the query {query} and the memory {memory} must agree in batch and width"
            raise Problem(
                "shape-mismatch", message, f"project the memory with `dense({width})`", about=[query, memory]
            )
        if width % self.heads:
            message = f"{self.heads} heads do not divide the width of {query}"
            raise Problem("bad-setting", message, setting="heads", about=[query])
        site.use_lengths(memory, lengths)

        q, k, v = self._project(site, query, memory, width)
        depth = width // self.heads

        def by_head(x: Value, order: Sequence[int] = (0, 2, 1, 3)) -> Value:
            return transpose(reshape(x, (*x.shape[:2], self.heads, depth)), order)

        scores = matmul(by_head(q * depth**-0.5), by_head(k, (0, 2, 3, 1)))
        places = Iota(memory.shape[1])()
        if self.causal:
            scores += where(binary("Greater", places, along(Iota(steps)(), 0, 2)), _HIDDEN, 0)
        if lengths is not None:
            scores += where(binary("Less", places, along(lengths, 0, 4)), 0, _HIDDEN)
        mixed = reshape(swap_axes(matmul(Softmax(3, False)(scores), by_head(v)), 1, 2), query.shape)
        matrix = site.weight("out_proj.weight", (width, width), initial_weights(self.init, (width, width))[0])
        return linear(mixed, matrix, site.weight("out_proj.bias", (width,), ZEROS))

    def _project(self, site: Site, query: Value, memory: Value, width: int) -> Sequence[Value]:
        shape = (3 * width, width)
        init = initial_weights("xavier" if self.init == "default" else self.init, shape)[0]
        weights = site.weight("in_proj_weight", shape, init), site.weight("in_proj_bias", shape[:1], ZEROS)
        parts = zip(*[split(weight, [width] * 3, 0) for weight in weights], strict=True)
        return [linear(x, *part) for x, part in zip((query, memory, memory), parts, strict=True)]
