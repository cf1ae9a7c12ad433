"""Convolutions, dense layers and embeddings."""

from typing import Annotated

from pydantic import Field

from netc.spec.diagnostics.diagnostic import Problem
from netc.spec.ir import dims
from netc.spec.ir.dims import Shape
from netc.spec.ir.graph import Value
from netc.spec.ir.primitives.elementwise import ByMode, Detach, binary, where
from netc.spec.ir.primitives.indexing import Gather, in_range, non_negative, one_hot
from netc.spec.ir.primitives.leaves import Init
from netc.spec.ir.primitives.movement import reshape, swap_axes
from netc.spec.ir.primitives.products import linear
from netc.spec.ir.primitives.spatial import convolution
from netc.spec.layers import checks
from netc.spec.layers.base import Layer, Site
from netc.spec.layers.settings import (
    Axis,
    Count,
    Flag,
    Margins,
    Matrix,
    Padding,
    Scheme,
    Sizes,
    initial_weights,
)
from netc.spec.layers.spatial.sliding import bare_window, padded, padding, pairs, per_axis


def weight_and_bias(
    site: Site,
    shape: Shape,
    scheme: Scheme,
    bias: int | None,
    given: Value | None = None,
    transposed: bool = False,
) -> list[Value]:
    """The weight, unless one is `given`, and a bias of this size unless it is None."""
    for_weight, for_bias = initial_weights(scheme, shape)
    stored = shape[::-1] if transposed else shape
    weight = site.weight("weight", stored, for_weight) if given is None else _given_matrix(given, stored)
    weight = swap_axes(weight) if transposed else weight
    return [weight] if bias is None else [weight, site.weight("bias", (bias,), for_bias)]


def _given_matrix(given: Value, shape: Shape) -> Value:
    if (given.dtype, given.shape) != ("float32", shape):
        message = f"`weight` must be {dims.show(shape)} here, not {given}"
        raise Problem("shape-mismatch", message, setting="weight", about=[given])
    return given


def _channels(who: str, x: Value, filters: int, groups: int) -> int:
    """The channels of a convolution's input."""
    checks.channels_first(who, x)
    channels = checks.width(who, x, 1)
    for count, what in ((channels, f"channels of {x}"), (filters, "filters")):
        if count % groups:
            message = f"{groups} groups do not divide the {count} {what}"
            raise Problem("bad-setting", message, setting="groups", about=[x])
    return channels


class Conv(Layer):
    """Convolution over `[N, C, L]`, `[N, C, H, W]` or `[N, C, D, H, W]`.

    Weights: `weight [filters, C / groups, ...]`, `bias`.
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
        channels = _channels(self.name, x, self.filters, self.groups)
        window = bare_window(x, self.kernel, self.stride, self.dilation)
        x, window = padded(self.name, x, window, padding(x, window, self.pad))
        shape = (self.filters, channels // self.groups, *window.kernel)
        weights = weight_and_bias(site, shape, self.init, self.filters if self.bias else None)
        return convolution.Conv(window, self.groups)(x, *weights)


class ConvTranspose(Layer):
    """Transposed convolution. Weights: `weight [C, filters / groups, ...]`, `bias`.

    A size `n` becomes `(n - 1) * stride + dilation * (kernel - 1) + 1 - 2 * pad + output_pad`.
    `output_pad` is below `stride`.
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
    dilation: Sizes = 1
    groups: Count = 1

    def apply(self, site: Site, x: Value) -> Value:
        channels = _channels(self.name, x, self.filters, self.groups)
        window = bare_window(x, self.kernel, self.stride, self.dilation)._replace(
            pads=pairs(x, "pad", self.pad)
        )
        extras = per_axis(x, "output_pad", self.output_pad)
        if any(extra >= stride for extra, stride in zip(extras, window.stride, strict=True)):
            raise Problem("bad-setting", "`output_pad` must be smaller than `stride`", setting="output_pad")
        axes = zip(window.covered(x.shape[2:]), window.pads, extras, strict=True)
        sizes = tuple([covered - sum(pair) + extra for covered, pair, extra in axes])
        if any(dims.is_below(size, 1) for size in sizes):
            raise Problem(
                "does-not-fit", f"`pad` crops away all of the result for {x}", setting="pad", about=[x]
            )
        shape = (channels, self.filters // self.groups, *window.kernel)
        weights = weight_and_bias(site, shape, self.init, self.filters if self.bias else None)
        return convolution.ConvTranspose(window, self.groups, sizes)(x, *weights)


class Dense(Layer):
    """A fully connected layer along `axis`. Weights: `weight [units, in]`, `bias`.

    Images need `flatten` first, or else must name the axis. `weight = table` uses a `param` as the matrix.
    With `transposed`, the matrix is `[in, units]`, as in GPT-2.
    """

    name = "dense"
    units: Count
    bias: Flag = True
    init: Scheme = "default"
    weight: Matrix = None
    axis: Axis = -1
    transposed: Flag = False

    def apply(self, site: Site, x: Value) -> Value:
        checks.floats(self.name, x)
        checks.last_axis_is_meant(self, x, "put `flatten` or `global_avgpool` before it")
        axis = checks.axis_of(x, self.axis)
        shape = (self.units, checks.width(self.name, x, self.axis) if self.weight is None else x.shape[axis])
        matrix, *bias = weight_and_bias(
            site, shape, self.init, self.units if self.bias else None, self.weight, transposed=self.transposed
        )
        if axis == 1 and x.rank == 4:
            # A convolution reads the channels where they are.
            return convolution.Conv(bare_window(x, 1, 1), 1)(x, reshape(matrix, (*shape, 1, 1)), *bias)
        return swap_axes(linear(swap_axes(x, axis), matrix, *bias), axis)


class Embedding(Layer):
    """Looks up a vector for each int64 token, on a new last axis. Weights: `weight [vocabulary, width]`.

    `weight = table` uses a `param` as the table. The vector of the token `padding` starts as zeros, and
    looking it up gives it no gradient. A `reversible` embedding also turns vectors into one logit for each
    token, by the same table: bind it with `shared` to tie a language model's output to its input.
    """

    name = "embedding"
    vocabulary: Count
    width: Count
    init: Scheme = "default"
    weight: Matrix = None
    padding: Annotated[int | None, Field(ge=0, description="a token or none")] = None
    reversible: Flag = False

    def apply(self, site: Site, x: Value) -> Value:
        if self.reversible and x.dtype == "float32":
            if x.shape[-1:] != (self.width,):
                message = f"this `embedding` turns vectors of width {self.width} into logits, not {x}"
                raise Problem("shape-mismatch", message, about=[x])
            return linear(x, self._table(site))
        checks.integers(self.name, "tokens", x)
        site.require_range(x, "token", 0, self.vocabulary - 1)
        vectors = Gather(0)(self._table(site), non_negative(x))
        if self.padding is None:
            return vectors
        is_padding = reshape(binary("Equal", x, self.padding), (*x.shape, 1))
        return ByMode()(where(is_padding, Detach()(vectors), vectors), vectors)

    def _table(self, site: Site) -> Value:
        shape = (self.vocabulary, self.width)
        if self.padding is not None and self.padding >= self.vocabulary:
            message = f"`padding` must be a token, from 0 to {self.vocabulary - 1}, not {self.padding}"
            raise Problem("bad-setting", message, setting="padding")
        if self.weight is not None:
            return _given_matrix(self.weight, shape)
        # As logits, products with a table of deviation 1 would start far too large.
        default = Init("normal", 0.02 if self.reversible else 1)
        init = initial_weights(self.init, shape, default)[0]
        return site.weight("weight", shape, init._replace(zero_row=self.padding))


class OneHot(Layer):
    """Turns each int64 token into `classes` zeros with a single one, on a new last axis."""

    name = "one_hot"
    classes: Count

    def apply(self, site: Site, tokens: Value) -> Value:
        checks.integers(self.name, "tokens", tokens)
        site.require_range(tokens, "token", 0, self.classes - 1)
        tokens = in_range(tokens, 0, self.classes - 1)
        return one_hot(reshape(tokens, (*tokens.shape, 1)), self.classes, -1)
