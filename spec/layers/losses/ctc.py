"""Losses for sequences of labels. There is one, connectionist temporal classification.

The labels `a b` become the states `_ a _ b _`, with blanks between them. A path starts in the first or second
state. At each step it stays, moves on by one, or skips a blank between different labels. It ends in one of
the last two. A scan over the steps carries each state's log-probability, summed over the paths that lead
there. The scan's own gradient is the backward half of the usual algorithm.
"""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Annotated

from pydantic import Field

from netc.spec.diagnostics.diagnostic import Problem
from netc.spec.ir import dims
from netc.spec.ir.graph import Value
from netc.spec.ir.primitives.elementwise import Detach, binary, cast, unary, where
from netc.spec.ir.primitives.indexing import Pick, non_negative
from netc.spec.ir.primitives.leaves import Iota, scalar
from netc.spec.ir.primitives.movement import along, broadcast, concat, crop, pad, reshape, swap_axes
from netc.spec.ir.primitives.reductions import CumSum, Softmax, total
from netc.spec.ir.primitives.scan import scan, skip_padding, within_lengths
from netc.spec.layers import checks
from netc.spec.layers.base import Loss, Site
from netc.spec.layers.losses import shared
from netc.spec.layers.settings import Flag

# The logarithm of a probability of 0. It is finite, so that the difference of two is no NaN.
_NEVER = -1e30


class Ctc(Loss):
    """The negative log-likelihood of labels `int64[N, S]` under logits `[N, T, K]`, over all alignments.

    Each example's loss is divided by its number of labels before the mean. Its labels end at the first
    `blank` or -1. `[logits, labels, lengths]` gives the steps that each example has, and a fourth tensor its
    number of labels, in PyTorch's order. Labels that do not fit into their steps make the loss infinite, or
    with `zero_infinity` add 0.
    """

    name = "ctc"
    cost = 120
    masks_padding = True
    blank: Annotated[int, Field(ge=0, description="a class")] = 0
    zero_infinity: Flag = False

    def apply(
        self,
        site: Site,
        logits: Value,
        labels: Value,
        lengths: Value | None = None,
        label_lengths: Value | None = None,
    ) -> Value:
        self._check(site, logits, labels)
        if lengths is not None:
            site.use_lengths(logits, lengths)
        counts = self._counts(site, labels, label_lengths)
        labels = where(binary("Less", Iota(labels.shape[1])(), counts), labels, self.blank)
        reached = _forward(Softmax(2, True)(logits), labels, self.blank, lengths)

        in_blank = Pick(1)(reached, counts * 2)
        in_label = Pick(1)(_moved(reached, 1), counts * 2)
        losses = -_log_sum([in_blank, in_label]) / binary("Max", cast(counts), 1)
        fits = binary("Greater", binary("Max", in_blank, in_label), _NEVER / 2)
        return shared.average(where(fits, losses, 0 if self.zero_infinity else math.inf))

    def _check(self, site: Site, logits: Value, labels: Value) -> None:
        checks.floats(self.name, logits)
        checks.ranked(self.name, logits, "logits as [N, T, K]", 3)
        checks.integers(self.name, "labels", labels)
        if labels.rank != 2 or labels.shape[0] != logits.shape[0]:
            message = f"logits {logits} need labels int64[{logits.shape[0]}, S], not {labels}"
            raise Problem("shape-mismatch", message, "the batch comes first in both", about=[logits, labels])
        if dims.is_below(logits.shape[2], self.blank + 1):
            message = f"`blank` must be one of the {logits.shape[2]} classes of {logits}, not {self.blank}"
            raise Problem("bad-setting", message, "give the blank a logit of its own", setting="blank")
        shared.check_logits(site, self.name, logits, "softmax")
        site.require_range(labels, "label", 0, logits.shape[2] - 1, -1)

    def _counts(self, site: Site, labels: Value, given: Value | None) -> Value:
        """int64[N, 1]: how many labels each example has."""
        if given is None:
            ends = binary("Or", binary("Equal", labels, self.blank), binary("Equal", labels, -1))
            before_end = binary("Equal", CumSum(1, reverse=False)(cast(ends)), 0)
            return cast(total(cast(before_end), [1], keep=True), "int64")
        checks.integers(self.name, "the numbers of labels", given)
        if given.shape != labels.shape[:1]:
            message = f"{labels} needs one number of labels per example, not {given}"
            raise Problem("shape-mismatch", message, about=[labels, given])
        site.require_range(given, "number of labels", 0, labels.shape[1])
        return along(non_negative(given), 0, 2)


def _forward(chances: Value, labels: Value, blank: int, lengths: Value | None) -> Value:
    """[N, 2 * S + 1]: each state's log-probability after the last step."""
    (batch, steps, _), count = chances.shape, labels.shape[1]
    blanks = broadcast(scalar(blank, "int64"), (batch, count, 1))
    pairs = reshape(concat([blanks, reshape(labels, blanks.shape)], 2), (batch, 2 * count))
    states = concat([pairs, broadcast(scalar(blank, "int64"), (batch, 1))], 1)
    # A state equals the one two before it if both are blanks, or if a label repeats.
    skipping = where(binary("Equal", cast(states), _moved(cast(states), 2)), _NEVER, 0)
    emitted = Pick(2)(swap_axes(chances, 0, 1), broadcast(non_negative(states), (steps, *states.shape)))

    def step(carried: list[Value], items: list[Value]) -> tuple[Sequence[Value], Sequence[Value]]:
        (before,) = carried
        after = _log_sum([before, _moved(before, 1), _moved(before, 2) + skipping]) + items[0]
        return ([after], []) if lengths is None else skip_padding(items[1], carried, [after], [])

    # Before the first step, all paths wait in the first state.
    first = broadcast(where(binary("Equal", Iota(2 * count + 1)(), 0), 0, _NEVER), states.shape)
    sequences = [emitted] if lengths is None else [emitted, within_lengths(steps, lengths)]
    return scan(step, [first], sequences)[0][0]


def _moved(x: Value, by: int) -> Value:
    """For each state, the value of the state `by` before it."""
    return pad(crop(x, {1: (0, x.shape[1] - by)}), {1: (by, 0)}, _NEVER)


def _log_sum(terms: Sequence[Value]) -> Value:
    """The logarithm of the sum of their exponentials, without overflow."""
    largest = Detach()(reduce(lambda a, b: binary("Max", a, b), terms))
    return largest + unary("Log", reduce(Value.__add__, [unary("Exp", term - largest) for term in terms]))
