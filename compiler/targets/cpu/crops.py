"""Mirrors and crops large images in a Scan over the batch, with one Slice for each image.

The general form gathers rows and then columns of the whole batch, and transposes it twice. Here an image is
copied once, and only a mirrored one is also transposed, reversed row by row and transposed back, while it is
in the cache. A Slice that steps backwards along a row would copy one number at a time.
"""

from collections.abc import Sequence

import numpy as np

from netc.compiler.passes.constant_folding import array
from netc.compiler.passes.rewrite import Results, rewrite
from netc.spec.ir.graph import Graph, Node, Primitive, Type, Value, Writer, primitive
from netc.spec.ir.primitives.elementwise import binary, cast
from netc.spec.ir.primitives.indexing import Gather
from netc.spec.ir.primitives.movement import reshape, split, swap_axes
from netc.spec.ir.primitives.scan import scan
from netc.spec.ir.primitives.spatial.resampling import Resample, extent

# On fewer pixels, a step of the Scan costs more than it saves.
_FEWEST_PIXELS = 4096


@primitive
class _Window(Primitive):
    """A part of an image [C, H, W], from a start to a stop, each as (x, y)."""

    size: tuple[int, int]

    def types(self, image: Value, *others: Value) -> Sequence[Type]:
        return [(image.dtype, (image.shape[0], *self.size))]

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        return writer.op("Slice", *inputs, writer.sizes([2, 1]))


@primitive
class _MirroredWindow(_Window):
    """The same, with left and right swapped if a last input is true."""

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        window = _Window(self.size)(*node.inputs[:-1])
        mirrored = swap_axes(Gather(1)(swap_axes(window), array(np.arange(self.size[1])[::-1])))
        # A copy fills the batch's memory, which is in no cache, much faster than a transpose does.
        mirrored = _Window(self.size)(mirrored, array(np.zeros(2, int)), array(np.array(self.size[::-1])))
        then, otherwise = writer.body([], [mirrored]), writer.body([], [window])
        return writer.op("If", inputs[-1], then_branch=then, else_branch=otherwise)


def slice_crops(graph: Graph) -> Graph:
    def rule(node: Node, inputs: list[Value]) -> Results:
        op = node.op
        if not (isinstance(op, Resample) and op.stays_inside and set(op.moves) == {"pixels"}):
            return None
        height, width = op.size
        if not (isinstance(height, int) and isinstance(width, int) and height * width >= _FEWEST_PIXELS):
            return None
        x, *moves = inputs
        # Where the two ends of the result's top row come from.
        ends = array(np.array([[1 - width, width - 1], [1 - height, 1 - height]]) / 2)
        left, right = (reshape(y, (x.shape[0], 2)) for y in split(op.sources(ends, moves), [1, 1], 2))
        start = binary("Min", left, right) + (extent(*x.shape[2:]) - 1) / 2
        is_mirrored = binary("Less", split(right - left, [1, 1], 1)[0], 0)
        each = [x, cast(start, "int64"), cast(start + extent(height, width), "int64"), is_mirrored]
        return scan(lambda _, items: ([], [_MirroredWindow((height, width))(*items)]), [], each)[1]

    return rewrite(graph, rule) if any(isinstance(node.op, Resample) for node in graph.nodes()) else graph
