"""Types: matching a tensor against one, and making a net's input from one."""

from collections.abc import Callable, Mapping

from netc.spec.checker.building.build import check_shape
from netc.spec.checker.language.names import is_wildcard, size_pattern
from netc.spec.checker.language.values import FAILED, Env, describe, is_size
from netc.spec.diagnostics import limits
from netc.spec.diagnostics.diagnostic import Code, Problem, past_limit
from netc.spec.diagnostics.source import quoted
from netc.spec.ir import dims
from netc.spec.ir.dims import Dim, Shape
from netc.spec.ir.graph import Value
from netc.spec.syntax import ast

Evaluate = Callable[[ast.Expr, Env], object]
_VARYING = "name a size that varies, as in `[N, 3, H, W]`"


def _unbound(size: ast.Expr, env: Env) -> tuple[str, int] | None:
    found = size_pattern(size)
    if found is None or env.holder(found[0].text) or env.module.find(found[0].text):
        return None
    return found[0].text, found[1]


def _size(size: ast.Expr, env: Env, evaluate: Evaluate) -> Dim | None:
    """None if its evaluation has failed."""
    value = evaluate(size, env)
    if value is FAILED:
        return None
    if not is_size(value):
        help = "`/` gives a float; `//` gives an integer" if isinstance(value, float) else None
        help = _VARYING if value is None else help
        raise Problem("wrong-type", f"a size is an integer, not {describe(value)}", help, span=size.span)
    return value


def abandon(sizes: list[ast.Expr], env: Env) -> None:
    """Binds the names that a match would have, so that their uses give no further errors."""
    for size in sizes:
        if found := _unbound(size, env):
            env.names[found[0]] = FAILED


def abandon_within(step: ast.Expr, env: Env) -> int:
    """The same for each `expect` in a step that no tensor reaches. Gives the number of expressions seen."""
    seen = [step]
    for expr in seen:
        match expr:
            case ast.Call(_, ast.Name(_, "expect"), [(_, ast.List(_, sizes))]):
                abandon(sizes, env)
        seen += ast.children(expr)
    return len(seen)


def match(x: Value, type: ast.Type, env: Env, evaluate: Evaluate, what: str) -> None:
    """Checks x against the type, and binds the type's new names. No `dtype` accepts any."""

    def mismatch(code: Code, detail: str | None = None) -> Problem:
        message = f"{what} must be {quoted(type.span, 200)}, not {x}"
        return Problem(code, message, detail, about=[x], span=type.span)

    try:
        if type.dtype not in (None, x.dtype):
            raise mismatch("wrong-type")
        if len(type.sizes) != x.rank:
            raise mismatch(
                "wrong-rank", "a type includes the batch" if len(type.sizes) == x.rank - 1 else None
            )
        for axis, (size, actual) in enumerate(zip(type.sizes, x.shape, strict=True)):
            if found := _unbound(size, env):
                if actual % found[1] != 0:
                    raise mismatch(
                        "shape-mismatch", f"axis {axis} is {actual}, which {found[1]} does not divide"
                    )
                env.names[found[0]] = actual // found[1]
            elif not is_wildcard(size) and (wanted := _size(size, env, evaluate)) not in (None, actual):
                known = "" if str(wanted) == size.span.text else f" ({quoted(size.span)})"
                raise mismatch("shape-mismatch", f"axis {axis} is {actual}, not {wanted}{known}")
    finally:
        abandon(type.sizes, env)


def declare(
    name: str, type: ast.Type, env: Env, evaluate: Evaluate, size_of: Callable[[str], Dim]
) -> Shape | None:
    """The shape of a net's input, whose new names take `size_of` them. None if an evaluation has failed."""
    shape = []
    try:
        if len(type.sizes) > limits.RANK:
            raise past_limit("the rank of this type", limits.RANK, type.span)
        for axis, size in enumerate(type.sizes):
            if found := _unbound(size, env):
                env.names[found[0]] = size_of(found[0])
            value = size_of(f"{name}_{axis}") if is_wildcard(size) else _size(size, env, evaluate)
            if value is None:
                return None
            if dims.is_below(value, 1):
                raise Problem("bad-input", f"a size must be 1 or more, not {value}", _VARYING, span=size.span)
            shape.append(value)
    finally:
        abandon(type.sizes, env)
    check_shape(tuple(shape))
    return tuple(shape)


def given_size(name: str, settings: Mapping[str, object]) -> Dim:
    value = settings.get(name, dims.symbol(name))
    if not is_size(value) or dims.is_below(value, 1):
        raise Problem(
            "bad-input", f"the size {name} must be set to a positive integer, not {describe(value)}"
        )
    return value
