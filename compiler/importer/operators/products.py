"""Matrix products, and attention."""

from netc.compiler.importer.graph import building
from netc.compiler.importer.graph.building import elementwise, reduce, reshape, transpose
from netc.compiler.importer.graph.constants import Const
from netc.compiler.importer.graph.terms import Term, Unsupported, call, folded
from netc.compiler.importer.operators.table import Operands, operator
from netc.spec.ir import dims


def _product(a: Term, b: Term) -> Term:
    if a.static or not b.static or b.rank != 2 or a.rank < 2 or a.dtype != "float32":
        return building.matmul(a, b)
    matrix: Const = folded(b).transposed((1, 0))
    return call("dense", a, weights={"weight": matrix}, units=matrix.shape[0], bias=False, axis=-1)


@operator("MatMul")
def matmul(node: Operands) -> Term:
    return _product(*node.all())


@operator("Gemm")
def gemm(node: Operands) -> Term:
    def scaled(x: Term, factor: float) -> Term:
        return x if factor == 1 else elementwise("*", x, factor)

    a, b = (transpose(node[i], [1, 0] if node.get(f"trans{name}") else [0, 1]) for i, name in enumerate("AB"))
    y = _product(a, scaled(b, node.get("alpha", 1)))
    return elementwise("+", y, scaled(node[2], node.get("beta", 1))) if node.optional(2) else y


@operator("Einsum")
def einsum(node: Operands) -> Term:
    """As one matrix product: [batch, left, summed] @ [batch, summed, right]."""
    given, arrow, result = node.get("equation").replace(" ", "").partition("->")
    inputs, words = node.all(), given.split(",")
    # Digits stand for the axes of an ellipsis.
    hidden = [
        "01234567"[8 - (x.rank - len(w) + 3) :] * ("..." in w) for x, w in zip(inputs, words, strict=True)
    ]
    words = [word.replace("...", axes) for word, axes in zip(words, hidden, strict=True)]
    if not arrow:
        result = "..." + "".join(sorted(c for c in given if c.isalpha() and given.count(c) == 1))
    result = result.replace("...", max(hidden, key=len))
    if len(inputs) > 2 or any(len(set(word)) != len(word) for word in words):
        raise Unsupported("with a diagonal, or more than two inputs")
    for i, (x, word) in enumerate(zip(inputs, words, strict=True)):
        alone = [c for c in word if c not in result and "".join(words).count(c) == 1]
        inputs[i] = reduce("sum", x, [word.index(c) for c in alone], False)
        words[i] = "".join(c for c in word if c not in alone)
    if len(inputs) == 1:
        return transpose(inputs[0], [words[0].index(c) for c in result])
    (a, b), (first, second) = inputs, words
    batch = [c for c in first if c in second and c in result]
    summed = [c for c in first if c not in result]
    left, right = [c for c in first if c not in second], [c for c in second if c not in first]
    size = dict(zip(first + second, a.shape + b.shape, strict=True))

    def matrices(x: Term, word: str, rows: list[str], columns: list[str]) -> Term:
        x = transpose(x, [word.index(c) for c in batch + rows + columns])
        return reshape(
            x, [*x.shape[: len(batch)], *[dims.product(map(size.__getitem__, g)) for g in (rows, columns)]]
        )

    y = building.matmul(matrices(a, first, left, summed), matrices(b, second, summed, right))
    y = reshape(y, [*y.shape[:-2], *[size[c] for c in left + right]])
    return transpose(y, [(batch + left + right).index(c) for c in result])


@operator("Attention")
def attention(node: Operands) -> Term:
    q, k, v, mask = node[0], node[1], node[2], node.optional(3)
    if any(node.inputs[4:]) or node.get("softcap"):
        raise Unsupported("with a cache of keys and values, or with softcap")
    is_joined = q.rank == 3
    if is_joined:
        counts = [node.get(f"{kind}_num_heads") for kind in ("q", "kv", "kv")]
        q, k, v = (
            transpose(reshape(x, (*x.shape[:2], count, x.shape[2] // count)), [0, 2, 1, 3])
            for x, count in zip((q, k, v), counts, strict=True)
        )
    # Several heads of queries may share one of keys and values.
    k, v = (reshape(building.tile(x, 2, q.shape[1] // x.shape[1]), q.shape[:2] + x.shape[2:]) for x in (k, v))
    settings: dict[str, object] = {"causal": True} if node.get("is_causal") else {}
    settings |= {"scale": node.get("scale")} if node.get("scale") else {}
    if mask:
        settings["mask" if mask.dtype == "bool" else "score_bias"] = building.with_rank(mask, 4)
    y = call("dot_attention", q, k, v, weights=None, **settings)
    return (
        reshape(transpose(y, [0, 2, 1, 3]), (y.shape[0], y.shape[2], y.shape[1] * y.shape[3]))
        if is_joined
        else y
    )
