"""Losses for labels that are each true or false."""

from typing import Annotated

from pydantic import Field

from netc.spec.diagnostics.diagnostic import Problem
from netc.spec.ir.graph import Value
from netc.spec.ir.primitives.elementwise import cast, unary
from netc.spec.ir.primitives.leaves import scalar
from netc.spec.ir.primitives.movement import along
from netc.spec.ir.task import class_axis
from netc.spec.layers import checks
from netc.spec.layers.base import Loss, Site
from netc.spec.layers.losses import shared
from netc.spec.layers.losses.shared import Ignore
from netc.spec.layers.settings import Amount, Fraction, Small


class BinaryCrossEntropy(Loss):
    """The mean cross-entropy of targets in 0..1 under the sigmoid of logits of the same shape.

    `pos_weight` multiplies the loss of true labels. Targets equal to `ignore`, such as void pixels, do not
    count; if all are, the loss is 0.
    """

    name = "binary_cross_entropy"
    predicts = "labels"
    pos_weight: Annotated[Amount | list[Amount], Field(description="a number from 0, or one per label")] = 1
    ignore: Ignore = None

    def apply(self, site: Site, logits: Value, target: Value) -> Value:
        target, ignored = _targets(site, self.name, logits, target, self.ignore)
        if self.pos_weight == 1:
            return shared.average(_cross_entropy(logits, target), ignored)
        if_true, if_false = unary("Softplus", -logits), unary("Softplus", logits)
        return shared.average(target * self._weights(logits) * if_true + (1 - target) * if_false, ignored)

    def _weights(self, logits: Value) -> Value:
        if not isinstance(self.pos_weight, list):
            return scalar(self.pos_weight)
        axis = class_axis(logits.shape)
        if axis is None:
            message = f"{logits} has one label, so `pos_weight` must be one number"
            raise Problem("bad-setting", message, setting="pos_weight", about=[logits])
        return along(shared.one_per_class("pos_weight", self.pos_weight, logits, axis), axis, logits.rank)


class BinaryFocal(Loss):
    """`binary_cross_entropy` with each term times `(1 - p) ** gamma`, where `p` is its target's probability.

    With `alpha`, true labels are weighted by it and false ones by `1 - alpha`. RetinaNet has 0.25.
    """

    name = "binary_focal"
    predicts = "labels"
    gamma: Amount = 2
    alpha: Annotated[Fraction | None, Field(description="a number from 0 to 1, or none")] = None
    ignore: Ignore = None

    def apply(self, site: Site, logits: Value, target: Value) -> Value:
        target, ignored = _targets(site, self.name, logits, target, self.ignore)
        chances = unary("Sigmoid", logits)
        # Rounding can put the chance of a miss below 0.
        misses = unary("Relu", chances + target - 2 * chances * target)
        losses = _cross_entropy(logits, target) * misses**self.gamma
        if self.alpha is not None:
            losses *= target * (2 * self.alpha - 1) + (1 - self.alpha)
        return shared.average(losses, ignored)


class BinaryDice(Loss):
    """`dice` for the sigmoid of logits and targets in 0..1 of the same shape.

    The sums are over all values of one example or, for `[N, K, H, W]` and volumes, of one example and label.
    """

    name = "binary_dice"
    predicts = "labels"
    smooth: Small = 1
    ignore: Ignore = None

    def apply(self, site: Site, logits: Value, target: Value) -> Value:
        target, ignored = _targets(site, self.name, logits, target, self.ignore)
        checks.ranked(self.name, logits, "a mask for each example, such as [N, H, W]", 2, 3, 4, 5)
        positions = range(2 if logits.rank > 3 else 1, logits.rank)
        return shared.dice(unary("Sigmoid", logits), target, ignored, positions, self.smooth)


def _cross_entropy(logits: Value, target: Value) -> Value:
    return unary("Softplus", logits) - logits * target


def _targets(
    site: Site, who: str, logits: Value, target: Value, ignore: int | None
) -> tuple[Value, Value | None]:
    """The target as float32, and where it is ignored and now 0."""
    shared.check_same_shape(who, logits, target)
    shared.check_logits(site, who, logits, "sigmoid")
    site.require_range(target, "label" if target.dtype == "int64" else "probability", 0, 1, ignore)
    return shared.without_ignored(cast(target), ignore)
