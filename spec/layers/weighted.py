"""Convolutions, dense layers and embeddings."""

from typing import Annotated

from pydantic import Field

from netc.spec.diagnostics.diagnostic import Problem
from netc.spec.ir import dims
from netc.spec.ir.dims import Shape, Symbolic
from netc.spec.ir.graph import Value
from netc.spec.ir.primitives import convolution
from netc.spec.ir.primitives.indexing import Gather, one_hot
from netc.spec.ir.primitives.leaves import Init
from netc.spec.ir.primitives.movement import reshape
from netc.spec.ir.primitives.products import linear
from netc.spec.layers import checks
from netc.spec.layers.base import Layer, Site
from netc.spec.layers.settings import (
    Count,
    Flag,
    Margins,
    Matrix,
    Padding,
    Positive,
    Scheme,
    Sizes,
    initial_weights,
)
from netc.spec.layers.sliding import bare_window, padded, padding, pairs, per_axis


def weight_and_bias(
    site: Site,
    shape: Shape,
    scheme: Scheme,
    bias: int | None,
    given: Value | None = None,
    default: Init | None = None,
) -> list[Value]:
    """The weight, unless one is `given`, and a bias of this size unless it is None."""
    for_weight, for_bias = initial_weights(scheme, shape, default)
    if given is not None and (given.dtype, given.shape) != ("float32", shape):
        message = f"`weight` must be {dims.show(shape)} here, not {given}"
        raise Problem("shape-mismatch", message, setting="weight", about=[given])
    weight = given or site.weight("weight", shape, for_weight)
    return [weight] if bias is None else [weight, site.weight("bias", (bias,), for_bias)]


class Conv(Layer):
    """Convolution over `[N, C, L]` or `[N, C, H, W]`. Weights: `weight [filters, C / groups, ...]`, `bias`.

    `pad` is a number, one per axis, `[[top, bottom], [left, right]]`, `"valid"` (none) or `"same"`,
    which gives the size `ceil(n / stride)` and puts an odd cell at the end.
    """

    name = "conv"
    cost = 16
    filters: Count
    kernel: Sizes
    stride: Sizes = 1
    pad: Padding = 0
    dilation: Sizes = 1
    groups: Count = 1
    bias: Flag = True
    init: Scheme = "default"

    def apply(self, site: Site, x: Value) -> Value:
        checks.channels_first(self.name, x)
        channels = checks.width(self.name, x, 1)
        for count, what in ((channels, f"channels of {x}"), (self.filters, "filters")):
            if count % self.groups:
                message = f"{self.groups} groups do not divide the {count} {what}"
                raise Problem("bad-setting", message, setting="groups", about=[x])
        window = bare_window(x, self.kernel, self.stride, self.dilation)
        x, window = padded(self.name, x, window, padding(x, window, self.pad))
        shape = (self.filters, channels // self.groups, *window.kernel)
        weights = weight_and_bias(site, shape, self.init, self.filters if self.bias else None)
        return convolution.Conv(window, self.groups)(x, *weights)


class ConvTranspose(Layer):
    """Transposed convolution. Weights: `weight [C, filters, ...]`, `bias`.

    A size `n` becomes `(n - 1) * stride + kernel - 2 * pad + output_pad`. `output_pad` is below `stride`.
    """

    name = "conv_transpose"
    cost = 16
    filters: Count
    kernel: Sizes
    stride: Sizes = 1
    pad: Margins = 0
    output_pad: Margins = 0
    bias: Flag = True
    init: Scheme = "default"

    def apply(self, site: Site, x: Value) -> Value:
        checks.channels_first(self.name, x)
        window = bare_window(x, self.kernel, self.stride)._replace(pads=pairs(x, "pad", self.pad))
        extras = per_axis(x, "output_pad", self.output_pad)
        if any(extra >= stride for extra, stride in zip(extras, window.stride, strict=True)):
            raise Problem("bad-setting", "`output_pad` must be smaller than `stride`", setting="output_pad")
        axes = zip(window.covered(x.shape[2:]), window.pads, extras, strict=True)
        sizes = tuple([covered - sum(pair) + extra for covered, pair, extra in axes])
        if any(dims.is_below(size, 1) for size in sizes):
            raise Problem(
                "does-not-fit", f"`pad` crops away all of the result for {x}", setting="pad", about=[x]
            )
        shape = (x.shape[1], self.filters, *window.kernel)
        weights = weight_and_bias(site, shape, self.init, self.filters if self.bias else None)
        return convolution.ConvTranspose(window, 1, sizes)(x, *weights)


class Dense(Layer):
    """A fully connected layer on the last axis. Weights: `weight [units, in]`, `bias`.

    `weight = table` uses a `param` as the matrix. Images need `flatten` first.
    """

    name = "dense"
    units: Count
    bias: Flag = True
    init: Scheme = "default"
    weight: Matrix = None

    def apply(self, site: Site, x: Value) -> Value:
        checks.floats(self.name, x)
        if x.rank in (0, 4):
            help = "put `flatten` or `global_avgpool` before it" if x.rank else None
            message = f"`dense` acts on the last axis, so it does not take {x}"
            raise Problem("wrong-rank", message, help, about=[x])
        shape = (self.units, checks.width(self.name, x, -1) if self.weight is None else x.shape[-1])
        return linear(
            x, *weight_and_bias(site, shape, self.init, self.units if self.bias else None, self.weight)
        )


class Embedding(Layer):
    """Looks up a vector for each int64 token, on a new last axis. Weights: `weight [vocabulary, width]`.

    `weight = table` uses a `param` as the table.
    """

    name = "embedding"
    vocabulary: Count
    width: Count
    init: Scheme = "default"
    weight: Matrix = None

    def apply(self, site: Site, tokens: Value) -> Value:
        checks.integers(self.name, "tokens", tokens)
        site.require_range(tokens, "token", 0, self.vocabulary - 1)
        shape = (self.vocabulary, self.width)
        (table,) = weight_and_bias(site, shape, self.init, None, self.weight, Init("normal", 1))
        return Gather(0)(table, tokens)


class OneHot(Layer):
    """Turns each int64 token into `classes` zeros with a single one, on a new last axis."""

    name = "one_hot"
    classes: Count

    def apply(self, site: Site, tokens: Value) -> Value:
        checks.integers(self.name, "tokens", tokens)
        site.require_range(tokens, "token", 0, self.classes - 1)
        return one_hot(reshape(tokens, (*tokens.shape, 1)), self.classes, -1)


class Param(Layer):
    """`w = param([H, H])` is a trainable tensor, named after its binding. It is not applied with `->`."""

    name = "param"
    shape: Annotated[list[Positive | Symbolic], Field(description="a list of positive sizes")]
    init: Scheme = "default"
