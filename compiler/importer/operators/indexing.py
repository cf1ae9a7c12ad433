"""Operators that pick elements out of a tensor, or put some into it."""

import math

import numpy as np

from netc.compiler.importer.graph import building
from netc.compiler.importer.graph.building import cast, cut, elementwise, reshape
from netc.compiler.importer.graph.constants import Const
from netc.compiler.importer.graph.terms import Term, Unsupported, call, constant, spend
from netc.compiler.importer.operators.table import Operands, from_start, operator
from netc.spec.ir import dims
from netc.spec.ir.dims import Dim

# Exporters write "to the end" as a huge number.
_ENDLESS = 2**30
_PAD_MODES = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}


def _position(at: Dim, size: Dim, low: int, high: Dim) -> Dim:
    """Counted from the start, and within the bounds where that can be told."""
    if isinstance(at, int) and abs(at) >= _ENDLESS:
        return high if at > 0 else low
    at = at + size if dims.is_below(at, 0) else at
    return low if dims.is_below(at, low) else high if dims.is_below(high - at, 1) else at


@operator("Slice")
def sliced(node: Operands) -> Term:
    x, starts, stops = node[0], node.sizes(1, "starts"), node.sizes(2, "ends")
    axes, steps = node.axes(3, x.rank) or range(len(starts)), node.integers(4) or [1] * len(starts)
    for axis, start, stop, step in zip(axes, starts, stops, steps, strict=True):
        size = x.shape[axis]
        if step < 0:
            x = call("flip", x, axis=axis)
            start = size - 1 - _position(start, size, 0, size - 1)
            stop = size - 1 - _position(stop, size, -1, size - 1)
        else:
            start, stop = _position(start, size, 0, size), _position(stop, size, 0, size)
        x = cut(x, axis, start, start if dims.is_below(stop - start, 1) else stop, abs(step))
    return x


def _gather(x: Term, indices: Term, axis: int) -> Term:
    size, const = x.shape[axis], indices.const
    if const and const.size == 1:
        y = call("select", x, axis=axis, index=const.array.item())
        return reshape(y, x.shape[:axis] + indices.shape + x.shape[axis + 1 :])
    if x.const and x.const.learned and (x.rank, axis) == (2, 0) and indices.rank and not const:
        return call("embedding", indices, weights={"weight": x.const}, vocabulary=size, width=x.shape[1])
    if const and isinstance(size, int) and not const.symbolic:
        values = const.array
        if values.size and not -size <= values.min() <= values.max() < size:
            raise ValueError(f"an index is outside the {size} of axis {axis}")
        values = values % size
        indices = constant(values)
        # Evenly spaced indices are a slice.
        if const.size > 1 and len(steps := np.unique(np.diff(values.ravel()))) == 1 and steps[0] > 0:
            y = cut(x, axis, int(values.min()), int(values.max()) + 1, int(steps[0]))
            return reshape(y, x.shape[:axis] + indices.shape + x.shape[axis + 1 :])
    return call("gather", x, indices, axis=axis)


@operator("Gather")
def gather(node: Operands) -> Term:
    return _gather(node[0], node[1], node.axis(0))


@operator("GatherElements")
def gather_elements(node: Operands) -> Term:
    return call("take_along", node[0], node[1], axis=node.axis(0))


@operator("GatherND")
def gather_nd(node: Operands) -> Term:
    """As a gather from the tensor with its indexed axes merged."""
    x, indices = node.all()
    if node.get("batch_dims"):
        raise Unsupported("with batch_dims")
    count = dims.fixed(indices.shape[-1], "the number of indexed axes")
    places = [
        call("select", indices, axis=indices.rank - 1, index=axis) for axis in range(min(count, x.rank))
    ]
    flat = places[0]
    for axis in range(1, count):
        flat = call("+", elementwise("*", flat, x.shape[axis]), places[axis])
    return _gather(reshape(x, (dims.product(x.shape[:count]), *x.shape[count:])), flat, 0)


@operator("ScatterND")
def scatter_nd(node: Operands) -> Term:
    """Into fixed places only: a gather from the old and the new values."""
    x, indices, updates = node[0], node.const(1), node[2]
    if node.get("reduction", "none") != "none" or indices.symbolic:
        raise Unsupported("with a reduction, or on symbolic sizes")
    count = indices.shape[-1]
    indexed, rest = [dims.fixed(size, "the places to fill") for size in x.shape[:count]], x.shape[count:]
    spend(old := math.prod(indexed))
    new = indices.size // count
    sources = np.arange(old).reshape(indexed)
    sources[tuple(indices.array.reshape(new, count).T)] = sources.size + np.arange(new)
    both = building.concat([reshape(x, (old, *rest)), reshape(updates, (new, *rest))], 0)
    return _gather(both, constant(sources), 0)


@operator("Col2Im")
def col2im(node: Operands) -> Term:
    """Each pixel gathers the cells of the windows that cover it, and adds them up."""
    x, image, kernel = node[0], node.integers(1), node.integers(2)
    count = len(image)
    strides, dilations = (node.get(name) or [1] * count for name in ("strides", "dilations"))
    pads = node.get("pads") or [0] * 2 * count
    windows = [
        (image[i] + pads[i] + pads[count + i] - dilations[i] * (kernel[i] - 1) - 1) // strides[i] + 1
        for i in range(count)
    ]
    spend(2 * count * (cells := math.prod(kernel + windows)) + math.prod(image) * math.prod(kernel))
    grid = np.indices(kernel + windows).reshape(2 * count, cells)
    places = [grid[i] * dilations[i] + grid[count + i] * strides[i] - pads[i] for i in range(count)]
    inside = np.flatnonzero(
        np.all([(at >= 0) & (at < size) for at, size in zip(places, image, strict=True)], 0)
    )
    # For each pixel and each cell of the kernel: its place in the input, or that of an added zero.
    sources = np.full((math.prod(image), math.prod(kernel)), cells)
    sources[np.ravel_multi_index([at[inside] for at in places], image), inside // math.prod(windows)] = inside
    sources = np.sort(sources)[:, : (sources < cells).sum(1).max()]
    rows = reshape(x, (x.shape[0], x.shape[1] // math.prod(kernel), cells))
    rows = call("pad", rows, amount=[[0, 1]], axes=[2], mode="constant", value=0)
    y = building.reduce("sum", call("gather", rows, constant(sources), axis=2), [3], False)
    return reshape(y, (*rows.shape[:2], *image))


@operator("NonZero")
def non_zero(node: Operands) -> Term:
    spend(node.const(0).size * node[0].rank)
    return constant(np.array(np.nonzero(node.const(0).array)))


@operator("Trilu")
def triangle(node: Operands) -> Term:
    x, (shift,) = node[0], node.sizes(1) or [0]
    rows, columns = (call("arange", size=size) for size in x.shape[-2:])
    rows = building.unsqueeze(elementwise("+", rows, shift) if shift else rows, 1)
    return elementwise(
        "where", elementwise(">=" if node.get("upper", 1) else "<=", columns, rows), x, constant(0, x.dtype)
    )


@operator("OneHot")
def one_hot(node: Operands) -> Term:
    indices, (classes,), (off, on) = node[0], node.integers(1), node.const(2).array.tolist()
    y = call("one_hot", cast(indices, "int64"), classes=classes)
    if (off, on) != (0, 1):
        y = elementwise("+", elementwise("*", y, float(on - off)), float(off))
    order = list(range(indices.rank))
    order.insert(node.axis(-1, y.rank), indices.rank)
    return cast(building.transpose(y, order), node[2].dtype)


@operator("Pad")
def pad(node: Operands) -> Term:
    x, amounts = node[0], node.sizes(1, "pads")
    axes = [from_start(axis, x.rank) for axis in node.integers(3)] or range(x.rank)
    value, mode = node.number(2, "value", 0), _PAD_MODES[node.get("mode", "constant")]
    pairs: dict[int, list[Dim]] = {}
    for axis, *pair in sorted(zip(axes, amounts[: len(axes)], amounts[len(axes) :], strict=True)):
        (before, more_before), (after, more_after) = (
            (amount, 0) if dims.is_below(amount, 0) else (0, amount) for amount in pair
        )
        x = cut(x, axis, -before, x.shape[axis] + after)
        if more_before or more_after:
            pairs[axis] = [more_before, more_after]
    settings = {"amount": list(pairs.values()), "axes": list(pairs), "mode": mode}
    settings |= {"value": value} if mode == "constant" else {}
    if all(isinstance(amount, int) for pair in pairs.values() for amount in pair):
        return cast(call("pad", cast(x, "float32"), weights=None, **settings), x.dtype) if pairs else x
    # The layer takes no symbolic amounts, but a pattern may yet do away with this term.
    shape = tuple(size + sum(pairs.get(axis, [])) for axis, size in enumerate(x.shape))
    return Term("pad", [x], settings, [(x.dtype, shape)])


@operator("EyeLike")
def eye_like(node: Operands) -> Term:
    rows, columns = (dims.fixed(size, "the size of an identity matrix") for size in node[0].shape)
    spend(rows * columns)
    return constant(Const.of(np.eye(rows, columns, node.get("k", 0), np.float32)))
