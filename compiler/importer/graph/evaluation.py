"""What layers and operators compute, in NumPy. It folds constants, and lets patterns try a subgraph out."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from netc.spec.ir.dims import Dim

_erf = np.vectorize(math.erf, otypes=[float])


def _sigmoid(x: np.ndarray) -> Any:
    return 1 / (1 + np.exp(-x))


def _hardsigmoid(x: np.ndarray, slope: float = 1 / 6, offset: float = 0.5) -> Any:
    return np.clip(slope * x + offset, 0, 1)


def _gelu(x: np.ndarray, approximate: str = "none") -> Any:
    if approximate == "tanh":
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return x / 2 * (1 + _erf(x / math.sqrt(2)))


def _where(condition: np.ndarray, *others: np.ndarray, then: Any = None, otherwise: Any = None) -> Any:
    rest = iter(others)
    return np.where(condition, *[next(rest) if side is None else side for side in (then, otherwise)])


def _slice(x: np.ndarray, axis: int, start: int, stop: int | None = None, step: int = 1) -> Any:
    return x[(slice(None),) * axis + (slice(start, stop, step),)]


def _pad(x: np.ndarray, amount: list[list[int]], axes: list[int], mode: str, value: float = 0) -> Any:
    pairs = dict(zip(axes, amount, strict=True))
    widths = [pairs.get(axis, [0, 0]) for axis in range(x.ndim)]
    if mode == "constant":
        return np.pad(x, widths, constant_values=value)
    return np.pad(x, widths, "edge" if mode == "replicate" else "wrap" if mode == "circular" else "reflect")


ARITHMETIC: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "**": operator.pow,
}
COMPARISONS: dict[str, Callable[..., Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
# Each element of the result comes from the same element of each input.
ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **ARITHMETIC,
    **COMPARISONS,
    **{
        name: getattr(np, name)
        for name in ("exp", "log", "sqrt", "abs", "tanh", "sin", "cos", "floor", "sign")
    },
    **{name: getattr(np, name) for name in ("logical_and", "logical_or", "logical_not")},
    "maximum": lambda *xs: reduce(np.maximum, xs),
    "minimum": lambda *xs: reduce(np.minimum, xs),
    "where": _where,
    "cast": lambda x, type: x.astype(type),
    "clamp": lambda x, min=None, max=None: np.clip(x, min, max),
    "erf": _erf,
    "sigmoid": _sigmoid,
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "leaky_relu": lambda x, slope: np.where(x > 0, x, slope * x),
    "elu": lambda x, alpha=1: np.where(x > 0, x, alpha * np.expm1(x)),
    "softplus": lambda x: np.logaddexp(x, 0),
    "mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "silu": lambda x: x * _sigmoid(x),
    "gelu": _gelu,
    "hardsigmoid": _hardsigmoid,
    "hardswish": lambda x: x * _hardsigmoid(x),
}
# Each element of the result is one of the input's.
MOVEMENT: dict[str, Callable[..., Any]] = {
    "reshape": lambda x, shape: x.reshape(shape),
    "transpose": lambda x, order: x.transpose(order),
    "slice": _slice,
    "select": lambda x, axis, index: x.take(index, axis),
    "flip": lambda x, axis: np.flip(x, axis),
    "repeat": lambda x, axis, count: np.broadcast_to(x, (*x.shape[:axis], count, *x.shape[axis + 1 :])),
}
REDUCTIONS = ("sum", "mean", "amax", "amin")


def _reduction(name: str) -> Callable[..., Any]:
    return lambda x, axis, keep: getattr(np, name)(x, tuple(axis), keepdims=keep)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **ELEMENTWISE,
    **MOVEMENT,
    **{name: _reduction(name) for name in REDUCTIONS},
    "@": np.matmul,
    "concat": lambda *xs, axis: np.concatenate(xs, axis),
    "gather": lambda x, indices, axis: x.take(indices, axis),
    "take_along": lambda x, indices, axis: np.take_along_axis(x, indices, axis),
    "cumsum": lambda x, axis: np.cumsum(x, axis),
    "pad": _pad,
    "arange": lambda size: np.arange(size),
}


def work(op: str, shapes: Sequence[tuple[int, ...]], settings: Mapping[str, Any]) -> Dim:
    """A bound on the elements that evaluating makes, known before any memory is taken."""
    if op in ELEMENTWISE:
        return math.prod(np.broadcast_shapes(*shapes))
    if op == "@":
        return math.prod(np.broadcast_shapes((*shapes[0][:-1], 1), (*shapes[1][:-2], 1, shapes[1][-1])))
    if op in ("gather", "take_along"):
        return math.prod(shapes[0]) // max(1, shapes[0][settings["axis"]]) * math.prod(shapes[1])
    if op == "pad":
        more = dict(zip(settings["axes"], map(sum, settings["amount"]), strict=True))
        return int(math.prod(size + more.get(axis, 0) for axis, size in enumerate(shapes[0])))
    return int(settings.get("size", 0) + sum(map(math.prod, shapes)) * settings.get("count", 1))
