"""The operators, on compile-time values and on tensors."""

import math
import operator
from collections.abc import Callable
from typing import Any

from netc.spec.checker.language.functions import checked_length
from netc.spec.checker.language.values import LayerValue, Uncalled, describe, is_layer, is_number, is_size
from netc.spec.diagnostics import limits
from netc.spec.diagnostics.diagnostic import Problem, past_limit
from netc.spec.ir import dims
from netc.spec.ir.dims import Symbolic
from netc.spec.ir.graph import Value
from netc.spec.ir.primitives.elementwise import cast
from netc.spec.ir.primitives.leaves import scalar
from netc.spec.ir.primitives.products import matmul
from netc.spec.layers import checks, logic

_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
}
_ORDER = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_VERBS = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide", "**": "take the power of"}


def _refusal(symbol: str, a: object, b: object) -> Problem:
    help = None
    if symbol == ">" and is_layer(b):
        help = "the arrow is `->`"
    elif is_layer(a) or is_layer(b):
        help = "apply a layer to a tensor first, as in `(x -> f) + x`, or write `[f, identity] -> add`"
    return Problem("wrong-type", f"`{symbol}` does not take {describe(a)} and {describe(b)}", help)


def within_limits(value: object) -> object:
    if isinstance(value, float) and not math.isfinite(value):
        raise Problem("limit", "this number is too large: floats must be finite")
    if isinstance(value, int) and abs(value) >= limits.INTEGER:
        raise past_limit("this integer", limits.INTEGER - 1)
    return value


def truth(value: object, who: str) -> bool:
    if isinstance(value, Symbolic):
        dims.fixed(value, f"`{who}`")
    if not isinstance(value, bool):
        help = None
        if isinstance(value, Value):
            layer = f"logical_{who}" if who in ("and", "or", "not") else "where"
            help = f"conditions are settled at compile time; for tensors, there is the layer `{layer}`"
        help = f"compare it: `{value} != 0`" if is_number(value) else help
        raise Problem("wrong-type", f"`{who}` takes true or false, not {describe(value)}", help)
    return value


def on_values(symbol: str, a: Any, b: Any, spend: Callable[[int], None]) -> object:
    """`spend` counts the work on lists against the limit on evaluation steps."""
    if symbol in ("==", "!="):
        return _equal(a, b, spend) == (symbol == "==")
    if isinstance(a, list) or isinstance(b, list):
        return _on_lists(symbol, a, b)
    if not all(is_number(x) or isinstance(x, Symbolic) for x in (a, b)) or symbol == "@":
        raise _refusal(symbol, a, b)
    if symbol in ("/", "//", "%") and b == 0:
        raise Problem("bad-value", "division by zero")
    if isinstance(a, Symbolic) or isinstance(b, Symbolic):
        spend(2)
        return _on_sizes(symbol, a, b)
    return _ORDER[symbol](a, b) if symbol in _ORDER else within_limits(_on_numbers(symbol, a, b))


def _on_numbers(symbol: str, a: float, b: float) -> object:
    if symbol == "**":
        if (a == 0 and b < 0) or (a < 0 and b != int(b)):
            raise Problem("bad-value", f"{a} ** {b} is not a real number")
        if a != 0 and math.log2(abs(a)) * b > 1023:
            return limits.INTEGER if isinstance(a, int) and isinstance(b, int) else math.inf
    return _ARITHMETIC[symbol](a, b)


def _on_sizes(symbol: str, a: Any, b: Any) -> object:
    symbolic = a if isinstance(a, Symbolic) else b
    if symbol in _ORDER:
        difference = a - b if is_size(a) and is_size(b) else symbolic
        return _ORDER[symbol](dims.fixed(difference, "a comparison"), 0)
    if symbol == "**" and isinstance(b, int) and b >= 0:
        return dims.product([a] * min(b, 64))
    if symbol in ("/", "**") or not (is_size(a) and is_size(b)):
        message = f"{describe(symbolic)} takes only whole-number arithmetic: + - * // %"
        raise Problem(
            "symbolic-size", message, "use `//`; or scale a tensor in two steps, as in `x / T * 2.5`"
        )
    return _ARITHMETIC[symbol](a, b)


def _on_lists(symbol: str, a: Any, b: Any) -> object:
    if symbol == "+" and isinstance(a, list) and isinstance(b, list):
        checked_length(len(a) + len(b))
        return a + b
    values, count = (a, b) if isinstance(a, list) else (b, a)
    if symbol == "*" and type(count) is int:
        checked_length(len(values) * count)
        return values * count
    raise _refusal(symbol, a, b)


def _equal(a: object, b: object, spend: Callable[[int], None]) -> bool:
    pending = [(a, b)]
    while pending:
        spend(1)
        a, b = pending.pop()
        if isinstance(a, list) and isinstance(b, list):
            if len(a) != len(b):
                return False
            spend(len(a) // 4)
            pending += zip(a, b, strict=True)
        elif a is None or b is None:
            if a is not b:
                return False
        elif isinstance(a, Value) or isinstance(b, Value):
            raise Problem("wrong-type", "lists of tensors cannot be compared", "compare one pair at a time")
        elif isinstance(a, Symbolic) or isinstance(b, Symbolic):
            if not (is_size(a) and is_size(b)) or dims.fixed(a - b, "a comparison"):
                return False
        elif isinstance(a, Uncalled) and isinstance(b, Uncalled):
            if a.identity is not b.identity:
                return False
        elif (
            a != b
            or (isinstance(a, bool | LayerValue) and a is not b)
            or (isinstance(b, bool) and a is not b)
        ):
            return False
    return True


def takes_tensors(symbol: str, a: object, b: object) -> bool:
    """Whether this is an operation on tensors. `x == none` is not: it asks whether a setting was given."""
    has_tensor = isinstance(a, Value) or isinstance(b, Value)
    return has_tensor and not (symbol in ("==", "!=") and (a is None or b is None))


def on_tensors(symbol: str, a: Any, b: Any) -> Value:
    """One side at least is a tensor."""
    if symbol == "@" and isinstance(a, Value) and isinstance(b, Value):
        return _product(a, b)
    known = symbol in _VERBS or symbol in logic.COMPARISONS
    if not known or not all(isinstance(x, Value | Symbolic) or is_number(x) for x in (a, b)):
        raise _refusal(symbol, a, b)
    if symbol == "/" and b == 0:
        raise Problem("bad-value", "division by zero")
    if any(is_number(x) and abs(x) > limits.FLOAT32 for x in (a, b)):
        raise Problem("limit", "this number is too large for float32")
    if symbol in logic.COMPARISONS:
        return logic.compare(symbol, a, b)
    if isinstance(a, Value) and isinstance(b, Value):
        a, b = checks.broadcastable(_VERBS[symbol], [a, b])
    whole = symbol in "+-*" and all(
        x.dtype == "int64" if isinstance(x, Value) else is_size(x) for x in (a, b)
    )
    if not whole:
        a, b = (cast(x) if isinstance(x, Value) else x for x in (a, b))
    if symbol == "**" and not isinstance(a, Value):
        a = scalar(a)
    result: Value = _ARITHMETIC[symbol](a, b)
    return result


def _product(a: Value, b: Value) -> Value:
    checks.floats("@", a, b)
    if a.rank < 2 or b.rank not in (2, a.rank):
        help = "both sides need two axes or more, and one rank, unless the right side is a plain matrix"
        raise Problem("wrong-rank", f"cannot multiply {a} by {b} as matrices", help, about=[a, b])
    leading = zip(a.shape[:-2], b.shape[:-2], strict=False)
    if a.shape[-1] != b.shape[-2] or any(1 not in pair and pair[0] != pair[1] for pair in leading):
        help = "`[..., A, B] @ [..., B, C]` needs one B, and leading axes that broadcast"
        raise Problem("shape-mismatch", f"cannot multiply {a} by {b} as matrices", help, about=[a, b])
    return matmul(a, b)
