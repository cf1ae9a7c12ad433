"""Operators that give sizes, make tensors of a shape, or rearrange one."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np

from netc.compiler.importer.graph import building
from netc.compiler.importer.graph.building import cast, cut, elementwise, reshape, transpose
from netc.compiler.importer.graph.constants import Const
from netc.compiler.importer.graph.terms import Term, Unsupported, call, constant
from netc.compiler.importer.operators.table import Operands, from_start, operator
from netc.spec.ir import dims
from netc.spec.ir.dims import Dim


@operator("Identity")
def identity(node: Operands) -> Term:
    # PyTorch stores equal weights once, and gives the others their names through this operator.
    if (const := node[0].const) and const.name:
        renamed = replace(const, name=node.node.outputs[0])
        return constant(renamed if renamed.named or not const.named else const)
    return node[0]


@operator("If")
def choice(node: Operands) -> Sequence[Term]:
    if node[0].number is None:
        raise Unsupported("whose condition depends on the input")
    return node.run(node.get("then_branch" if node[0].number else "else_branch"), [])


@operator("Shape")
def shape(node: Operands) -> Term:
    return constant(np.array(node[0].shape[node.get("start") : node.get("end")], object), "int64")


@operator("Size")
def size(node: Operands) -> Term:
    return constant(np.array(dims.product(node[0].shape), object), "int64")


@operator("ConstantOfShape")
def constant_of_shape(node: Operands) -> Term:
    value = constant(Const.stored(node.get("value"))) if node.get("value") else constant(0.0)
    return building.expand(reshape(value, ()), node.sizes(0))


@operator("Range")
def arange(node: Operands) -> Term:
    start, stop, step = (node.const(index).array.item() for index in range(3))
    count: Dim
    if all(isinstance(number, int | float) for number in (start, stop, step)):
        count = max(0, int(-((start - stop) // step)))
    else:
        (first,), (last,), (stride,) = (node.sizes(index) for index in range(3))
        if (first, last, stride) != (start, stop, step):
            raise Unsupported("with fractions and a symbolic size")
        count = -((first - last) // stride)
    y = cast(call("arange", size=count), node[0].dtype)
    y = y if step == 1 else elementwise("*", y, node[2])
    return y if start == 0 else elementwise("+", y, node[0])


@operator("Reshape")
def reshaped(node: Operands) -> Term:
    x, sizes = node[0], node.sizes(1)
    if not node.get("allowzero"):
        sizes = [x.shape[axis] if size == 0 else size for axis, size in enumerate(sizes)]
    known = dims.product(size for size in sizes if size != -1)
    return reshape(x, [dims.product(x.shape) // known if size == -1 else size for size in sizes])


@operator("Flatten")
def flatten(node: Operands) -> Term:
    sizes, axis = node[0].shape, node.get("axis", 1)
    return reshape(node[0], (dims.product(sizes[:axis]), dims.product(sizes[axis:])))


@operator("Squeeze")
def squeeze(node: Operands) -> Term:
    x = node[0]
    axes = node.axes(1, x.rank) or [axis for axis, size in enumerate(x.shape) if size == 1]
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


@operator("Unsqueeze")
def unsqueeze(node: Operands) -> Term:
    x = node[0]
    for axis in sorted(node.axes(1, x.rank + len(node.sizes(1, "axes")))):
        x = building.unsqueeze(x, axis)
    return x


@operator("Transpose")
def transposed(node: Operands) -> Term:
    return transpose(node[0], node.get("perm") or range(node[0].rank)[::-1])


@operator("Expand")
def expand(node: Operands) -> Term:
    return building.expand(node[0], node.sizes(1))


@operator("Tile")
def tile(node: Operands) -> Term:
    x = node[0]
    for axis, count in enumerate(node.sizes(1)):
        x = building.tile(x, axis, count)
    return x


@operator("Concat")
def concat(node: Operands) -> Term:
    parts = node.all()
    return building.concat(parts, node.axis(0, max(part.rank for part in parts)))


def _parts(x: Term, axis: int, sizes: Sequence[Dim]) -> list[Term]:
    if sum(sizes) != x.shape[axis] or any(dims.is_below(size, 0) for size in sizes):
        raise ValueError(f"parts of {dims.show(sizes)} do not make up {x.shape[axis]}")
    return [cut(x, axis, start, stop) for start, stop in pairwise(accumulate(sizes, initial=0))]


@operator("Split")
def split(node: Operands) -> list[Term]:
    axis, count = node.axis(0), len(node.node.outputs)
    whole = node[0].shape[axis]
    each = (whole + count - 1) // count
    return _parts(
        node[0], axis, node.sizes(1, "split") or [each] * (count - 1) + [whole - each * (count - 1)]
    )


def _sequence(tensors: Sequence[Term]) -> Term:
    """No spec can hold it, but `SequenceAt` and `ConcatFromSequence` take it apart."""
    return Term("sequence", list(tensors), {}, [("float32", (0,))])


@operator("SplitToSequence")
def split_to_sequence(node: Operands) -> Term:
    x, axis = node[0], node.axis(0)
    sizes = node.sizes(1) or [1]
    if node.optional(1) is None or node[1].rank == 0:
        whole, each = (dims.fixed(size, "the number of parts") for size in (x.shape[axis], sizes[0]))
        if whole > 4096 * each:
            raise Unsupported("into more than 4,096 parts")
        sizes = [min(each, whole - start) for start in range(0, whole, each)]
    parts = _parts(x, axis, sizes)
    if node.optional(1) is None and not node.get("keepdims", 1):
        parts = [reshape(part, x.shape[:axis] + x.shape[axis + 1 :]) for part in parts]
    return _sequence(parts)


@operator("SequenceConstruct")
def sequence_construct(node: Operands) -> Term:
    return _sequence(node.all())


@operator("SequenceAt")
def sequence_at(node: Operands) -> Term:
    return node[0].inputs[node.integers(1)[0]]


@operator("ConcatFromSequence")
def concat_from_sequence(node: Operands) -> Term:
    parts, new = node[0].inputs, bool(node.get("new_axis"))
    axis = from_start(node.get("axis"), parts[0].rank + new)
    return building.concat([building.unsqueeze(part, axis) if new else part for part in parts], axis)


@operator("DepthToSpace")
def depth_to_space(node: Operands) -> Term:
    x, side = node[0], node.get("blocksize")
    if node.get("mode") == "CRD":
        return call("pixel_shuffle", x, factor=side)
    batch, channels, height, width = x.shape
    x = transpose(reshape(x, (batch, side, side, channels // side**2, height, width)), [0, 3, 4, 1, 5, 2])
    return reshape(x, (batch, channels // side**2, height * side, width * side))


@operator("SpaceToDepth")
def space_to_depth(node: Operands) -> Term:
    x, side = node[0], node.get("blocksize")
    batch, channels, height, width = x.shape
    x = transpose(
        reshape(x, (batch, channels, height // side, side, width // side, side)), [0, 3, 5, 1, 2, 4]
    )
    return reshape(x, (batch, channels * side**2, height // side, width // side))
