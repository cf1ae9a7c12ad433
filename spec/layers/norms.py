"""Normalising layers."""

from typing import Annotated

from pydantic import Field

from netc.spec.diagnostics.diagnostic import Problem
from netc.spec.ir import dims
from netc.spec.ir.dims import Dim
from netc.spec.ir.graph import Node, Value
from netc.spec.ir.primitives import normalization
from netc.spec.ir.primitives.leaves import scalar, vector
from netc.spec.ir.primitives.movement import along, reshape
from netc.spec.layers import checks
from netc.spec.layers.base import Layer, Site
from netc.spec.layers.settings import ONES, ZEROS, Amount, Count, Epsilon, Fraction, Real, Small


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
        checks.channels_first(self.name, x, 2, 3, 4)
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
    """Normalises the last axis. Weights: `weight`, `bias`."""

    name = "layernorm"
    eps: Epsilon = 1e-5

    def apply(self, site: Site, x: Value) -> Value:
        checks.floats(self.name, x)
        if x.rank in (0, 4):
            message = f"`layernorm` acts on the last axis, so it does not take {x}"
            raise Problem("wrong-rank", message, "for images, use `groupnorm(1)` or `batchnorm`", about=[x])
        return normalization.Standardize(self.eps)(x, *_affine(site, x.shape[-1]))


class GroupNorm(Layer):
    """Normalises each example within `groups` groups of channels. Weights: `weight`, `bias`."""

    name = "groupnorm"
    groups: Count
    eps: Epsilon = 1e-5

    def apply(self, site: Site, x: Value) -> Value:
        checks.channels_first(self.name, x, 2, 3, 4)
        weight, bias = _affine(site, checks.width(self.name, x, 1))
        if x.shape[1] % self.groups:
            message = f"{self.groups} groups do not divide the {x.shape[1]} channels of {x}"
            raise Problem("bad-setting", message, setting="groups", about=[x])
        grouped = reshape(x, (x.shape[0], self.groups, dims.product(x.shape[1:]) // self.groups))
        y = reshape(normalization.Standardize(self.eps)(grouped), x.shape)
        return y * along(weight, 1, x.rank) + along(bias, 1, x.rank)


class Lrn(Layer):
    """Local response normalisation: `x / (k + alpha * mean(x²)) ** beta` over an odd `size` of channels."""

    name = "lrn"
    size: Count = 5
    alpha: Amount = 1e-4
    beta: Amount = 0.75
    k: Amount = 1

    def apply(self, site: Site, x: Value) -> Value:
        checks.channels_first(self.name, x)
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
        checks.channels_first(self.name, x, 2, 3, 4)

        def per_channel(setting: str, numbers: float | list[float]) -> Value:
            if not isinstance(numbers, list):
                return scalar(numbers)
            if len(numbers) not in (1, x.shape[1]):
                message = f"`{setting}` has {len(numbers)} values, but {x} has {x.shape[1]} channels"
                raise Problem("shape-mismatch", message, setting=setting, about=[x])
            return along(vector(numbers), 1, x.rank)

        return (x - per_channel("mean", self.mean)) / per_channel("std", self.std)
