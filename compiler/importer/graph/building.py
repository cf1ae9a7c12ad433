"""Short ways to make terms. They skip what would do nothing, and broadcast as NumPy and ONNX do."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from netc.compiler.importer.graph.evaluation import MOVEMENT
from netc.compiler.importer.graph.terms import Term, call, constant
from netc.spec.ir import dims
from netc.spec.ir.dims import Dim
from netc.spec.ir.graph import DType

Operand = Term | float | Dim


def reshape(x: Term, shape: Sequence[Dim]) -> Term:
    if x.op == "reshape" and x.shape != tuple(shape):
        x = x.inputs[0]
    return x if x.shape == tuple(shape) else call("reshape", x, shape=list(shape))


def transpose(x: Term, order: Sequence[int]) -> Term:
    if sorted(order) != list(range(x.rank)):
        raise ValueError(f"{list(order)} is no order of {x.rank} axes")
    if x.op == "transpose" and list(order) != sorted(order):
        x, order = x.inputs[0], [x.settings["order"][axis] for axis in order]
    return x if list(order) == sorted(order) else call("transpose", x, order=list(order))


def inverse(order: Sequence[int]) -> list[int]:
    return [list(order).index(axis) for axis in range(len(order))]


def swap_last(x: Term) -> Term:
    return transpose(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


def with_rank(x: Term, rank: int) -> Term:
    return reshape(x, (1,) * (rank - x.rank) + x.shape)


def unsqueeze(x: Term, axis: int) -> Term:
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def cast(x: Term, dtype: DType) -> Term:
    return x if x.dtype == dtype else call("cast", x, type=dtype)


def cut(x: Term, axis: int, start: Dim, stop: Dim, step: int = 1) -> Term:
    size = x.shape[axis]
    if (start, stop, step) == (0, size, 1):
        return x
    if start == stop and x.const is None:
        # Only a `concat` can take an empty tensor, and it leaves it out.
        return Term("empty", [], {}, [(x.dtype, (*x.shape[:axis], 0, *x.shape[axis + 1 :]))])
    return call("slice", x, axis=axis, start=start, stop=None if stop == size else stop, step=step)


def concat(parts: Sequence[Term], axis: int) -> Term:
    parts = [part for part in parts if 0 not in part.shape] or parts[:1]
    return parts[0] if len(parts) == 1 else call("concat", *parts, axis=axis)


def expand(x: Term, shape: Sequence[Dim]) -> Term:
    x = with_rank(x, len(shape))
    for axis, size in enumerate(shape, x.rank - len(shape)):
        if size not in (1, x.shape[axis]):
            if x.shape[axis] != 1:
                raise ValueError(f"cannot stretch {dims.show(x.shape)} to {dims.show(shape)}")
            x = call("repeat", x, axis=axis, count=size)
    return x


def tile(x: Term, axis: int, count: Dim) -> Term:
    """`count` copies, one after another along the axis."""
    if count == 1:
        return x
    if x.shape[axis] == 1:
        return call("repeat", x, axis=axis, count=count)
    copies = call("repeat", unsqueeze(x, axis), axis=axis, count=count)
    return reshape(copies, (*x.shape[:axis], count * x.shape[axis], *x.shape[axis + 1 :]))


def elementwise(op: str, *operands: Operand, **settings: Any) -> Term:
    terms = [x if isinstance(x, Term) else constant(np.array(x)) for x in operands]
    rank = max(term.rank for term in terms)
    return call(op, *[with_rank(term, rank) for term in terms], **settings)


def reduce(op: str, x: Term, axes: Sequence[int], keep: bool) -> Term:
    return call(op, x, axis=sorted(axes), keep=keep) if axes else x


def matmul(a: Term, b: Term) -> Term:
    """As NumPy's, which also takes vectors and different ranks."""
    if b.rank == 1:
        y = matmul(a, unsqueeze(b, 1))
        return reshape(y, y.shape[:-1])
    if a.rank == 1:
        y = matmul(unsqueeze(a, 0), b)
        return reshape(y, y.shape[:-2] + y.shape[-1:])
    return call("@", with_rank(a, b.rank), b if b.rank == 2 else with_rank(b, a.rank))


def is_filled(x: Term, value: float) -> bool:
    """Whether all its elements are this number, and no weight."""
    pending = [x]
    for term in pending:
        if term.op in (*MOVEMENT, "concat") and len(pending) < 64:
            pending += term.inputs
        elif term.const is None or term.const.named or not term.const.is_filled(value):
            return False
    return True


def operand_pairs(x: Term, op: str) -> list[tuple[Term, Term]]:
    """The two inputs in both orders, if the term applies `op`; else nothing."""
    return [(x.inputs[0], x.inputs[1]), (x.inputs[1], x.inputs[0])] if x.op == op else []
