"""Pools, and upsampling."""

import math
from collections.abc import Iterable, Sequence

from netc.spec.ir import dims
from netc.spec.ir.dims import Dim, Shape
from netc.spec.ir.graph import Gradients, Node, Primitive, Type, Value, Writer, primitive
from netc.spec.ir.primitives.elementwise import binary, cast, unary
from netc.spec.ir.primitives.indexing import ScatterAdd
from netc.spec.ir.primitives.leaves import Iota, scalar, vector
from netc.spec.ir.primitives.movement import along, broadcast, pad, reshape, swap_axes, zeros
from netc.spec.ir.primitives.products import linear
from netc.spec.ir.primitives.spatial.convolution import ConvTranspose
from netc.spec.ir.primitives.spatial.windows import Window, spatial


@primitive
class Pool(Primitive):
    window: Window

    def types(self, x: Value) -> Sequence[Type]:
        return [(x.dtype, (*x.shape[:2], *self.window.output(x.shape[2:])))]

    def across(self, node: Node) -> Iterable[Dim]:
        return node.inputs[0].shape[2:]


class MaxPool(Pool):
    """Padding never wins."""

    def gradient(self, node: Node, g: Value) -> Gradients:
        return [MaxPoolGradient(self.window)(node.inputs[0], node.output, g)]

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        return writer.op("MaxPool", *inputs, **self.window.attributes())


class _MaxPlaces(Pool):
    """Where each maximum first stands, counted over the whole tensor."""

    def types(self, x: Value) -> Sequence[Type]:
        return [("int64", super().types(x)[0][1])]

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        return writer.ops("MaxPool", inputs, 2, **self.window.attributes())[1]


@primitive
class MaxPoolGradient(Primitive):
    """Inputs: the pool's input, its result and that result's gradient."""

    window: Window

    def expand(self, x: Value, y: Value, g: Value) -> Value:
        # MaxUnpool would overwrite where windows overlap.
        flat = [dims.product(g.shape)]
        places = reshape(_MaxPlaces(self.window)(x), flat)
        return reshape(ScatterAdd(0)(zeros([dims.product(x.shape)]), places, reshape(g, flat)), x.shape)


class AvgPool(Pool):
    """Padding counts as zeros."""

    def gradient(self, node: Node, g: Value) -> Gradients:
        return [AvgPoolGradient(self.window, node.inputs[0].shape[2:])(g)]

    def emits(self, node: Node) -> bool:
        # Older ONNX Runtimes count uneven padding wrongly.
        return self.window.even

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        return writer.op("AveragePool", *inputs, **self.window.attributes(), count_include_pad=1)

    def expand(self, x: Value) -> Value:
        return AvgPool(self.window.unpadded())(pad(x, spatial(self.window.pads)))


@primitive
class AvgPoolGradient(Primitive):
    window: Window
    sizes: Shape

    def types(self, g: Value) -> Sequence[Type]:
        return [(g.dtype, (*g.shape[:2], *self.sizes))]

    def expand(self, g: Value) -> Value:
        kernel = self.window.kernel
        shares = broadcast(scalar(1 / math.prod(kernel)), (1, 1, *kernel))
        planes = reshape(g, (g.shape[0] * g.shape[1], 1, *g.shape[2:]))
        return reshape(ConvTranspose(self.window, 1, self.sizes)(planes, shares), (*g.shape[:2], *self.sizes))


@primitive
class Upsample(Primitive):
    factors: tuple[int, ...]
    interpolate: bool

    def types(self, x: Value) -> Sequence[Type]:
        return [(x.dtype, (*x.shape[:2], *[n * f for n, f in zip(x.shape[2:], self.factors, strict=True)]))]

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        scales = writer.name(vector([1.0, 1.0, *map(float, self.factors)]))
        # The middle of each new cell lies well inside its old one, so rounding cannot pick a neighbour.
        mode = "linear" if self.interpolate else "nearest"
        return writer.op(
            "Resize", *inputs, "", scales, mode=mode, coordinate_transformation_mode="half_pixel"
        )

    def expand(self, x: Value) -> Value:
        sizes = list(zip(x.shape[2:], self.factors, strict=True))
        if self.interpolate:
            shares = [
                linear_shares((cast(Iota(n * factor)()) + 0.5) / factor - 0.5, n) for n, factor in sizes
            ]
            return mix_cells(x, shares)
        cells = reshape(x, (*x.shape[:2], *[n for size, _ in sizes for n in (size, 1)]))
        return reshape(
            broadcast(cells, (*x.shape[:2], *[n for pair in sizes for n in pair])), self.types(x)[0][1]
        )

    across = Pool.across


def linear_shares(middles: Value, size: Dim) -> Value:
    """The share of each of `size` old cells in each new one, from where the new ones lie among the old."""
    middles = binary("Min", unary("Relu", middles), size - 1)
    return unary("Relu", 1 - unary("Abs", along(middles, 0, 2) - cast(Iota(size)())))


def mix_cells(x: Value, matrices: Sequence[Value]) -> Value:
    """Applies one [new size, old size] matrix along each spatial axis."""
    for axis, matrix in enumerate(matrices, 2):
        x = swap_axes(linear(swap_axes(x, axis), matrix), axis)
    return x
