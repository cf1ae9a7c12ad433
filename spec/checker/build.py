"""The state of one net's build: its weights, steps, budgets and diagnostics."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from netc.spec import dims, limits
from netc.spec.checker.origins import explain_sizes
from netc.spec.diagnostics import Diagnostic, Problem, past_limit
from netc.spec.dims import Dim, Shape
from netc.spec.graph import Value, next_serial
from netc.spec.net import Range, Step
from netc.spec.primitives.leaves import Init, Input, Weight
from netc.spec.source import Span

if TYPE_CHECKING:
    from netc.spec.checker.site import OpenLoop

_SHOWN_CALLS = 6
_LONGEST_NAME = 4_000


class Stop(Exception):
    """A limit is passed, and going on would only take long."""


class Build:
    def __init__(self, root: Step) -> None:
        self.root = root
        # The step that new steps go into, and the calls that led there as (name, place).
        self.step = root
        self.calls: list[tuple[str, Span]] = []
        self.diagnostics: list[Diagnostic] = []
        self.failed = False

        self.inputs: dict[str, Value] = {}
        self.targets: dict[str, Value] = {}
        self.outputs: dict[str, Value] = {}
        self.losses: list[Value] = []
        # The losses of nets applied inside this one: left out, but no reason for a warning.
        self.inner_losses: list[Value] = []
        # Where each input, target and output is declared.
        self.places: dict[str, Span] = {}

        self.weights: dict[str, Value] = {}
        self.owners: dict[str, Step] = {}
        self.updates: dict[str, Value] = {}
        # How many `shared` layers are being applied for a second time or later.
        self.reusing = 0
        self.unshared_weights = 0

        self.seed = Input("seed", "int64", ())()
        self.first_example = Input("first_example", "int64", ())()
        self.draws = 0
        self.loops: list[OpenLoop] = []
        # The sequence that each item of a scan comes from.
        self.sequences: dict[Value, Value] = {}
        self.ranges: list[Range] = []
        # Sequences known to be padded, and what per-step layers made each tensor from.
        self.padded: dict[Value, Step] = {}
        self.made_from: dict[Value, Sequence[Value]] = {}

        self._steps_left = limits.EVALUATION_STEPS
        self._last_serial = next_serial() + limits.GRAPH_NODES
        self._reported: set[tuple[Span, str]] = set()

    @property
    def batch(self) -> Dim | None:
        first = next(iter(self.inputs.values()), None)
        return first.shape[0] if first and first.shape and not isinstance(first.shape[0], int) else None

    def spend(self, steps: int) -> None:
        self._steps_left -= steps
        if self._steps_left < 0:
            raise past_limit("the number of evaluation steps", limits.EVALUATION_STEPS)

    def count_nodes(self, extra: int = 0) -> None:
        self._last_serial -= extra
        if self.nodes_left() < 0:
            raise past_limit("the number of graph nodes", limits.GRAPH_NODES)

    def nodes_left(self) -> int:
        # Asking for a serial number uses one up.
        self._last_serial += 1
        return self._last_serial - next_serial()

    def begin(
        self, kind: str, title: str, path: str, span: Span, inputs: list[Value], settings: object = None
    ) -> Step:
        step = Step(kind, title, path, span, self.step, inputs, settings=settings)  # type: ignore[arg-type]
        self.step.children.append(step)
        return step

    def weight(self, step: Step, name: str, shape: Shape, init: Init, statistic: bool = False) -> Value:
        sizes = tuple([dims.fixed(size, "a weight's shape") for size in shape])
        check_shape(sizes)
        if len(name) > _LONGEST_NAME:
            raise past_limit("the length of a weight's name", _LONGEST_NAME)
        earlier = self.weights.get(name)
        if earlier is None:
            self.weights[name] = Weight(name, sizes, init, statistic)()
            self.owners[name] = step
            self.unshared_weights += 1
        elif not self.reusing:
            help = "give each its own label, or use `shared` for one set of weights"
            raise Problem("duplicate-weight", f"two weights are named `{name}`", help, about=[earlier])
        elif earlier.shape != sizes:
            message = f"the shared `{name}` is {earlier}, but this input needs {dims.show(sizes)}"
            help = "a shared layer takes inputs of one width"
            raise Problem("shape-mismatch", message, help, about=step.inputs[:1])
        step.weights.append(name)
        return self.weights[name]

    def report(self, problem: Problem, span: Span, operands: Sequence[Span] = ()) -> None:
        """Records the problem, once per place. A limit ends the build."""
        span = problem.span or span
        if (span, problem.code) not in self._reported:
            self._reported.add((span, problem.code))
            diagnostic = Diagnostic(problem.code, problem.message, span, problem.help)
            explain_sizes(diagnostic, problem.about, operands, self.step, self.inputs)
            calls = [f"in {name}, called at {place}" for name, place in reversed(self.calls)]
            if len(calls) > _SHOWN_CALLS:
                calls[_SHOWN_CALLS - 2 : -1] = [f"... and {len(calls) - _SHOWN_CALLS + 1} more calls"]
            diagnostic.notes += calls
            self.diagnostics.append(diagnostic)
            self.failed |= diagnostic.severity == "error"
        if problem.code == "limit":
            raise Stop


def check_shape(shape: Shape) -> None:
    if len(shape) > limits.RANK:
        raise past_limit(f"the rank of {dims.show(shape[:12])}", limits.RANK)
    count = 1
    for size in shape:
        count *= size if isinstance(size, int) else 1
    if count >= limits.INTEGER:
        raise past_limit(f"the number of elements of {dims.show(shape)}", limits.INTEGER - 1)
