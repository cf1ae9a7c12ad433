"""The geometry that convolutions and pools share."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from netc.spec.ir.dims import Dim, Shape


class Window(NamedTuple):
    """A sliding window, with one entry per spatial axis. Padding is always explicit."""

    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    pads: tuple[tuple[int, int], ...]
    dilation: tuple[int, ...]

    @property
    def reach(self) -> tuple[int, ...]:
        """How many cells the dilated kernel spans."""
        return tuple([(k - 1) * d + 1 for k, d in zip(self.kernel, self.dilation, strict=True)])

    @property
    def even(self) -> bool:
        """Whether each axis has the same padding at both ends."""
        return all(before == after for before, after in self.pads)

    def output(self, sizes: Shape) -> Shape:
        axes = zip(sizes, self.pads, self.reach, self.stride, strict=True)
        return tuple([_positions(n, sum(pair) - reach, stride) for n, pair, reach, stride in axes])

    def covered(self, outputs: Shape) -> Shape:
        """How many cells of the padded input these outputs read."""
        axes = zip(outputs, self.stride, self.reach, strict=True)
        return tuple([(n - 1) * stride + reach for n, stride, reach in axes])

    def attributes(self) -> dict[str, Any]:
        pads = [side[0] for side in self.pads] + [side[1] for side in self.pads]
        return {"kernel_shape": self.kernel, "strides": self.stride, "pads": pads}

    def unpadded(self) -> "Window":
        return self._replace(pads=((0, 0),) * len(self.kernel))


# Arithmetic on symbolic sizes is slow, and a deep net repeats the same few windows.
@lru_cache(4096)
def _positions(size: Dim, spare: int, stride: int) -> Dim:
    return (size + spare) // stride + 1


def spatial(pairs: Iterable[tuple[Dim, Dim]]) -> dict[int, tuple[Dim, Dim]]:
    """Pairs for the axes after batch and channels, as `crop` and `pad` take them."""
    return dict(enumerate(pairs, 2))
