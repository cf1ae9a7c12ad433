"""A checked net: its graph, its weights, and a record of the steps that built it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from netc.spec.diagnostics.diagnostic import Diagnostic
from netc.spec.diagnostics.source import Span
from netc.spec.ir import dims
from netc.spec.ir.graph import Value, trace
from netc.spec.ir.primitives.leaves import Weight
from netc.spec.ir.task import Task

# A "group" is a labelled chain, loop or fan-out.
StepKind = Literal["net", "block", "group", "layer", "operator", "input"]


@dataclass(eq=False)
class Step:
    """One application of a layer, block or operator. Steps form a tree with the net at its root."""

    kind: StepKind
    # What was applied: `conv`, `bottleneck`, `+`.
    title: str
    # The prefix of its weights' names: `layer1.0.conv2`. Empty for the net itself.
    path: str
    span: Span
    parent: Step | None = field(repr=False)
    inputs: list[Value]
    outputs: list[Value] = field(default_factory=list)
    children: list[Step] = field(default_factory=list, repr=False)
    # A built-in layer's model, or a block's settings by name.
    settings: object = None
    # The names of the weights that this step itself uses, not its children.
    weights: list[str] = field(default_factory=list)

    def walk(self) -> Iterator[Step]:
        """This step and all inside it, in order of application."""
        pending = [self]
        while pending:
            step = pending.pop()
            yield step
            pending += reversed(step.children)


class Range(NamedTuple):
    """The values that an input or target may hold: `low` to `high`, both included, or `ignore`."""

    name: str
    # What the values are used as, for messages: "token", "label", "length", "probability".
    role: str
    low: int
    high: dims.Dim
    ignore: int | None = None
    # Where only part of the array is used so: (axis, start, stop) slices, to be taken in this order.
    window: tuple[tuple[int, dims.Dim, dims.Dim], ...] = ()


@dataclass(eq=False)
class CheckedNet:
    name: str
    inputs: dict[str, Value]
    targets: dict[str, Value]
    outputs: dict[str, Value]
    # The sum of the `loss` statements; None if there are none.
    loss: Value | None
    # Every weight and running statistic that an output or the loss reads, in order of declaration.
    weights: dict[str, Value]
    # Declared but never read, such as an inner net's auxiliary heads. A checkpoint may hold them.
    spare_weights: list[str]
    # Each running statistic after one training step.
    updates: dict[str, Value]
    # The int64 scalars that random layers read: the step's seed, and the index of the shard's first example.
    seed: Value
    first_example: Value
    ranges: list[Range]
    # (size, bound) for each symbolic size that the check took to be `bound` or more.
    size_bounds: Collection[tuple[dims.Dim, int]]
    # Each input, target and output whose axis 1 is padded, with the input that holds its lengths.
    padded: dict[str, str]
    task: Task
    root: Step
    warnings: list[Diagnostic]
    # The settings and sizes that the user gave, and a way to build the same net with others.
    settings: dict[str, object]
    rebuild: Callable[[Mapping[str, object]], CheckedNet] = field(repr=False)

    def weight(self, name: str) -> Weight:
        op = self.weights[name].op
        assert isinstance(op, Weight)
        return op

    @cached_property
    def inference_weights(self) -> list[str]:
        """The weights that the outputs read. The rest serve only the loss."""
        read = {node.op.name for node in trace(self.outputs.values()) if isinstance(node.op, Weight)}
        return [name for name in self.weights if name in read]

    @cached_property
    def symbols(self) -> list[str]:
        """The names of the sizes that are still symbolic."""
        shapes = [value.shape for value in (self.inputs | self.targets).values()]
        return list(
            dict.fromkeys(name for shape in shapes for size in shape for name in sorted(dims.names(size)))
        )

    @cached_property
    def batch(self) -> str | None:
        """The symbolic size that every input and target starts with, if there is one."""
        firsts = {value.shape[:1] for value in (self.inputs | self.targets).values()}
        match list(firsts):
            case [(dims.Symbolic() as size,)] if size.text in size.names:
                return size.text
        return None

    def require_sizes(self, sizes: Mapping[str, int]) -> None:
        """Raises SpecError if the net does not fit these sizes. The checker runs again only to word it."""
        with suppress(ZeroDivisionError):
            if not any(dims.is_below(dims.substitute(size, sizes), low) for size, low in self.size_bounds):
                return
        self.with_sizes(sizes)

    def with_sizes(self, sizes: Mapping[str, int]) -> CheckedNet:
        """This net with symbolic sizes fixed. Raises SpecError where, say, a kernel no longer fits."""
        return self.rebuild({**self.settings, **sizes}) if sizes else self
