"""Recognises two habits from other libraries that give a well-formed net, but not the one that was meant."""

from netc.spec.checker.language.values import Builtin
from netc.spec.diagnostics.diagnostic import Problem
from netc.spec.ir import dims
from netc.spec.ir.graph import Value
from netc.spec.ir.primitives.leaves import Input
from netc.spec.layers.weighted import Conv, ConvTranspose

_ON_IMAGES = ("conv", "conv_transpose", "maxpool", "avgpool", "batchnorm", "normalize", "pad")


def input_width(builtin: Builtin, x: Value) -> Problem | None:
    """PyTorch's `conv(3, 64, 3)`, which here has 3 filters, a kernel of 64 and a stride of 3."""
    layer = builtin.layer
    if not isinstance(layer, Conv | ConvTranspose) or builtin.unnamed < 3 or x.shape[1:2] != (layer.filters,):
        return None
    kernel, stride = layer.kernel, layer.stride
    # Real kernels of this size are odd, or else the stride is all or half of them.
    if not isinstance(kernel, int) or kernel < (6 if x.rank == 4 else 16) or kernel % 2:
        return None
    if (
        isinstance(stride, int)
        and (stride > 11 or kernel in (stride, 2 * stride, 4 * stride))
        and stride % 2 == 0
    ):
        return None
    message = (
        f"this `{layer.name}` has {layer.filters} filters, a kernel of {kernel} and a stride of {stride}"
    )
    help = f"input widths are inferred; for {kernel} filters, write `{layer.name}({kernel}, {stride})`"
    return Problem("input-width", message, help)


def channels_last(name: str, x: Value) -> Problem | None:
    """Keras's `[N, 224, 224, 3]` as the input of the layer `name`."""
    if not isinstance(x.op, Input) or x.rank != 4 or not x.op.name or name not in _ON_IMAGES:
        return None
    batch, height, width, channels = x.shape
    square = height == width or bool(dims.names(height))
    smallest = {1: 8 if square else None, 3: 8 if square else 32}.get(
        channels if isinstance(channels, int) else 0
    )
    if smallest is None or dims.is_below(height, smallest) or dims.is_below(width, smallest):
        return None
    help = f"channels come first: write `input {x.op.name}: {dims.show([batch, channels, height, width])}`"
    message = f"`{x.op.name}` looks channels-last: `{name}` takes its {height} for the channels"
    return Problem("channels-last", message, help, span=x.node.origin.span if x.node.origin else None)
