"""Random numbers as a function of the graph's `seed` input.

ONNX's own random operators restart in each session, so a resumed run would repeat its masks.
"""

import math
from collections.abc import Iterable, Sequence

from netc.spec.ir import dims
from netc.spec.ir.dims import Dim, Shape
from netc.spec.ir.graph import Gradients, Node, Primitive, Type, Value, primitive
from netc.spec.ir.primitives.elementwise import cast, unary
from netc.spec.ir.primitives.leaves import Iota, vector
from netc.spec.ir.primitives.movement import along, concat, reshape, split
from netc.spec.ir.primitives.products import linear

_PRIME = 2**31 - 1
_ROUNDS = ((1_103_515_245, 12_345), (1_664_525_101, 1_013_904_223), (22_695_477, 908_633_941))
_BASE = 1021
# Rows up to this long get one full hash per element.
_SHORT_ROW = 16


def scramble(seed: Value) -> Value:
    """A hash of all the bits of int64 values, into 0..2^31-2."""
    return _hash(_hash(seed / _PRIME) + seed % _PRIME)


def _hash(v: Value) -> Value:
    """Opset 17 has no XOR, and no product here overflows."""
    v = v % _PRIME
    for a, c in _ROUNDS:
        v = (v * (v + a) + c) % _PRIME
    return v


@primitive
class Uniform(Primitive):
    """Numbers in (0, 1), from a seed and the index of the first row in the whole batch.

    A row's numbers depend only on that index, so splitting a batch changes nothing.
    Long rows have a resolution of 1/1021.
    """

    shape: Shape
    # Differs between the draws of one net.
    salt: int
    # Settled when the draw is made, so that fixing a symbolic size later changes no number.
    short_rows: bool | None = None

    def __post_init__(self) -> None:
        if self.short_rows is None:
            columns = dims.product(self.shape[1:])
            self.short_rows = isinstance(columns, int) and columns <= _SHORT_ROW

    def types(self, seed: Value, first_row: Value) -> Sequence[Type]:
        return [("float32", self.shape)]

    def gradient(self, node: Node, g: Value) -> Gradients:
        return None, None

    def expand(self, seed: Value, first_row: Value) -> Value:
        rows, columns = (self.shape[0] if self.shape else 1), dims.product(self.shape[1:])
        key = _hash(scramble(seed) + self.salt * 506_952_113 % _PRIME)
        row_numbers = Iota(rows)() + first_row
        if self.short_rows:
            hashes = _hash(along(row_numbers * columns, 0, 2) + Iota(columns)() + key)
            return reshape((cast(hashes % 2**23) + 0.5) / 2**23, self.shape)
        # Hashing every element would be slow. A product of hashed rows and columns is as uncorrelated.
        hashes = _hash(concat([row_numbers, Iota(columns)() + 2**30], 0) + key)
        digits = cast(along(hashes, 0, 2) / vector([1, _BASE, _BASE**2], "int64") % _BASE)
        of_rows, of_columns = split(digits, [rows, columns], 0)
        turns = linear(of_rows, of_columns, vector([0.5])) / _BASE
        return reshape(turns - unary("Floor", turns), self.shape)

    def across(self, node: Node) -> Iterable[Dim]:
        return self.shape[1:]


def to_normal(coarse: Value, fine: Value, angle: Value) -> Value:
    """Box and Muller's transform. The second uniform refines the first, so that the tails are not cut."""
    u = unary("Abs", coarse + (fine - 0.5) / _BASE - 1e-7) + 1e-12
    return unary("Sqrt", unary("Abs", unary("Log", u)) * 2) * unary("Cos", angle * (2 * math.pi))
