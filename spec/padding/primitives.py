"""The forms that batch norm and random draws take over padded steps."""

from collections.abc import Iterable

from netc.spec.ir import dims
from netc.spec.ir.dims import Dim
from netc.spec.ir.graph import Node, Value, primitive
from netc.spec.ir.primitives.elementwise import binary, unary
from netc.spec.ir.primitives.leaves import Iota
from netc.spec.ir.primitives.movement import along, reshape
from netc.spec.ir.primitives.normalization import BatchNorm
from netc.spec.ir.primitives.random import Uniform, scramble
from netc.spec.ir.primitives.reductions import total


class MaskedBatchNorm(BatchNorm):
    """Its last input is 1 at the elements that count for the statistics, and 0 at the others."""

    def training(self, x: Value, weight: Value, bias: Value, *rest: Value) -> list[Value]:
        *stored, mask = rest
        axes = [0, *range(2, x.rank)]
        count = total(mask * dims.product(x.shape[axis] for axis in axes if mask.shape[axis] == 1))
        divisor = binary("Max", count, 1)
        average = total(x * mask, axes) / divisor
        centred = (x - along(average, 1, x.rank)) * mask
        variance = total(centred * centred, axes) / divisor
        scale = weight / unary("Sqrt", variance + self.eps)
        y = centred * along(scale, 1, x.rank) + along(bias, 1, x.rank)
        return [y, *self.updated(stored, average, variance, divisor - 1)]


@primitive
class GridUniform(Uniform):
    """Numbers that depend on their indices along the first `axes` axes, but not on those axes' sizes.

    Uniform's own numbers are so only for the first two.
    """

    axes: int = 3

    def expand(self, seed: Value, first_row: Value) -> Value:
        rows = Iota(self.shape[0])() + first_row
        for size in self.shape[1 : self.axes - 1]:
            rows = reshape(along(scramble(rows), 0, 2) + Iota(size)(), [rows.shape[0] * size])
        draw = Uniform((*rows.shape, *self.shape[self.axes - 1 :]), self.salt, short_rows=False)
        return reshape(draw(seed, rows - Iota(rows.shape[0])()), self.shape)

    def across(self, node: Node) -> Iterable[Dim]:
        return self.shape[1:]
