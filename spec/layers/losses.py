"""Losses. Each takes `[prediction, target]` and gives the mean as a scalar."""

from typing import Annotated

from pydantic import Field

from netc.spec.diagnostics.diagnostic import Problem
from netc.spec.ir import dims
from netc.spec.ir.graph import Value
from netc.spec.ir.primitives.elementwise import Unary, binary, cast, unary, where
from netc.spec.ir.primitives.indexing import Pick
from netc.spec.ir.primitives.leaves import scalar
from netc.spec.ir.primitives.movement import Reshape, Slice, Transpose, replace_axis, reshape
from netc.spec.ir.primitives.reductions import Average, Softmax, mean, total
from netc.spec.layers import checks
from netc.spec.layers.base import Loss, Site
from netc.spec.layers.settings import Fraction

_MOST_MOVES = 8


def _average(losses: Value, count: Value | None = None) -> Value:
    return Average()(total(losses), count or scalar(dims.product(losses.shape)))


def _source(x: Value) -> Value:
    """What x is a rearrangement of."""
    for _ in range(_MOST_MOVES):
        if isinstance(x.op, Reshape | Transpose | Slice):
            x = x.node.inputs[0]
    return x


class CrossEntropy(Loss):
    """The mean negative log-likelihood of int64 labels under the softmax of logits.

    It takes `[N, K]` with `[N]`, `[N, T, K]` with `[N, T]`, or `[N, K, H, W]` with `[N, H, W]`.
    Labels equal to `ignore` do not count; if all are, the loss is 0.
    """

    name = "cross_entropy"
    predicts = "classes"
    smoothing: Fraction = 0
    ignore: Annotated[int | None, Field(description="an integer or none")] = None

    def apply(self, site: Site, logits: Value, labels: Value) -> Value:
        if logits.dtype == "int64" and labels.dtype == "float32":
            raise Problem("wrong-type", "`cross_entropy` takes the logits first", "write `[logits, labels]`")
        checks.floats(self.name, logits)
        checks.ranked(self.name, logits, "logits as [N, K], [N, T, K] or [N, K, H, W]", 2, 3, 4)
        axis = 2 if logits.rank == 3 else 1
        wanted = replace_axis(logits.shape, axis)
        checks.integers(self.name, "class indices", labels, wanted)
        if labels.shape != wanted:
            message = f"logits {logits} need labels int64{dims.show(wanted)}, not {labels}"
            raise Problem("shape-mismatch", message, _label_advice(logits, labels), about=[logits, labels])
        if logits.shape[axis] == 1:
            help = "for two classes, give two logits, or use `binary_cross_entropy`"
            site.warn("untrained-weights", "`cross_entropy` over one class is always 0", help, [logits])
        if isinstance(op := _source(logits).op, Softmax) and not op.log:
            message = "`cross_entropy` takes logits, and applies a softmax of its own"
            site.warn(
                "double-softmax", message, "give the loss the tensor from before `softmax`", [_source(logits)]
            )
        site.require_range(labels, "label", 0, logits.shape[axis] - 1, self.ignore)

        labels = reshape(labels, replace_axis(logits.shape, axis, 1))
        ignored = None if self.ignore is None else binary("Equal", labels, self.ignore)
        chances = Softmax(axis, True)(logits)
        picked = Pick(axis)(chances, where(ignored, 0, labels) if ignored else labels)
        if self.smoothing:
            picked = picked * (1 - self.smoothing) + mean(chances, [axis], keep=True) * self.smoothing
        if ignored is None:
            return _average(-picked)
        return _average(where(ignored, 0, -picked), total(1 - cast(ignored)))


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


class _Pointwise(Loss):
    def apply(self, site: Site, prediction: Value, target: Value) -> Value:
        checks.floats(self.name, prediction)
        if prediction.shape != target.shape:
            message = f"`{self.name}` needs equal shapes, not {prediction} and {target}"
            help = (
                "drop the last axis with `select(-1, 0)`" if prediction.shape == (*target.shape, 1) else None
            )
            raise Problem("shape-mismatch", message, help, about=[prediction, target])
        return _average(self.losses(site, prediction, target))

    def losses(self, site: Site, prediction: Value, target: Value) -> Value:
        raise NotImplementedError


class BinaryCrossEntropy(_Pointwise):
    """The mean cross-entropy of targets in 0..1 under the sigmoid of logits of the same shape."""

    name = "binary_cross_entropy"
    predicts = "labels"

    def losses(self, site: Site, prediction: Value, target: Value) -> Value:
        if isinstance(op := _source(prediction).op, Unary) and op.name == "Sigmoid":
            message = "`binary_cross_entropy` takes logits, and applies a sigmoid of its own"
            site.warn(
                "double-softmax",
                message,
                "give the loss the tensor from before `sigmoid`",
                [_source(prediction)],
            )
        site.require_range(target, "label" if target.dtype == "int64" else "probability", 0, 1)
        return unary("Softplus", prediction) - prediction * cast(target)


class Mse(_Pointwise):
    """The mean squared difference of two tensors of one shape."""

    name = "mse"

    def losses(self, site: Site, prediction: Value, target: Value) -> Value:
        return (prediction - cast(target)) ** 2


class Mae(_Pointwise):
    """The mean absolute difference of two tensors of one shape."""

    name = "mae"

    def losses(self, site: Site, prediction: Value, target: Value) -> Value:
        return unary("Abs", prediction - cast(target))
