"""Convolution and its two gradients. Each is a primitive, so that a target can lower all three."""

from collections.abc import Iterable, Sequence

from netc.spec.ir import dims
from netc.spec.ir.dims import Dim, Shape
from netc.spec.ir.graph import Gradients, Node, Primitive, Type, Value, Writer, primitive
from netc.spec.ir.primitives.movement import along, crop, pad, reshape, swap_axes, transpose
from netc.spec.ir.primitives.reductions import total
from netc.spec.ir.primitives.spatial.windows import Window, spatial


def _bias_gradients(g: Value, bias: Sequence[Value]) -> list[Value]:
    return [total(g, [0, *range(2, g.rank)]) for _ in bias]


@primitive
class Conv(Primitive):
    """Inputs: x, kernels [filters, channels / groups, ...] and perhaps a bias."""

    window: Window
    groups: int

    def types(self, x: Value, kernels: Value, *bias: Value) -> Sequence[Type]:
        return [(x.dtype, (x.shape[0], kernels.shape[0], *self.window.output(x.shape[2:])))]

    def gradient(self, node: Node, g: Value) -> Gradients:
        x, kernels, *bias = node.inputs
        return [
            ConvTranspose(self.window, self.groups, x.shape[2:])(g, kernels),
            ConvKernels(self.window, self.groups)(x, g),
            *_bias_gradients(g, bias),
        ]

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        window = self.window
        return writer.op("Conv", *inputs, **window.attributes(), dilations=window.dilation, group=self.groups)

    def across(self, node: Node) -> Iterable[Dim]:
        return node.inputs[0].shape[1:]

    def macs(self, node: Node) -> Dim:
        return dims.product(node.output.shape + node.inputs[1].shape[1:])


@primitive
class ConvTranspose(Primitive):
    """The gradient of Conv's input, which has these spatial `sizes`. Takes kernels as Conv does."""

    window: Window
    groups: int
    sizes: Shape

    def types(self, x: Value, kernels: Value, *bias: Value) -> Sequence[Type]:
        return [(x.dtype, (x.shape[0], kernels.shape[1] * self.groups, *self.sizes))]

    def gradient(self, node: Node, g: Value) -> Gradients:
        x, kernels, *bias = node.inputs
        return [
            Conv(self.window, self.groups)(g, kernels),
            ConvKernels(self.window, self.groups)(g, x),
            *_bias_gradients(g, bias),
        ]

    def _output_padding(self, x: Value) -> list[Dim]:
        axes = zip(self.sizes, self.window.pads, self.window.covered(x.shape[2:]), strict=True)
        return [size + before + after - covered for size, (before, after), covered in axes]

    def emits(self, node: Node) -> bool:
        # CUDA has no kernel for uneven pads.
        return self.window.even and all(isinstance(n, int) for n in self._output_padding(node.inputs[0]))

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        return writer.op(
            "ConvTranspose",
            *inputs,
            **self.window.attributes(),
            dilations=self.window.dilation,
            group=self.groups,
            output_padding=self._output_padding(node.inputs[0]),
        )

    def expand(self, x: Value, kernels: Value, *bias: Value) -> Value:
        window = self.window
        y = ConvTranspose(window.unpadded(), self.groups, window.covered(x.shape[2:]))(x, kernels)
        # Up to stride - 1 cells at the end were never read, so they get zeros.
        y = pad(
            y,
            spatial(
                (0, max(0, s - 1 - after)) for s, (_, after) in zip(window.stride, window.pads, strict=True)
            ),
        )
        y = crop(
            y, spatial((before, before + n) for n, (before, _) in zip(self.sizes, window.pads, strict=True))
        )
        return y + along(bias[0], 1, y.rank) if bias else y

    across = Conv.across

    def macs(self, node: Node) -> Dim:
        return dims.product(node.inputs[0].shape + node.inputs[1].shape[1:])


@primitive
class ConvKernels(Primitive):
    """The gradient of Conv's kernels, from its input and its result's gradient."""

    window: Window
    groups: int

    def types(self, x: Value, g: Value) -> Sequence[Type]:
        return [(x.dtype, (g.shape[1], x.shape[1] // self.groups, *self.window.kernel))]

    def expand(self, x: Value, g: Value) -> Value:
        # A convolution of x by g, with batch and channels trading places.
        batch, channels, *sizes = x.shape
        x = reshape(x, (batch, self.groups, channels // self.groups, *sizes))
        x = transpose(x, [2, 1, 0, *range(3, x.rank)])
        x = reshape(x, (channels // self.groups, self.groups * batch, *sizes))
        window = self.window
        y = _Correlate(window.dilation, window.pads, window.stride, self.groups)(x, swap_axes(g, 0, 1))
        return swap_axes(crop(y, spatial((0, k) for k in window.kernel)), 0, 1)

    def macs(self, node: Node) -> Dim:
        return dims.product(node.inputs[1].shape + node.output.shape[1:])


@primitive
class _Correlate(Primitive):
    """A convolution whose kernel may have a symbolic size."""

    stride: tuple[int, ...]
    pads: tuple[tuple[int, int], ...]
    dilation: tuple[int, ...]
    groups: int

    def _window(self, kernels: Value) -> Window:
        return Window(kernels.shape[2:], self.stride, self.pads, self.dilation)  # type: ignore[arg-type]

    def types(self, x: Value, kernels: Value) -> Sequence[Type]:
        return Conv(self._window(kernels), self.groups).types(x, kernels)

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        attributes = self._window(node.inputs[1]).attributes()
        del attributes["kernel_shape"]
        return writer.op("Conv", *inputs, **attributes, dilations=self.dilation, group=self.groups)
