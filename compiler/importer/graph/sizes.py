"""Arithmetic on arrays that hold symbolic sizes, as exporters compute shapes at run time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from netc.compiler.importer.graph.evaluation import COMPARISONS, FUNCTIONS, MOVEMENT
from netc.spec.ir import dims
from netc.spec.ir.dims import Dim, Symbolic


class Undecided(Exception):
    """The result depends on the value of a symbolic size."""


@dataclass(frozen=True)
class Ratio:
    """A size that was divided as a float, on its way to being rounded."""

    top: Dim
    bottom: Dim


def on_sizes(op: str, arrays: Sequence[np.ndarray], settings: Mapping[str, Any]) -> Any:
    if op in MOVEMENT or op in ("concat", "gather", "where"):
        return FUNCTIONS[op](*arrays, **settings)
    if op == "cast" and settings["type"] != "bool":
        return arrays[0] if settings["type"] == "float32" else on_sizes("floor", arrays, {})
    if op not in (*COMPARISONS, "+", "-", "*", "/", "floor", "maximum", "minimum"):
        raise Undecided
    each = np.frompyfunc(lambda *items: _apply(op, *map(_ratio, items)), len(arrays), 1)
    return each(*[array.astype(object) for array in arrays])


def _ratio(item: Any) -> Ratio:
    if isinstance(item, Ratio):
        return item
    if isinstance(item, Symbolic):
        return Ratio(item, 1)
    if not np.isfinite(item):
        raise Undecided
    fraction = Fraction(item).limit_denominator(4096)
    if abs(fraction - Fraction(item)) > 1e-7 * abs(item):
        raise Undecided
    return Ratio(int(fraction.numerator), int(fraction.denominator))


def _apply(op: str, a: Ratio, *others: Ratio) -> Any:
    if op == "floor":
        return a.top // a.bottom
    if len(others) != 1:
        raise Undecided
    (b,) = others
    left, right, bottom = a.top * b.bottom, b.top * a.bottom, a.bottom * b.bottom
    if op in COMPARISONS:
        return COMPARISONS[op](_sign(left - right), 0)
    if op in ("maximum", "minimum"):
        top = left if (_sign(left - right) > 0) == (op == "maximum") else right
    elif op == "/":
        top, bottom = left, right
    else:
        top = a.top * b.top if op == "*" else left + right if op == "+" else left - right
    if top // bottom * bottom == top:
        return top // bottom
    return top / bottom if isinstance(top, int) and isinstance(bottom, int) else Ratio(top, bottom)


def _sign(size: Dim) -> int:
    if size == 0:
        return 0
    if dims.is_below(size, 0) or dims.is_below(-size, 0):
        return -1 if dims.is_below(size, 0) else 1
    raise Undecided
