"""Attention as ONNX Runtime's one kernel, which works in tiles and never writes out all the scores.

    merge(Softmax(heads(q * scale) @ heads(k).T + bias) @ heads(v))    becomes    Attention(q, k, v, bias)

Only sessions use it, since it is not standard ONNX. A gradient reads the softmax, and so prevents it.
"""

from collections import Counter
from collections.abc import Sequence

from netc.compiler.passes.rewrite import Results, rewrite, use_counts
from netc.spec.ir.graph import Graph, Node, Primitive, Type, Value, Writer, primitive
from netc.spec.ir.primitives.elementwise import Binary
from netc.spec.ir.primitives.leaves import scalar_value
from netc.spec.ir.primitives.movement import Reshape, Transpose, broadcast, reshape
from netc.spec.ir.primitives.products import MatMul
from netc.spec.ir.primitives.reductions import Softmax

_BY_HEAD, _BY_HEAD_TURNED = (0, 2, 1, 3), (0, 2, 3, 1)


@primitive
class Attention(Primitive):
    """Inputs: queries, keys and values as [N, steps, heads * depth], and perhaps a bias of the scores."""

    heads: int
    scale: float

    def types(self, queries: Value, keys: Value, values: Value, *bias: Value) -> Sequence[Type]:
        return [(queries.dtype, (*queries.shape[:2], values.shape[2]))]

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        inputs = (*inputs[:3], "", "", *inputs[3:]) if inputs[3:] else inputs
        settings = {"domain": "com.microsoft", "num_heads": self.heads, "scale": float(self.scale)}
        return writer.op("MultiHeadAttention", *inputs, **settings)


def fuse_attention(graph: Graph) -> Graph:
    if not any(isinstance(node.op, Softmax) for node in graph.nodes()):
        return graph
    uses, new = use_counts(graph), dict[Value, Value]()

    def rule(node: Node, inputs: list[Value]) -> Results:
        new.update(zip(node.inputs, inputs, strict=True))
        if not (isinstance(node.op, Transpose) and node.op.order == _BY_HEAD):
            return None
        fused = _fused(node.inputs[0], uses, new)
        return fused and reshape(fused, node.output.shape)

    return rewrite(graph, rule)


def _is(x: Value, name: str) -> bool:
    return isinstance(x.op, Binary) and x.op.name == name and x.node.inputs[0].shape == x.shape


def _merged(x: Value, order: tuple[int, ...]) -> Value | None:
    """The [N, steps, heads * depth] whose heads `x` has in this order."""
    if isinstance(x.op, Transpose) and x.op.order == order and isinstance(x.node.inputs[0].op, Reshape):
        cut = x.node.inputs[0]
        whole = cut.node.inputs[0]
        return whole if whole.shape == (*cut.shape[:2], cut.shape[2] * cut.shape[3]) else None
    return None


def _fused(mixed: Value, uses: Counter[Value], new: dict[Value, Value]) -> Value | None:
    if not isinstance(mixed.op, MatMul):
        return None
    (shares, by_head), mask, bias = mixed.node.inputs, None, None
    inner = [mixed, shares]
    if _is(shares, "Mul") and shares.node.inputs[1].shape[1:] == (1, 1, shares.shape[-1]):
        shares, mask = shares.node.inputs
    if not (isinstance(shares.op, Softmax) and shares.op.axis == 3 and not shares.op.log):
        return None
    scores = shares.node.inputs[0]
    inner += [shares, scores]
    if _is(scores, "Add"):
        scores, bias = scores.node.inputs
    if not isinstance(scores.op, MatMul) or any(uses[x] > 1 for x in [*inner, scores]):
        return None
    cut, (batch, heads, steps, count) = (*scores.node.inputs, by_head), scores.shape
    queries, keys, values = map(_merged, cut, (_BY_HEAD, _BY_HEAD_TURNED, _BY_HEAD))
    if not (queries and keys and values and isinstance(heads, int)):
        return None
    if any(x.shape[:2] != (batch, heads) for x in cut):
        return None
    scale = scalar_value(queries.node.inputs[1]) if _is(queries, "Mul") else None
    inputs = [new[queries.node.inputs[0] if scale else queries], new[keys], new[values]]
    if mask:
        # A key's share meets only its own value, of which there are far fewer numbers.
        inputs[2] *= reshape(new[mask], (mask.shape[0], count, 1))
    if bias:
        inputs.append(broadcast(new[bias], (*((1,) * (4 - bias.rank) + bias.shape)[:2], steps, count)))
    return Attention(heads, scale or 1)(*inputs)
