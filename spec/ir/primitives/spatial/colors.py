"""The directions in which the colours of images vary."""

from collections.abc import Sequence

from netc.spec.ir.graph import Primitive, Type, Value, primitive
from netc.spec.ir.primitives.leaves import Constant, vector
from netc.spec.ir.primitives.movement import along, broadcast

COMPONENTS = 3
# About those of everyday photos in 0..1: brightness, red against blue, and purple against green.
_OF_PHOTOS = ((0.27, 0.27, 0.27), (0.1, 0.0, -0.1), (0.027, -0.054, 0.027))


@primitive
class ColorComponents(Primitive):
    """The main principal components of its input's pixels, as rows as long as the deviation along each.

    Training measures them and puts them in its place. Until then it stands for typical ones.
    """

    def types(self, x: Value) -> Sequence[Type]:
        return [("float32", (COMPONENTS, x.shape[1]))]

    def expand(self, x: Value) -> Value:
        if x.shape[1] == 3:
            return Constant(_OF_PHOTOS, "float32", (COMPONENTS, 3))()
        return broadcast(along(vector([_OF_PHOTOS[0][0], 0, 0]), 0, 2), (COMPONENTS, x.shape[1]))
