"""Interpolation to a size, and trading channels for cells.

Interpolating along one axis is a product with a matrix [new size, old size], which gives its gradient too.
"""

from collections.abc import Iterable, Sequence

from netc.spec.ir.dims import Dim, Shape
from netc.spec.ir.graph import Node, Primitive, Type, Value, Writer, primitive
from netc.spec.ir.primitives.elementwise import binary, cast, unary
from netc.spec.ir.primitives.indexing import one_hot
from netc.spec.ir.primitives.leaves import Iota, scalar
from netc.spec.ir.primitives.movement import along, reshape, transpose
from netc.spec.ir.primitives.products import matmul
from netc.spec.ir.primitives.spatial.pooling import linear_shares, mix_cells

# The one parameter of the cubic kernel, as in PyTorch and OpenCV.
_CUBIC = -0.75


@primitive
class Resize(Primitive):
    """Linear or cubic interpolation, without antialiasing."""

    sizes: Shape
    cubic: bool
    align_corners: bool

    def types(self, x: Value) -> Sequence[Type]:
        return [(x.dtype, (*x.shape[:2], *self.sizes))]

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        return writer.op(
            "Resize",
            *inputs,
            "",
            "",
            writer.sizes(node.output.shape),
            mode="cubic" if self.cubic else "linear",
            coordinate_transformation_mode="align_corners" if self.align_corners else "half_pixel",
        )

    def expand(self, x: Value) -> Value:
        shares = _cubic_shares if self.cubic else linear_shares
        sizes = zip(x.shape[2:], self.sizes, strict=True)
        return mix_cells(x, [shares(self._middles(old, new), old) for old, new in sizes])

    def _middles(self, old: Dim, new: Dim) -> Value:
        """Where each new cell lies, counted in old cells."""
        cells = cast(Iota(new)())
        if self.align_corners:
            return cells * (old - 1) / binary("Max", scalar(new - 1), 1)
        return (cells + 0.5) * old / new - 0.5

    def across(self, node: Node) -> Iterable[Dim]:
        return [*node.inputs[0].shape[2:], *self.sizes]


def _cubic_shares(middles: Value, size: Dim) -> Value:
    # The kernel reaches two cells past each end, and reads the edge's cell there.
    cells = Iota(size + 4)() - 2
    distance = unary("Abs", along(middles, 0, 2) - cast(cells))
    near, far = binary("Min", distance, 1), binary("Min", binary("Max", distance, 1), 2)
    # Each of the kernel's two pieces is 0 at a distance of 1, and the outer one also at 2.
    shares = ((_CUBIC + 2) * near - (_CUBIC + 3)) * near * near + 1 + _CUBIC * (far - 1) * (far - 2) ** 2
    inside = binary("Min", binary("Max", cells, 0), size - 1)
    return matmul(shares, one_hot(along(inside, 0, 2), size, 1))


@primitive
class PixelShuffle(Primitive):
    """From [N, C * factor², H, W] to [N, C, H * factor, W * factor]."""

    factor: int

    def types(self, x: Value) -> Sequence[Type]:
        batch, channels, height, width = x.shape
        return [(x.dtype, (batch, channels // self.factor**2, height * self.factor, width * self.factor))]

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        return writer.op("DepthToSpace", *inputs, blocksize=self.factor, mode="CRD")

    def expand(self, x: Value) -> Value:
        shape = self.types(x)[0][1]
        cells = reshape(x, (*shape[:2], self.factor, self.factor, *x.shape[2:]))
        return reshape(transpose(cells, [0, 1, 4, 2, 5, 3]), shape)

    def across(self, node: Node) -> Iterable[Dim]:
        return node.inputs[0].shape[1:]
