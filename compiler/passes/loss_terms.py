"""Splits a loss into its additive terms, so that an evaluation can average each over batches by its count.

`cross_entropy(a) + 0.3 * cross_entropy(b, ignore = -1)` has two. The first counts every label of `a`. The
second includes its factor, and counts the labels of `b` that are not ignored.
"""

from typing import NamedTuple

from netc.spec.ir import dims
from netc.spec.ir.graph import Value, trace
from netc.spec.ir.primitives.elementwise import Binary, cast
from netc.spec.ir.primitives.leaves import Input, Size, scalar
from netc.spec.ir.primitives.movement import Reshape
from netc.spec.ir.primitives.reductions import Average, Reduce


class Term(NamedTuple):
    mean: Value
    counted: Value


def loss_terms(loss: Value, examples: dims.Dim) -> list[Term]:
    """A term that is no mean counts the examples."""
    nodes, varying = trace([loss]), set[Value]()
    for node in nodes:
        if isinstance(node.op, Input | Size) or not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
    # What each value is multiplied by on its way into the loss. A value's readers all come before it here.
    factors, terms = {loss: scalar(1)}, []
    for y in (y for node in reversed(nodes) for y in node.outputs if y in factors):
        parts = _linear_parts(y, factors[y], varying) if y in varying else []
        for x, factor in parts:
            factors[x] = factors[x] + factor if x in factors else factor
        if not parts:
            terms.append(Term(y * factors[y], cast(_count(y) or scalar(examples))))
    return terms[::-1]


def _linear_parts(y: Value, factor: Value, varying: set[Value]) -> list[tuple[Value, Value]]:
    """The inputs that y is a weighted sum of, each with its weight times `factor`."""
    match y.op, y.node.inputs:
        case Reshape(), (x,):
            return [(x, factor)]
        case Binary("Add"), (a, b):
            return [(a, factor), (b, factor)]
        case Binary("Sub"), (a, b):
            return [(a, factor), (b, -factor)]
        case Binary("Mul"), (a, b) if a not in varying or b not in varying:
            return [(a, factor * b) if a in varying else (b, factor * a)]
        case Binary("Div"), (a, b) if b not in varying:
            return [(a, factor / b)]
    return []


def _count(y: Value) -> Value | None:
    """What y divides by, if it is a mean."""
    match y.op, y.node.inputs:
        case Average(), (_, count):
            return count
        case Binary("Div"), (_, count) if (
            isinstance(count.op, Size) or getattr(count.op, "kind", "") == "Sum"
        ):
            return count
        case Reduce("Mean"), (x,):
            # A mean of means is one mean.
            while isinstance(x.op, Reduce) and x.op.kind == "Mean":
                x = x.node.inputs[0]
            return scalar(dims.product(x.shape))
    return None
