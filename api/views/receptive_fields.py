"""How many cells of the input image or signal one cell of a result depends on."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Literal, NamedTuple

from netc.spec.ir.graph import Node, Value
from netc.spec.ir.primitives.elementwise import Elementwise
from netc.spec.ir.primitives.movement import Broadcast, Concat, Pad, Slice, Split
from netc.spec.ir.primitives.products import Linear
from netc.spec.ir.primitives.reductions import Reduce, Softmax
from netc.spec.ir.primitives.spatial.convolution import Conv, ConvTranspose
from netc.spec.ir.primitives.spatial.pooling import Pool, Upsample

# Normalisation does not count as seeing, by the usual convention.
_LOCAL_LAYERS = ("batchnorm", "groupnorm", "instancenorm", "layernorm", "lrn", "dropout", "drop_path")


class Axis(NamedTuple):
    """The field's width, and the distance between the fields of neighbouring cells, in input cells."""

    size: Fraction
    jump: Fraction


# A field is "lost" once the spatial axes are rearranged, until a step reads all of them.
Field = tuple[Axis, ...] | Literal["all", "lost"]


def receptive_fields(nodes: Sequence[Node]) -> dict[Value, list[int] | Literal["all"]]:
    """The field of each value that lies behind a convolution or pool."""
    fields: dict[Value, Field] = {}
    for node in nodes:
        if field := _field(node, [fields[value] for value in node.inputs if value in fields]):
            fields |= dict.fromkeys(node.outputs, field)
    return {
        value: field if field == "all" else [math.ceil(axis.size) for axis in field]
        for value, field in fields.items()
        if field != "lost"
    }


def _field(node: Node, incoming: list[Field]) -> Field | None:
    op = node.op
    if "all" in incoming:
        return "all"
    if incoming and isinstance(op, Linear) and node.output.rank == 2:
        return "all"
    known = [field for field in incoming if isinstance(field, tuple)]
    if "lost" in incoming or len({len(field) for field in known}) > 1:
        return "lost"
    widest = tuple(
        Axis(max(axis.size for axis in axes), min(axis.jump for axis in axes))
        for axes in zip(*known, strict=True)
    )
    if isinstance(op, Conv | Pool | ConvTranspose | Upsample):
        return _windowed(op, widest or (Axis(Fraction(1), Fraction(1)),) * (node.output.rank - 2))
    if not widest:
        return None
    if isinstance(op, Reduce) and set(range(2, 2 + len(widest))) <= set(op.axes):
        return "all"
    return widest if _is_local(node) else "lost"


def _windowed(op: Conv | Pool | ConvTranspose | Upsample, field: tuple[Axis, ...]) -> tuple[Axis, ...]:
    if isinstance(op, Upsample):
        windows = [(1 + (op.interpolate and factor > 1), Fraction(1, factor)) for factor in op.factors]
    else:
        pairs = zip(op.window.reach, op.window.stride, strict=True)
        windows = [
            (math.ceil(reach / stride), Fraction(1, stride))
            if isinstance(op, ConvTranspose)
            else (reach, Fraction(stride))
            for reach, stride in pairs
        ]
    return tuple(
        Axis(size + (cells - 1) * jump, jump * stride)
        for (size, jump), (cells, stride) in zip(field, windows, strict=True)
    )


def _is_local(node: Node) -> bool:
    match node.op:
        case Elementwise() | Concat() | Split() | Slice() | Pad() | Broadcast():
            return True
        case Softmax(axis=1) | Reduce(axes=(1,), keep=True):
            return True
    return node.origin is not None and node.origin.title in _LOCAL_LAYERS
