"""The settings, checks and arithmetic that several losses share."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from netc.spec.diagnostics.diagnostic import Problem
from netc.spec.ir import dims
from netc.spec.ir.graph import Value
from netc.spec.ir.primitives.elementwise import Unary, binary, cast, where
from netc.spec.ir.primitives.leaves import scalar, vector
from netc.spec.ir.primitives.movement import Reshape, Slice, Transpose
from netc.spec.ir.primitives.reductions import Average, Softmax, total
from netc.spec.layers import checks
from netc.spec.layers.base import Site

Ignore = Annotated[int | None, Field(description="an integer or none")]
_MOST_MOVES = 8


def average(losses: Value, ignored: Value | None = None, weights: Value | None = None) -> Value:
    """The sum of the losses that count, over their number or their weights.

    Sum and count stay apart in `Average`, so that a batch can be split between threads.
    """
    if ignored is None:
        return Average()(total(losses), total(weights) if weights else scalar(dims.product(losses.shape)))
    return Average()(
        total(where(ignored, 0, losses)), total(where(ignored, 0, weights) if weights else 1 - cast(ignored))
    )


def without_ignored(target: Value, ignore: int | None) -> tuple[Value, Value | None]:
    """The target with 0 in place of `ignore`, and those places."""
    if ignore is None:
        return target, None
    ignored = binary("Equal", target, ignore)
    return where(ignored, 0, target), ignored


def check_same_shape(who: str, prediction: Value, target: Value) -> None:
    checks.floats(who, prediction)
    if prediction.shape != target.shape:
        message = f"`{who}` needs equal shapes, not {prediction} and {target}"
        help = None
        if prediction.shape == (*target.shape, 1):
            help = "drop the last axis with `select(-1, 0)`"
        elif prediction.shape == (*target.shape[:1], 1, *target.shape[1:]):
            help = "drop the channel axis with `squeeze(1)`"
        raise Problem("shape-mismatch", message, help, about=[prediction, target])


def check_logits(site: Site, who: str, logits: Value, function: str) -> None:
    """Warns if the loss's own `function`, softmax or sigmoid, has been applied already."""
    x = logits
    for _ in range(_MOST_MOVES):
        if isinstance(x.op, Reshape | Transpose | Slice):
            x = x.node.inputs[0]
    match function, x.op:
        case ("softmax", Softmax(log=False)) | ("sigmoid", Unary("Sigmoid")):
            message = f"`{who}` takes logits, and applies a {function} of its own"
            site.warn("double-softmax", message, f"give the loss the tensor from before `{function}`", [x])


def one_per_class(setting: str, numbers: Sequence[float], logits: Value, axis: int) -> Value:
    if len(numbers) != logits.shape[axis]:
        message = (
            f"`{setting}` has {len(numbers)} values, but axis {axis} of {logits} has {logits.shape[axis]}"
        )
        raise Problem("shape-mismatch", message, setting=setting, about=[logits])
    return vector([float(number) for number in numbers])


def dice(chances: Value, truths: Value, ignored: Value | None, axes: Sequence[int], smooth: float) -> Value:
    """The mean of 1 - Dice's coefficient, which is taken over `axes`."""
    if ignored is not None:
        chances, truths = where(ignored, 0, chances), where(ignored, 0, truths)
    overlap, both = total(chances * truths, axes), total(chances + truths, axes)
    return average(1 - (overlap * 2 + smooth) / (both + smooth))
