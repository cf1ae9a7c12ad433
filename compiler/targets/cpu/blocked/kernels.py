"""ONNX Runtime's blocked kernels, as primitives. Only sessions use them, since they are not standard ONNX.

Their tensors have the shapes of NCHW, but another order in memory. With B floats to a vector register:

    images                 [N, C / B, H, W, B]; an input of fewer than B channels is plain NCHW
    filters                [K / B, C / B, height, width, B of C, B of K]
    ... of a plain input   [K / B, C, height, width, B of K]
    ... of a depthwise     [C / B, height, width, B], which is the order of an image
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from netc.spec.ir.graph import Node, Primitive, Type, Value, Writer, primitive
from netc.spec.ir.primitives.spatial.windows import Window

_DOMAIN = "com.microsoft.nchwc"
POINTWISE = Window((1, 1), (1, 1), ((0, 0), (0, 0)), (1, 1))


class Activation(NamedTuple):
    """What a convolution applies to its result, as ONNX Runtime names it."""

    name: str
    parameters: tuple[float, ...] = ()


@primitive
class Kernel(Primitive):
    block: int


@primitive
class BlockedConv(Kernel):
    """`activation(conv(x, filters) + bias + addend)`. The addend may be left out, and the bias too."""

    window: Window
    has_bias: bool = False
    activation: Activation | None = None

    def types(self, x: Value, filters: Value, *others: Value) -> Sequence[Type]:
        return [(x.dtype, (x.shape[0], filters.shape[0], *self.window.output(x.shape[2:])))]

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        x, filters = node.inputs[:2]
        attributes: dict[str, Any] = self.window.attributes()
        attributes |= {"dilations": self.window.dilation, "group": x.shape[1] // filters.shape[1]}
        if self.activation:
            attributes["activation"] = self.activation.name
            if self.activation.parameters:
                attributes["activation_params"] = list(map(float, self.activation.parameters))
        if inputs[2:] and not self.has_bias:
            inputs = (*inputs[:2], "", inputs[2])
        return writer.op("Conv", *inputs, domain=_DOMAIN, **attributes)


@primitive
class BlockedPool(Kernel):
    """Padding never wins a maximum, and counts as zeros in an average."""

    kind: Literal["Max", "Average"]
    window: Window

    def types(self, x: Value) -> Sequence[Type]:
        return [(x.dtype, (*x.shape[:2], *self.window.output(x.shape[2:])))]

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        counts = {"count_include_pad": 1} if self.kind == "Average" else {}
        return writer.op(f"{self.kind}Pool", *inputs, domain=_DOMAIN, **self.window.attributes(), **counts)


@primitive
class BlockedUpsample(Kernel):
    """Repeats each position."""

    factors: tuple[int, ...]

    def types(self, x: Value) -> Sequence[Type]:
        return [(x.dtype, (*x.shape[:2], *[n * f for n, f in zip(x.shape[2:], self.factors, strict=True)]))]

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        return writer.op("Upsample", *inputs, domain=_DOMAIN, scales=[1, 1, *self.factors])


@primitive
class ReorderInput(Kernel):
    """From NCHW or NHWC, with whole blocks of channels, to the blocked layout."""

    channels_last: bool

    def types(self, x: Value) -> Sequence[Type]:
        return [(x.dtype, tuple(x.shape[a] for a in (0, 3, 1, 2)) if self.channels_last else x.shape)]

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        return writer.op("ReorderInput", *inputs, domain=_DOMAIN, channels_last=int(self.channels_last))


@primitive
class ReorderOutput(Kernel):
    """From the blocked layout to NCHW or NHWC. It keeps the first `channels`."""

    channels: int
    channels_last: bool

    def types(self, x: Value) -> Sequence[Type]:
        batch, _, *sizes = x.shape
        shape = (batch, *sizes, self.channels) if self.channels_last else (batch, self.channels, *sizes)
        return [(x.dtype, shape)]

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        last = int(self.channels_last)
        return writer.op("ReorderOutput", *inputs, domain=_DOMAIN, channels=self.channels, channels_last=last)


def works_by_plane(node: Node) -> bool:
    """Whether a kernel treats each block of channels of its one image by itself."""
    if isinstance(node.op, BlockedConv):
        return node.inputs[0].shape[:2] == (1, node.output.shape[1]) and node.inputs[1].shape[1] == 1
    return isinstance(node.op, BlockedPool | BlockedUpsample) and node.output.shape[0] == 1
