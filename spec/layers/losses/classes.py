"""Losses for classes that exclude each other."""

from typing import Annotated

from pydantic import Field

from netc.spec.diagnostics.diagnostic import Problem
from netc.spec.ir import dims
from netc.spec.ir.graph import Value
from netc.spec.ir.primitives.elementwise import binary, cast, unary
from netc.spec.ir.primitives.indexing import Gather, Pick, in_range, non_negative, one_hot
from netc.spec.ir.primitives.movement import along, replace_axis, reshape
from netc.spec.ir.primitives.reductions import Softmax, mean, total
from netc.spec.layers import checks
from netc.spec.layers.base import Loss, Site
from netc.spec.layers.losses import shared
from netc.spec.layers.losses.shared import Ignore
from netc.spec.layers.settings import Amount, Fraction, Small

_Weights = Annotated[list[Amount] | None, Field(description="a list of numbers from 0, one per class")]


class CrossEntropy(Loss):
    """The mean negative log-likelihood of int64 labels under the softmax of logits.

    It takes `[N, K]` with `[N]`, `[N, T, K]` with `[N, T]`, or `[N, K, H, W]` with `[N, H, W]`, and likewise
    volumes. Labels equal to `ignore` do not count; if all are, the loss is 0. With `weights`, it is the
    weighted mean, in which each label counts as much as its class.
    """

    name = "cross_entropy"
    predicts = "classes"
    smoothing: Fraction = 0
    ignore: Ignore = None
    weights: _Weights = None

    def apply(self, site: Site, logits: Value, labels: Value) -> Value:
        axis, labels, ignored = _labels(site, self.name, logits, labels, self.ignore)
        chances = Softmax(axis, True)(logits)
        picked, weights = Pick(axis)(chances, non_negative(labels)), None
        if self.weights is not None:
            table = shared.one_per_class("weights", self.weights, logits, axis)
            weights = Gather(0)(table, labels)
            picked, chances = picked * weights, chances * along(table, axis, logits.rank)
        if self.smoothing:
            picked = picked * (1 - self.smoothing) + mean(chances, [axis], keep=True) * self.smoothing
        return shared.average(-picked, ignored, weights)


class Focal(Loss):
    """`cross_entropy` with each term times `(1 - p) ** gamma`, where `p` is the probability of its label."""

    name = "focal"
    predicts = "classes"
    gamma: Amount = 2
    ignore: Ignore = None
    weights: _Weights = None

    def apply(self, site: Site, logits: Value, labels: Value) -> Value:
        axis, labels, ignored = _labels(site, self.name, logits, labels, self.ignore)
        picked = Pick(axis)(Softmax(axis, True)(logits), non_negative(labels))
        # Rounding can put a probability above 1.
        losses = -picked * unary("Relu", 1 - unary("Exp", picked)) ** self.gamma
        if self.weights is None:
            return shared.average(losses, ignored)
        weights = Gather(0)(shared.one_per_class("weights", self.weights, logits, axis), labels)
        return shared.average(losses * weights, ignored, weights)


class Dice(Loss):
    """`1 - (2 * sum(p * t) + smooth) / (sum(p + t) + smooth)`, for the softmax `p` and one-hot labels `t`.

    It takes images or sequences as `cross_entropy` does. The sums are over the pixels or steps of one example
    and class, and the mean is over all examples and classes.
    """

    name = "dice"
    predicts = "classes"
    smooth: Small = 1
    ignore: Ignore = None

    def apply(self, site: Site, logits: Value, labels: Value) -> Value:
        axis, labels, ignored = _labels(site, self.name, logits, labels, self.ignore)
        checks.ranked(self.name, logits, "logits as [N, T, K] or [N, K, H, W]", 3, 4, 5)
        classes = logits.shape[axis]
        truths = one_hot(in_range(labels, 0, classes - 1), classes, axis)
        positions = [other for other in range(1, logits.rank) if other != axis]
        return shared.dice(Softmax(axis, False)(logits), truths, ignored, positions, self.smooth)


class KlDivergence(Loss):
    """The Kullback-Leibler divergence of the softmax of logits from probabilities of the same shape.

    It is summed over the classes, which are where `cross_entropy` has them, and averaged over all else.
    To learn from another net, give it `teacher -> softmax -> detach`.
    """

    name = "kl_divergence"
    predicts = "classes"

    def apply(self, site: Site, logits: Value, probabilities: Value) -> Value:
        axis = _class_axis(site, self.name, logits)
        if probabilities.dtype != "float32":
            message = f"`kl_divergence` takes probabilities as float32, not {probabilities}"
            raise Problem("wrong-type", message, "for labels, use `cross_entropy`", about=[probabilities])
        shared.check_same_shape(self.name, logits, probabilities)
        if isinstance(op := probabilities.op, Softmax) and op.log:
            message = "`kl_divergence` takes probabilities second, not their logarithms"
            raise Problem(
                "bad-value", message, "use `softmax` in place of `log_softmax`", about=[probabilities]
            )
        site.require_range(probabilities, "probability", 0, 1)
        # A probability of 0 adds 0, not NaN. A negative one does give NaN, as it should.
        logs = unary("Log", probabilities + cast(binary("Equal", probabilities, 0)))
        return shared.average(total(probabilities * (logs - Softmax(axis, True)(logits)), [axis]))


def _class_axis(site: Site, who: str, logits: Value) -> int:
    checks.floats(who, logits)
    checks.ranked(who, logits, "logits as [N, K], [N, T, K] or [N, K, H, W]", 2, 3, 4, 5)
    shared.check_logits(site, who, logits, "softmax")
    return 2 if logits.rank == 3 else 1


def _labels(
    site: Site, who: str, logits: Value, labels: Value, ignore: int | None
) -> tuple[int, Value, Value | None]:
    """The axis of the classes, the labels with size 1 there, and where they are ignored and now 0."""
    if logits.dtype == "int64" and labels.dtype == "float32":
        raise Problem("wrong-type", f"`{who}` takes the logits first", "write `[logits, labels]`")
    axis = _class_axis(site, who, logits)
    wanted = replace_axis(logits.shape, axis)
    checks.integers(who, "class indices", labels, wanted)
    if labels.shape != wanted:
        message = f"logits {logits} need labels int64{dims.show(wanted)}, not {labels}"
        raise Problem("shape-mismatch", message, _label_advice(logits, labels), about=[logits, labels])
    if logits.shape[axis] == 1:
        help = f"for two classes, give two logits, or use `binary_{who}`"
        site.warn("untrained-weights", f"`{who}` over one class is always 0", help, [logits])
    site.require_range(labels, "label", 0, logits.shape[axis] - 1, ignore)
    return axis, *shared.without_ignored(reshape(labels, replace_axis(logits.shape, axis, 1)), ignore)


def _label_advice(logits: Value, labels: Value) -> str | None:
    if labels.shape == logits.shape:
        return "labels are the indices of classes, not one-hot vectors"
    if labels.shape == (*logits.shape[:-1], 1):
        return "labels have no axis of size 1 at the end"
    if logits.rank == 3 and labels.shape == logits.shape[::2]:
        return "the classes of a sequence come last: `transpose([0, 2, 1])`"
    if logits.rank == 3 and labels.rank == 1:
        return "for one label per sequence, give the recurrent layer `last = true`, or pool with `mean(1)`"
    return "pool the image first, with `global_avgpool`" if (logits.rank, labels.rank) == (4, 1) else None
