"""Convolutions, pools and resizing."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from netc.compiler.importer.graph.building import cut, reduce
from netc.compiler.importer.graph.constants import Const
from netc.compiler.importer.graph.terms import Term, Unsupported, call
from netc.compiler.importer.operators.table import Operands, operator
from netc.spec.ir import dims
from netc.spec.ir.dims import Dim


def short(values: Sequence[Any]) -> Any:
    """One number for all axes, if they agree."""
    return values[0] if all(value == values[0] for value in values) else list(values)


def short_pad(pairs: Sequence[Sequence[int]]) -> Any:
    if all(before == after for before, after in pairs):
        return short([before for before, _ in pairs])
    return [list(pair) for pair in pairs]


def _per_axis(node: Operands, attribute: str, default: int) -> list[int]:
    values: list[int] = node.get(attribute) or [default] * (node[0].rank - 2)
    if len(values) != node[0].rank - 2 or not values or min(values) < default:
        raise ValueError(f"its {attribute} do not fit {dims.show(node[0].shape)}")
    return values


def _explicit_pads(node: Operands) -> list[tuple[int, int]]:
    count = node[0].rank - 2
    pads = node.get("pads") or [0] * 2 * count
    return list(zip(pads[:count], pads[count:], strict=True))


def _pad(node: Operands, kernel: Sequence[int]) -> Any:
    mode = node.get("auto_pad", "NOTSET")
    if mode == "SAME_UPPER":
        return "same"
    if mode != "SAME_LOWER":
        return 0 if mode == "VALID" else short_pad(_explicit_pads(node))
    pairs = []
    steps = zip(_per_axis(node, "strides", 1), _per_axis(node, "dilations", 1), strict=True)
    for size, side, (stride, dilation) in zip(node[0].shape[2:], kernel, steps, strict=True):
        last = dims.fixed((size - 1) % stride, "the amount of padding")
        total = max(0, (side - 1) * dilation - last)
        pairs.append((total - total // 2, total // 2))
    return short_pad(pairs)


def _kernel_settings(node: Operands) -> tuple[dict[str, Const], dict[str, Any]]:
    weights = {"weight": node.weight(1)} | ({"bias": node.weight(2)} if node.optional(2) else {})
    return weights, {
        "kernel": short(weights["weight"].shape[2:]),
        "stride": short(_per_axis(node, "strides", 1)),
        "dilation": short(_per_axis(node, "dilations", 1)),
        "groups": node.get("group", 1),
        "bias": "bias" in weights,
    }


@operator("Conv")
def conv(node: Operands) -> Term:
    weights, settings = _kernel_settings(node)
    filters, _, *kernel = weights["weight"].shape
    return call("conv", node[0], weights=weights, filters=filters, pad=_pad(node, kernel), **settings)


@operator("ConvTranspose")
def conv_transpose(node: Operands) -> Term:
    x, (weights, settings) = node[0], _kernel_settings(node)
    _, filters, *kernel = weights["weight"].shape
    strides, extra = _per_axis(node, "strides", 1), _per_axis(node, "output_padding", 0)
    pads, mode = _explicit_pads(node), node.get("auto_pad", "NOTSET")
    if node.get("output_shape") or mode.startswith("SAME"):
        wanted = node.get("output_shape", [])[2 - x.rank :]
        for axis, (size, dilation) in enumerate(
            zip(x.shape[2:], _per_axis(node, "dilations", 1), strict=True)
        ):
            whole = (size - 1) * strides[axis] + (kernel[axis] - 1) * dilation + 1 + extra[axis]
            total = dims.fixed(whole - (wanted[axis] if wanted else size * strides[axis]), "the padding")
            extra[axis] += max(0, -total)
            small, large = max(0, total) // 2, (max(0, total) + 1) // 2
            pads[axis] = (small, large) if mode == "SAME_UPPER" else (large, small)
    even = [min(pair) for pair in pads]
    settings |= {"filters": filters * settings["groups"], "pad": short(even), "output_pad": short(extra)}
    y = call("conv_transpose", x, weights=weights, **settings)
    for axis, ((before, after), done) in enumerate(zip(pads, even, strict=True), 2):
        y = cut(y, axis, before - done, y.shape[axis] - (after - done))
    return y


@operator("GlobalAveragePool", "GlobalMaxPool")
def global_pool(node: Operands) -> Term:
    return reduce("amax" if "Max" in node.op else "mean", node[0], range(2, node[0].rank), True)


@operator("MaxPool", "AveragePool")
def pool(node: Operands) -> Term:
    x, kernel, stride = node[0], _per_axis(node, "kernel_shape", 1), _per_axis(node, "strides", 1)
    if set(_per_axis(node, "dilations", 1)) != {1}:
        raise Unsupported("with dilations")
    pad = _pad(node, kernel)
    if pad == 0 and tuple(kernel) == x.shape[2:]:
        return global_pool(node)
    if pad == 0 and set(kernel + stride) == {1}:
        return x
    settings = {
        "kernel": short(kernel),
        "stride": short(stride),
        "pad": pad,
        "ceil": bool(node.get("ceil_mode")),
    }
    if node.op == "MaxPool":
        return call("maxpool", x, **settings)
    return call("avgpool", x, count_pad=pad == 0 or bool(node.get("count_include_pad")), **settings)


def _new_sizes(node: Operands) -> list[Dim]:
    x = node[0]
    axes = [axis % x.rank for axis in node.get("axes") or range(x.rank)]
    sizes = list(x.shape)
    if given := node.sizes(3):
        for axis, size in zip(axes, given, strict=True):
            sizes[axis] = size
        return sizes
    for axis, scale in zip(axes, node.const(1 if node.opset < 11 else 2).array.tolist(), strict=True):
        if not isinstance(scale, float):
            raise Unsupported("by a factor that depends on a symbolic size")
        fraction = Fraction(scale).limit_denominator(4096)
        sizes[axis] = sizes[axis] * fraction.numerator // fraction.denominator
    return sizes


@operator("Resize", "Upsample")
def resize(node: Operands) -> Term:
    x, sizes = node[0], _new_sizes(node)
    if tuple(sizes) == x.shape:
        return x
    if tuple(sizes[:2]) != x.shape[:2]:
        raise Unsupported("of the batch or the channels")
    mode = {"nearest": "nearest", "linear": "bilinear", "cubic": "bicubic"}[node.get("mode", "nearest")]
    grid = node.get("coordinate_transformation_mode", "half_pixel" if node.opset >= 11 else "asymmetric")
    rounding = node.get("nearest_mode", "round_prefer_floor" if node.opset >= 11 else "floor")
    centred = grid in ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric")
    floored = (grid, rounding) == ("asymmetric", "floor")
    factors = [new // old for new, old in zip(sizes[2:], x.shape[2:], strict=True)]
    whole = all(
        isinstance(f, int) and f * old == new
        for f, old, new in zip(factors, x.shape[2:], sizes[2:], strict=True)
    )
    if mode == "nearest":
        repeats = (centred and rounding.startswith("round")) or (grid, rounding) == (
            "tf_half_pixel_for_nn",
            "floor",
        )
        known = floored or (whole and repeats)
    else:
        known = (centred or grid == "align_corners") and not node.get("antialias")
    if not known:
        raise Unsupported(f"in {mode} mode with {'antialias' if node.get('antialias') else grid}")
    if whole and mode != "bicubic" and grid != "align_corners":
        return call("upsample", x, factor=short(factors), mode=mode)
    return call("resize", x, size=sizes[2:], mode=mode, align_corners=grid == "align_corners")
