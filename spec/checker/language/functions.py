"""The built-in functions on compile-time values."""

from collections.abc import Callable

from netc.spec.checker.language.values import Function, describe, is_number
from netc.spec.diagnostics import limits
from netc.spec.diagnostics.diagnostic import Problem, past_limit
from netc.spec.ir import dims
from netc.spec.ir.dims import Symbolic
from netc.spec.ir.graph import Value

FUNCTIONS: dict[str, Function] = {}


def _function(name: str, fewest: int, most: int, usage: str) -> Callable[[Callable[..., object]], None]:
    def register(body: Callable[..., object]) -> None:
        def call(*arguments: object) -> object:
            if not fewest <= len(arguments) <= most:
                raise Problem(
                    "bad-value", f"`{name}` does not take {len(arguments)} values", f"write {usage}"
                )
            return body(*arguments)

        call.__doc__ = usage
        FUNCTIONS[name] = Function(name, call)

    return register


def _number(value: object, who: str, whole: bool = False) -> float:
    if isinstance(value, Symbolic):
        dims.fixed(value, "a loop" if who == "range" else f"`{who}`")
    if not is_number(value) or (whole and not isinstance(value, int)):
        help = "`/` gives a float; `//` gives an integer" if isinstance(value, float) else None
        raise Problem(
            "wrong-type", f"`{who}` takes {'integers' if whole else 'numbers'}, not {describe(value)}", help
        )
    return value


def as_list(value: object, who: str) -> list[object]:
    if not isinstance(value, list):
        help = f"write `range({value})`" if type(value) is int and who == "for" else None
        raise Problem("wrong-type", f"`{who}` takes a list, not {describe(value)}", help)
    return value


def checked_length(length: int) -> None:
    if length > limits.LIST_LENGTH:
        raise past_limit("the length of this list", limits.LIST_LENGTH)


@_function("range", 1, 3, "`range(stop)`, `range(start, stop)` or `range(start, stop, step)`")
def _range(*bounds: object) -> list[int]:
    numbers = [int(_number(bound, "range", whole=True)) for bound in bounds]
    if numbers[2:] == [0]:
        raise Problem("bad-value", "the step of `range` cannot be 0")
    values = range(*numbers)
    checked_length(len(values[: limits.LIST_LENGTH + 1]))
    return list(values)


@_function("len", 1, 1, "`len(list)`")
def _len(values: object) -> int:
    return len(as_list(values, "len"))


@_function("zip", 1, 100, "`zip(list, list, ...)`")
def _zip(*arguments: object) -> list[list[object]]:
    lists = [as_list(argument, "zip") for argument in arguments]
    if len({len(values) for values in lists}) > 1:
        lengths = " and ".join(str(len(values)) for values in lists)
        raise Problem("bad-value", f"`zip` takes lists of one length, not of {lengths}")
    return [list(row) for row in zip(*lists, strict=True)]


@_function("enumerate", 1, 1, "`enumerate(list)`")
def _enumerate(values: object) -> list[list[object]]:
    return [[index, value] for index, value in enumerate(as_list(values, "enumerate"))]


def _candidates(arguments: tuple[object, ...], who: str) -> list[float]:
    if any(isinstance(argument, Value) for argument in arguments) or [type(a) for a in arguments] == [int]:
        help = f"for tensors, write `x -> a{who}(axis)` along an axis, or `[a, b] -> {who}imum`"
        raise Problem("wrong-type", f"`{who}` takes a list or several numbers", help)
    values = as_list(arguments[0], who) if len(arguments) == 1 else arguments
    if not values:
        raise Problem("bad-value", f"`{who}` of an empty list has no value")
    return [_number(value, who) for value in values]


@_function("min", 1, limits.LIST_LENGTH, "`min(a, b, ...)` or `min(list)`")
def _min(*arguments: object) -> float:
    return min(_candidates(arguments, "min"))


@_function("max", 1, limits.LIST_LENGTH, "`max(a, b, ...)` or `max(list)`")
def _max(*arguments: object) -> float:
    return max(_candidates(arguments, "max"))


@_function("int", 1, 1, "`int(number)`")
def _int(value: object) -> object:
    return (
        value
        if isinstance(value, Symbolic)
        else int(value if isinstance(value, bool) else _number(value, "int"))
    )


@_function("round", 1, 1, "`round(number)`")
def _round(value: object) -> object:
    return value if isinstance(value, Symbolic) else round(_number(value, "round"))
