"""Normalising layers."""

from typing import Annotated

from pydantic import Field

from netc.spec.diagnostics.diagnostic import Problem
from netc.spec.ir import dims
from netc.spec.ir.dims import Dim
from netc.spec.ir.graph import Node, Value
from netc.spec.ir.primitives import normalization
from netc.spec.ir.primitives.elementwise import binary, unary
from netc.spec.ir.primitives.leaves import scalar, vector
from netc.spec.ir.primitives.movement import along, broadcast, reshape, transpose, zeros
from netc.spec.ir.primitives.reductions import mean, total
from netc.spec.layers import checks
from netc.spec.layers.base import Layer, Site
from netc.spec.layers.settings import ONES, ZEROS, Amount, Axes, Count, Epsilon, Flag, Fraction, Real, Small


def _affine(site: Site, size: Dim) -> tuple[Value, Value]:
    return site.weight("weight", (size,), ONES), site.weight("bias", (size,), ZEROS)


class BatchNorm(Layer):
    """Normalises each channel (axis 1) by the batch's statistics in training, and by running ones otherwise.

    Weights: `weight`, `bias`, `running_mean`, `running_var`.
    """

    name = "batchnorm"
    eps: Epsilon = 1e-5
    momentum: Fraction = 0.1

    def apply(self, site: Site, x: Value) -> Value:
        checks.channels_first(self.name, x, 2, 3, 4, 5)
        affine = _affine(site, checks.width(self.name, x, 1))
        stored = (
            site.statistic("running_mean", x.shape[1:2], ZEROS),
            site.statistic("running_var", x.shape[1:2], ONES),
        )
        y, average, variance = Node(
            normalization.BatchNorm(self.eps, self.momentum), [x, *affine, *stored]
        ).outputs
        site.update("running_mean", average)
        site.update("running_var", variance)
        return y


class LayerNorm(Layer):
    """Normalises along `axis`, or several, which an image must name. Weights: `weight`, `bias`.

    `axis = 1` normalises the channels of each pixel, as in ConvNeXt. `affine = false` has no weights.
    """

    name = "layernorm"
    eps: Epsilon = 1e-5
    axis: Axes = -1
    bias: Flag = True
    affine: Flag = True

    def apply(self, site: Site, x: Value) -> Value:
        axes = _normalised_axes(self, x, self.axis)
        shape = tuple([x.shape[axis] for axis in axes])
        count = dims.product(shape)
        weight = site.weight("weight", shape, ONES) if self.affine else broadcast(scalar(1), shape)
        bias = site.weight("bias", shape, ZEROS) if self.affine and self.bias else zeros(shape)
        # ONNX normalises only the last axes.
        order = [axis for axis in range(x.rank) if axis not in axes] + axes
        moved = transpose(x, order)
        rows = reshape(moved, (*moved.shape[: -len(axes)], count))
        y = normalization.Standardize(self.eps)(rows, reshape(weight, [count]), reshape(bias, [count]))
        return transpose(reshape(y, moved.shape), [order.index(axis) for axis in range(x.rank)])


def _normalised_axes(layer: Layer, x: Value, axes: int | list[int]) -> list[int]:
    checks.floats(layer.name, x)
    help = f"name the axis: `{layer.name}(axis = 1)` for each pixel's channels, or `axis = -1`"
    if isinstance(layer, LayerNorm):
        help += "; for the whole image, use `groupnorm(1)`"
    checks.last_axis_is_meant(layer, x, help)
    return sorted(checks.axes_of(x, axes))


class RmsNorm(Layer):
    """Divides by the root mean square along `axis`, which an image must name. Weights: `weight`."""

    name = "rmsnorm"
    eps: Epsilon = 1e-6
    axis: Axes = -1
    affine: Flag = True

    def apply(self, site: Site, x: Value) -> Value:
        axes = _normalised_axes(self, x, self.axis)
        y = x / unary("Sqrt", mean(x * x, axes, keep=True) + self.eps)
        if not self.affine:
            return y
        weight = site.weight("weight", tuple([x.shape[axis] for axis in axes]), ONES)
        return y * reshape(weight, [x.shape[axis] if axis in axes else 1 for axis in range(axes[0], x.rank)])


class GroupNorm(Layer):
    """Normalises each example within `groups` groups of channels. Weights: `weight`, `bias`."""

    name = "groupnorm"
    groups: Count
    eps: Epsilon = 1e-5

    def apply(self, site: Site, x: Value) -> Value:
        checks.channels_first(self.name, x, 2, 3, 4, 5)
        affine = _affine(site, checks.width(self.name, x, 1))
        if x.shape[1] % self.groups:
            message = f"{self.groups} groups do not divide the {x.shape[1]} channels of {x}"
            raise Problem("bad-setting", message, setting="groups", about=[x])
        return _in_groups(x, self.groups, self.eps, affine)


class InstanceNorm(Layer):
    """Normalises each channel of each example. With `affine`, it has the weights `weight` and `bias`."""

    name = "instancenorm"
    eps: Epsilon = 1e-5
    affine: Flag = False

    def apply(self, site: Site, x: Value) -> Value:
        checks.channels_first(self.name, x)
        channels = checks.width(self.name, x, 1)
        return _in_groups(x, channels, self.eps, _affine(site, channels) if self.affine else None)


def _in_groups(x: Value, groups: int, eps: float, affine: tuple[Value, Value] | None) -> Value:
    grouped = reshape(x, (x.shape[0], groups, dims.product(x.shape[1:]) // groups))
    y = reshape(normalization.Standardize(eps)(grouped), x.shape)
    return y * along(affine[0], 1, x.rank) + along(affine[1], 1, x.rank) if affine else y


class L2Normalize(Layer):
    """Divides by the length along `axis`, or by `eps` if that is more. An image must name its axis."""

    name = "l2_normalize"
    axis: Axes = -1
    eps: Epsilon = 1e-12

    def apply(self, site: Site, x: Value) -> Value:
        squares = total(x * x, _normalised_axes(self, x, self.axis), keep=True)
        return x / binary("Max", unary("Sqrt", squares), self.eps)


class Lrn(Layer):
    """Local response normalisation: `x / (k + alpha * mean(x²)) ** beta` over an odd `size` of channels."""

    name = "lrn"
    size: Count = 5
    alpha: Amount = 1e-4
    beta: Amount = 0.75
    k: Amount = 1

    def apply(self, site: Site, x: Value) -> Value:
        checks.channels_first(self.name, x, 3, 4)
        if self.size % 2 == 0:
            raise Problem("bad-setting", f"`size` of `lrn` must be odd, not {self.size}", setting="size")
        site.count_nodes(2 * self.size)
        return normalization.LocalResponse(self.size, float(self.alpha), float(self.beta), float(self.k))(x)


class Normalize(Layer):
    """`(x - mean) / std`, with one number or one per channel. Images enter a net as RGB or grey in 0..1."""

    name = "normalize"
    mean: Annotated[Real | list[Real], Field(description="a number, or one per channel")]
    std: Annotated[Small | list[Small], Field(description="a positive number, or one per channel")]

    def apply(self, site: Site, x: Value) -> Value:
        checks.channels_first(self.name, x, 2, 3, 4, 5)

        def per_channel(setting: str, numbers: float | list[float]) -> Value:
            if not isinstance(numbers, list):
                return scalar(numbers)
            if len(numbers) not in (1, x.shape[1]):
                message = f"`{setting}` has {len(numbers)} values, but {x} has {x.shape[1]} channels"
                raise Problem("shape-mismatch", message, setting=setting, about=[x])
            return along(vector(numbers), 1, x.rank)

        return (x - per_channel("mean", self.mean)) / per_channel("std", self.std)
