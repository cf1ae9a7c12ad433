"""Preconditions that several layers and the operators share."""

from collections.abc import Sequence

from netc.spec.diagnostics.diagnostic import Problem
from netc.spec.ir import dims
from netc.spec.ir.dims import Shape
from netc.spec.ir.graph import Value
from netc.spec.ir.primitives.elementwise import cast

_LAYOUTS = {2: "[N, features]", 3: "[N, C, L]", 4: "[N, C, H, W]"}


def floats(who: str, *tensors: Value) -> None:
    for x in tensors:
        if x.dtype != "float32":
            help = "turn tokens into vectors with `embedding` or `one_hot`" if x.dtype == "int64" else None
            raise Problem("wrong-type", f"`{who}` takes float32, not {x}", help, about=[x])


def width(who: str, x: Value, axis: int) -> int:
    """A size of x that decides the shape of a weight."""
    size = x.shape[axis]
    if isinstance(size, int):
        return size
    problem = dims.not_fixed(size, f"the shape of the weights of `{who}`")
    problem.about = [x]
    maker = x.node.origin
    if x.rank == 3 and axis == 1 and isinstance(x.shape[2], int):
        problem.help = f"`{who}` takes axis 1 for the channels; put `transpose([0, 2, 1])` before it"
    elif maker and maker.title in ("flatten", "global_avgpool") and maker.inputs[0].rank > 2:
        # The way out is to average over the sizes that vary.
        pool = "global_avgpool" if isinstance(maker.inputs[0].shape[1], int) else "mean(1)"
        problem.help = f"use `{pool}` in place of `{maker.title}`, or {problem.help}"
    raise problem


def integers(who: str, what: str, x: Value, shape: Shape | None = None) -> None:
    if x.dtype != "int64":
        message = f"`{who}` takes {what} as int64, not as {x.dtype}"
        raise Problem(
            "wrong-type", message, f"declare the type: `int64{dims.show(shape or x.shape)}`", about=[x]
        )


def ranked(who: str, x: Value, layout: str, *ranks: int, help: str | None = None) -> None:
    if x.rank not in ranks:
        raise Problem("wrong-rank", f"`{who}` takes {layout}, not {x}", help, about=[x])


def channels_first(who: str, x: Value, *ranks: int) -> None:
    """A float tensor with a channel axis, and by default one or two spatial axes."""
    floats(who, x)
    ranks = ranks or (3, 4)
    if x.rank not in ranks:
        help = "give it spatial axes with `reshape`, or move this layer before the step that drops them"
        advice = {2: help, 5: "it takes one or two spatial axes"}.get(x.rank)
        ranked(who, x, " or ".join(_LAYOUTS[rank] for rank in ranks), *ranks, help=advice)


def axis_of(x: Value, axis: int, setting: str = "axis") -> int:
    if not -x.rank <= axis < x.rank:
        help = f"its axes are 0 to {x.rank - 1}, or -1 to {-x.rank} from the end" if x.rank else None
        raise Problem("bad-setting", f"{x} has no axis {axis}", help, setting=setting, about=[x])
    return axis % x.rank


def broadcastable(verb: str, tensors: Sequence[Value]) -> list[Value]:
    """The tensors in one type, if they have one rank and differ only where a size is 1."""
    widest = list(tensors[:1]) * tensors[0].rank
    for b in tensors[1:]:
        a = tensors[0]
        if a.rank != b.rank:
            help = "tensors must have the same rank; add or drop an axis of size 1 with `reshape`"
            raise Problem("shape-mismatch", f"cannot {verb} {a} and {b}", help, about=[a, b])
        for axis, a in enumerate(widest):
            if a.shape[axis] == 1:
                widest[axis] = b
            elif b.shape[axis] not in (1, a.shape[axis]):
                raise Problem("shape-mismatch", f"cannot {verb} {a} and {b}", about=[a, b])
    return list(tensors) if all(x.dtype == "int64" for x in tensors) else [cast(x) for x in tensors]
