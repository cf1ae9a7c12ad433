"""Choices, truth values and types. Comparing tensors, as in `x > 0`, gives the bool tensors for these."""

from typing import Annotated, Any

from pydantic import Field

from netc.spec.diagnostics import limits
from netc.spec.diagnostics.diagnostic import Problem
from netc.spec.ir.dims import Symbolic
from netc.spec.ir.graph import DType, Value
from netc.spec.ir.primitives.elementwise import binary, cast, unary, where
from netc.spec.ir.primitives.leaves import scalar
from netc.spec.layers import checks
from netc.spec.layers.base import Layer, Site
from netc.spec.layers.settings import Real, TensorType

# The ONNX operator of each comparison. `!=` is the negation of its own.
COMPARISONS = {
    "<": "Less",
    "<=": "LessOrEqual",
    ">": "Greater",
    ">=": "GreaterOrEqual",
    "==": "Equal",
    "!=": "Equal",
}


def compare(symbol: str, a: Value | float | Symbolic, b: Value | float | Symbolic) -> Value:
    """A comparison operator, with a tensor on one side at least."""
    if isinstance(a, Value) and isinstance(b, Value):
        checks.broadcastable("compare", [a, b])
    result = binary(COMPARISONS[symbol], *_in_one_type(a, b))
    return unary("Not", result) if symbol == "!=" else result


def _in_one_type(*operands: Any) -> list[Value]:
    """As int64 if all are whole, and else as float32."""
    whole = all(x.dtype != "float32" if isinstance(x, Value) else not isinstance(x, float) for x in operands)
    dtype: DType = "int64" if whole else "float32"
    return [cast(x, dtype) if isinstance(x, Value) else scalar(x, dtype) for x in operands]


def _booleans(who: str, *tensors: Value) -> None:
    for x in tensors:
        if x.dtype != "bool":
            raise Problem(
                "wrong-type", f"`{who}` takes bool, not {x}", "compare it first: `x != 0`", about=[x]
            )


_Choice = Annotated[
    Annotated[int, Field(gt=-limits.INTEGER, lt=limits.INTEGER)] | Real | None,
    Field(description="a number or none"),
]


class Where(Layer):
    """`[condition, a, b] -> where` gives `a` where the condition holds, and `b` elsewhere.

    `then` is a number in place of `a`, and `otherwise` one in place of `b`, as in
    `[x > 0, x] -> where(otherwise = 0)`. The tensors broadcast as in `add`.
    """

    name = "where"
    then: _Choice = None
    otherwise: _Choice = None

    def apply(self, site: Site, condition: Value, a: Value | None = None, b: Value | None = None) -> Value:
        _booleans(self.name, condition)
        tensors = [x for x in (a, b) if x]
        numbers = [self.then, self.otherwise]
        if len(tensors) != numbers.count(None):
            message = f"`where` chooses between two values, and has {len(tensors) + 2 - numbers.count(None)}"
            help = "write `[condition, a, b] -> where`, or `[condition, a] -> where(otherwise = 0)`"
            raise Problem("input-count", message, help)
        checks.broadcastable("choose between", [condition, *tensors])
        remaining = iter(tensors)
        choices = _in_one_type(*[next(remaining) if number is None else number for number in numbers])
        chosen = where(condition, *choices)
        if not tensors:
            return cast(chosen)
        return cast(chosen, "bool") if [x.dtype for x in tensors] == ["bool"] * 2 else chosen


class LogicalAnd(Layer):
    """True where both of two bool tensors are. They broadcast as in `add`."""

    name = "logical_and"

    def apply(self, site: Site, a: Value, b: Value) -> Value:
        _booleans(self.name, a, b)
        checks.broadcastable("combine", [a, b])
        return binary(self.name.removeprefix("logical_").capitalize(), a, b)


class LogicalOr(LogicalAnd):
    """True where either of two bool tensors is. They broadcast as in `add`."""

    name = "logical_or"


class LogicalNot(Layer):
    """True where a bool tensor is false."""

    name = "logical_not"

    def apply(self, site: Site, x: Value) -> Value:
        _booleans(self.name, x)
        return unary("Not", x)


class Cast(Layer):
    """The values in another type. `"int64"` rounds toward zero, and `"bool"` is true for all but 0."""

    name = "cast"
    type: TensorType

    def apply(self, site: Site, x: Value) -> Value:
        return cast(x, self.type)
