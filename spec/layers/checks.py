"""Preconditions that several layers and the operators share."""

from collections.abc import Sequence

from netc.spec.diagnostics.diagnostic import Problem
from netc.spec.ir import dims
from netc.spec.ir.dims import Dim, Shape
from netc.spec.ir.graph import Value
from netc.spec.ir.primitives.elementwise import cast
from netc.spec.layers.base import Layer, Site

_LAYOUTS = {2: "[N, features]", 3: "[N, C, L]", 4: "[N, C, H, W]", 5: "[N, C, D, H, W]"}
_ON_VOLUMES = ("conv", "conv_transpose", "maxpool", "avgpool", "adaptive_avgpool", "upsample", "resize")
# How many layers back a tensor's origin is looked for.
_MOST_STEPS = 16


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
    """A float tensor with a channel axis, and by default one to three spatial axes."""
    floats(who, x)
    ranks = ranks or (3, 4, 5)
    if x.rank not in ranks:
        help = "give it spatial axes with `reshape`, or move this layer before the step that drops them"
        # Few nets have three spatial axes, so that layout is named only to those who are near it.
        layouts = [_LAYOUTS[rank] for rank in ranks if rank < 5 or x.rank > 5]
        ranked(who, x, " or ".join(layouts), *ranks, help=help if x.rank == 2 else None)


def sequence(who: str, x: Value) -> None:
    floats(who, x)
    ranked(who, x, "[N, T, D]", 3)


def head_depth(layer: Layer, x: Value, heads: int) -> Dim:
    """The features of one head, in [N, T, D] or [N, heads, T, depth]."""
    if x.rank == 4:
        if layer.given("heads") and x.shape[1] != heads:
            raise Problem(
                "bad-setting", f"{x} has {x.shape[1]} heads, not {heads}", setting="heads", about=[x]
            )
        return x.shape[3]
    if x.shape[2] % heads != 0:
        raise Problem(
            "bad-setting", f"{heads} heads do not divide the width of {x}", setting="heads", about=[x]
        )
    return x.shape[2] // heads


def mask(site: Site, who: str, x: Value, help: str | None = None) -> Value:
    """A mask as bool. Floats are refused, since some libraries mark what counts by 1 and others by 0."""
    if x.dtype == "float32":
        raise Problem("wrong-type", f"`{who}` takes a mask as bool or int64, not {x}", help, about=[x])
    if x.dtype == "int64":
        site.require_range(x, "mask value", 0, 1)
    return cast(x, "bool")


def axis_of(x: Value, axis: int, setting: str = "axis") -> int:
    if not -x.rank <= axis < x.rank:
        help = f"its axes are 0 to {x.rank - 1}, or -1 to {-x.rank} from the end" if x.rank else None
        raise Problem("bad-setting", f"{x} has no axis {axis}", help, setting=setting, about=[x])
    return axis % x.rank


def axes_of(x: Value, axes: int | list[int], setting: str = "axis") -> list[int]:
    found = [axis_of(x, axis, setting) for axis in (axes if isinstance(axes, list) else [axes])]
    if not found or len(set(found)) < len(found):
        raise Problem("bad-setting", f"`{setting}` must list one axis or more, each once", setting=setting)
    return found


def is_image(x: Value) -> bool:
    """Whether axis 1 is taken for channels: x has four axes, or five that a convolution or pool made."""
    for _ in range(_MOST_STEPS):
        maker = x.node.origin
        if x.rank != 5 or maker is None or maker.title in ("transpose", "reshape"):
            break
        if maker.title in _ON_VOLUMES:
            return True
        x = next((source for source in maker.inputs if source.rank == 5), x)
    return x.rank == 4


def last_axis_is_meant(layer: Layer, x: Value, help: str) -> None:
    """The last axis of an image is its width, so that axis is no default there."""
    if x.rank == 0 or (not layer.given("axis") and is_image(x)):
        message = f"`{layer.name}` acts on the last axis, so it does not take {x}"
        raise Problem("wrong-rank", message, help if x.rank else None, about=[x])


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
