"""What a rule is, and the rule for operations that have none of their own."""

from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple, Protocol

from netc.spec.diagnostics.diagnostic import Problem
from netc.spec.ir.dims import Dim
from netc.spec.ir.graph import Node, Value, replay, trace
from netc.spec.ir.net import Step
from netc.spec.padding.axes import Declaration, Length, Padding, Place, Tensor
from netc.spec.padding.masks import Masks

Results = Value | Sequence[Value]


class Facts(Protocol):
    """What the analysis has found so far."""

    declarations: Sequence[Declaration]

    def of(self, x: Value) -> list[Padding]: ...

    def require(self, length: Length, steps: int) -> None:
        """Makes it an error for an example to have fewer steps."""

    def combined(self, name: str, a: Length, b: Length | int) -> Length:
        """The "Add" or "Min" of two lengths, which no formula of one source gives."""


class Operand(NamedTuple):
    """An input or result with a label for each axis, as in einsum. A broadcast axis has None."""

    value: Value
    labels: tuple[Hashable, ...]


def numbered(x: Value) -> Operand:
    return Operand(x, tuple(range(x.rank)))


def aligned(x: Value, like: Operand) -> Operand:
    """Labels x as it broadcasts to the shape of `like`."""
    skipped = like.value.rank - x.rank
    axes = zip(x.shape, like.value.shape[skipped:], like.labels[skipped:], strict=True)
    return Operand(x, tuple([label if size == whole else None for size, whole, label in axes]))


class Rule:
    """How one operation treats padding. Axes with one label run step for step, so they are padded alike.

    This class knows nothing of its operation, and refuses padding on every axis. Only if the primitive has
    an `axis` do the others pass.
    """

    # The labels along which elements interact: those that `apply` masks, and those that it cannot.
    masked: Collection[Hashable] = ()
    refused: Collection[Hashable] = ()
    # The masked labels along which results are not as long as inputs.
    resized: Collection[Hashable] = ()
    # Whether results are zero in the padding where the inputs are.
    keeps_zeros = False

    def __init__(self, node: Node, facts: Facts) -> None:
        assert node.origin is not None
        self.node = node
        self.step: Step = node.origin
        self.facts = facts
        self.inputs = [numbered(x) for x in node.inputs]
        self.outputs = [numbered(y) for y in node.outputs]
        self.label()

    def label(self) -> None:
        """Labels the operands, where their axes do not simply pair up in order."""
        operands = self.inputs + self.outputs
        axis = getattr(self.node.op, "axis", None)
        if isinstance(axis, int) and len({x.value.rank for x in operands}) == 1:
            self.refused = [axis % operands[0].value.rank]
        else:
            self.refused = {label for x in operands for label in x.labels}

    def moved(self, place: Place, source: Operand, to: Operand) -> Place | None:
        """Where a place of one operand is in another."""
        label = source.labels[place.axis]
        if label is None or label not in to.labels:
            return None
        axis = to.labels.index(label)
        if label not in self.resized and label not in self.refused:
            return place._replace(axis=axis)
        return Place(axis, to.value.shape[axis]) if place.size == source.value.shape[place.axis] else None

    def resize(self, length: Length, axis: int) -> Length | None:
        """The results' length along a resized axis; None if all their steps are real."""
        return length

    def numbers(self) -> Sequence[Dim]:
        """The sizes whose values decide the results, besides those of the operands' axes."""
        return ()

    def check(self) -> None:
        """Raises a Problem for padding that the labels allow, but `apply` cannot mask."""

    def apply(self, masks: Masks, *inputs: Tensor) -> Results:
        """The results from the rewritten inputs."""
        return self.again(*[x.value for x in inputs])

    def again(self, *inputs: Value) -> Results:
        """The operation as it is, on other inputs."""
        return Node(self.node.op, inputs).outputs if inputs else self.node.outputs

    def check_positions(self, axis: int) -> None:
        """For an operation that takes or gives positions. Those after a run of steps move with its size."""
        x = self.node.inputs[0]
        for _, steps, _ in Tensor(x, self.facts.of(x)).along(axis).paddings:
            if steps.size * steps.inner != x.shape[axis]:
                raise self.refusal("of the axes that are merged here, put the steps first")

    def refusal(self, help: str | None = None) -> Problem:
        x = max(self.step.inputs, key=lambda x: len(self.facts.of(x)))
        message = f"`{self.step.title}` would read the padding of {x}"
        help = help or "it has no meaning for sequences of different lengths; pool the steps first: `mean(1)`"
        return Problem("reads-padding", message, help, about=[x], span=self.step.span)


class LayerRule(Rule):
    """A rule for all nodes of a layer at once, where only the layer's settings say what they mean."""

    def __init__(self, node: Node, facts: Facts) -> None:
        assert node.origin is not None
        self.node, self.step, self.facts = node, node.origin, facts
        self.inputs = [numbered(x) for x in self.step.inputs]
        self.outputs = [numbered(y) for y in self.step.outputs]
        self.label()

    def nodes(self) -> list[Node]:
        return trace(self.step.outputs, self.step.inputs)

    def again(self, *inputs: Value) -> Results:
        new = dict(zip(self.step.inputs, inputs, strict=True))
        replay(self.nodes(), new)
        return [new[y] for y in self.step.outputs]
