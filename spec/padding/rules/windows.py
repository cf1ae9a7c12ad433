"""The rule for convolutions and pools.

A sequence's padding is filled with what the layer would put around the sequence alone, so the windows at its
end see the same cells. The layer's own geometry, for a size of LENGTH, gives the length of the result.
"""

from typing import NamedTuple

from netc.spec.diagnostics import limits
from netc.spec.ir.dims import Dim
from netc.spec.ir.graph import Value
from netc.spec.ir.primitives.elementwise import binary, cast
from netc.spec.ir.primitives.leaves import placeholder, scalar
from netc.spec.ir.primitives.movement import broadcast, pad, replace_axis
from netc.spec.ir.primitives.spatial import convolution, pooling
from netc.spec.ir.primitives.spatial.windows import Window
from netc.spec.layers import weighted
from netc.spec.layers.spatial import pools, sliding
from netc.spec.layers.spatial.sliding import Pads
from netc.spec.padding.axes import LENGTH, Length, Padding, Place, Tensor
from netc.spec.padding.masks import Masks, positions
from netc.spec.padding.rules.base import LayerRule, Results


class _Geometry(NamedTuple):
    window: Window
    # The cells around each axis that an average counts, and all that the windows read.
    counted: Pads
    read: Pads


class Sliding(LayerRule):
    refused = (1,)

    def label(self) -> None:
        self.x, self.y = self.step.inputs[0], self.step.outputs[0]
        self.axes = self.masked = self.resized = range(2, self.x.rank)

    def _geometry(self, alone: bool) -> _Geometry:
        """For the whole tensor, or for a sequence alone, with LENGTH cells along each axis."""
        layer, x = self.step.settings, self.x
        if alone:
            x = placeholder(x, (*x.shape[:2], *[LENGTH] * len(self.axes)))
        if isinstance(layer, weighted.Conv):
            window = sliding.bare_window(x, layer.kernel, layer.stride, layer.dilation)
            pads = sliding.padding(x, window, layer.pad)
            return _Geometry(window, pads, pads)
        assert isinstance(layer, pools.MaxPool | pools.AvgPool)
        window, asked, read = layer.geometry(x)
        if isinstance(layer, pools.MaxPool):
            return _Geometry(window, read, read)
        return _Geometry(window, asked if layer.count_pad else [(0, 0)] * len(asked), read)

    def resize(self, length: Length, axis: int) -> Length:
        window, _, read = self._geometry(alone=True)
        steps = (LENGTH + sum(read[axis - 2]) - window.reach[axis - 2]) // window.stride[axis - 2] + 1
        return length._replace(formula=Length(length.source, steps).at(length.formula))

    def apply(self, masks: Masks, *inputs: Tensor) -> Results:
        x = inputs[0].along(*self.axes)
        if not x.paddings:
            return self.again(x.value)
        whole, alone = self._geometry(alone=False), self._geometry(alone=True)
        layer, starts = self.step.settings, [before for before, _ in alone.read]
        if isinstance(layer, pools.MaxPool):
            lowest = -limits.FLOAT32
            cells, window = self._padded(masks, masks.fill(x, lowest), x.paddings, whole.read, starts, lowest)
            return masks.zero(Tensor(pooling.MaxPool(window)(cells), self.facts.of(self.y)))
        cells, window = self._padded(masks, masks.zero(x), x.paddings, whole.read, starts)
        if isinstance(layer, weighted.Conv):
            conv = next(node for node in self.nodes() if isinstance(node.op, convolution.Conv))
            return convolution.Conv(window, layer.groups)(cells, *conv.inputs[1:])
        y = pooling.AvgPool(window)(cells)
        if list(alone.counted) == list(alone.read):
            return y
        return y / binary("Max", self._counted_share(masks, x, whole, starts), 1e-9)

    def _counted_share(self, masks: Masks, x: Tensor, whole: _Geometry, starts: list[Dim]) -> Value:
        """The share of each window that an average counts, found by pooling ones."""
        batch = x.value.shape[0] if any(p.batch and p.batch.axis == 0 for p in x.paddings) else 1
        sizes = [n + sum(pair) for n, pair in zip(x.value.shape[2:], whole.counted, strict=True)]
        ones, paddings = broadcast(scalar(1), (batch, 1, *sizes)), []
        for padding in x.paddings:
            axis = padding.steps.axis
            length = padding.length._replace(formula=padding.length.formula + sum(whole.counted[axis - 2]))
            paddings.append(Padding(length, Place(axis, sizes[axis - 2]), padding.batch))
            ones *= cast(masks.real(paddings[-1], ones.shape))
        rest = [(a - c, b - d) for (a, b), (c, d) in zip(whole.read, whole.counted, strict=True)]
        starts = [start - before for start, (before, _) in zip(starts, whole.counted, strict=True)]
        cells, window = self._padded(masks, ones, paddings, rest, starts)
        return pooling.AvgPool(window)(cells)

    def _padded(
        self, masks: Masks, x: Value, paddings: list[Padding], pads: Pads, starts: list[Dim], fill: float = 0
    ) -> tuple[Value, Window]:
        """As `sliding.padded`. A strided "same" puts more or fewer cells in front, by each one's length."""
        window, pads = self._geometry(alone=False).window, list(pads)
        for padding in paddings:
            axis = padding.steps.axis
            if not isinstance(starts[axis - 2], int):
                reach, covered = window.reach[axis - 2], window.covered(self.y.shape[2:])[axis - 2]
                start = Length(padding.length.source, starts[axis - 2]).at(padding.length.formula)
                shifted = replace_axis(x.shape, axis, covered)
                steps = positions(covered, axis, x.rank) + reach - masks.ends(padding, shifted, start)
                x = masks.take(pad(x, {axis: (reach, 1)}, fill), axis, steps)
                pads[axis - 2] = (0, 0)
        return sliding.padded(self.step.title, x, window, pads, fill)
