"""The state of one net's build: its weights, steps, budgets and diagnostics."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from netc.spec.checker.building.budget import Budget, Stop
from netc.spec.checker.building.origins import explain_sizes
from netc.spec.diagnostics import limits
from netc.spec.diagnostics.diagnostic import WARNING_CODES, Diagnostic, Problem, past_limit, too_many_errors
from netc.spec.diagnostics.source import Span
from netc.spec.ir import dims
from netc.spec.ir.dims import Dim, Shape
from netc.spec.ir.graph import Value
from netc.spec.ir.net import Range, Step, StepKind
from netc.spec.ir.primitives.leaves import Init, Input, Weight
from netc.spec.padding.axes import Declaration

if TYPE_CHECKING:
    from netc.spec.checker.building.alignment import Alignment
    from netc.spec.checker.building.site import OpenLoop

_SHOWN_CALLS = 6
_MOST_WARNINGS = 200
# The errors that a mistake in the type of an input leads to, further down.
_SIZE_ERRORS = ("does-not-fit", "symbolic-size", "shape-mismatch", "wrong-rank", "bad-setting")


class Build:
    def __init__(self, root: Step, budget: Budget) -> None:
        self.root = root
        self.budget = budget
        self.spend = budget.spend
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
        self.alignment: Alignment | None = None
        self.loops: list[OpenLoop] = []
        # The sequence that each item of a scan comes from.
        self.sequences: dict[Value, Value] = {}
        self.ranges: list[Range] = []
        self.size_bounds: set[tuple[Dim, int]] = set()
        self.declarations: list[Declaration] = []

        # Likely mistakes. They explain a later error about sizes, or else become warnings.
        self.suspicions: dict[Span, Problem] = {}
        # Set if the first input may lack its batch axis.
        self.batch_note: str | None = None
        self._reported: set[tuple[Span, str]] = set()

    @property
    def batch(self) -> Dim | None:
        first = next(iter(self.inputs.values()), None)
        return first.shape[0] if first and first.shape and not isinstance(first.shape[0], int) else None

    def begin(
        self, kind: StepKind, title: str, path: str, span: Span, inputs: list[Value], settings: object = None
    ) -> Step:
        self.spend(1 + len(inputs) // 2 + len(path) // 32)
        step = Step(kind, title, path, span, self.step, inputs, settings=settings)
        self.step.children.append(step)
        return step

    def aligned(self, step: Step, operands: Sequence[Any]) -> Sequence[Any]:
        """The operands, with their pixels moved alike. Only nets with a geometric layer load that code."""
        if self.alignment is None and getattr(step.settings, "moves_pixels", False):
            from netc.spec.checker.building.alignment import Alignment

            self.alignment = Alignment(self.spend)
        return self.alignment.aligned(step, operands) if self.alignment else operands

    def weight(self, step: Step, name: str, shape: Shape, init: Init, statistic: bool = False) -> Value:
        sizes = tuple([dims.fixed(size, "a weight's shape") for size in shape])
        check_shape(sizes)
        if len(name) > limits.WEIGHT_NAME:
            raise past_limit("the length of a weight's name", limits.WEIGHT_NAME)
        self.spend(2 + len(name) // 32)
        earlier = self.weights.get(name)
        if earlier is None:
            self.weights[name] = Weight(name, sizes, init, statistic)()
            self.owners[name] = step
            self.unshared_weights += 1
        elif not self.reusing:
            help = "give each its own label, or use `shared` for one set of weights"
            if self.owners[name].span == step.span:
                help = (
                    "label the loop or chain around it, which numbers its steps, or use `shared` for one set"
                )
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
        if problem.code in WARNING_CODES:
            if self.budget.warnings < _MOST_WARNINGS and (span, problem.code) not in self._reported:
                self.budget.warnings += 1
                self._record(problem, span, operands)
            return
        self.failed = True
        if not self.budget.admits_error(span):
            problem = too_many_errors()
        if (span, problem.code) not in self._reported:
            self._record(problem, span, operands)
        if problem.code == "limit":
            raise Stop
        for other in problem.others:
            self.report(other, span)

    def _record(self, problem: Problem, span: Span, operands: Sequence[Span]) -> None:
        self._reported.add((span, problem.code))
        diagnostic = problem.at(span)
        self.diagnostics.append(diagnostic)
        explain_sizes(diagnostic, problem.about, operands, self.step, self.inputs)
        calls = [f"in {_last_part(name)}, called at {place}" for name, place in reversed(self.calls)]
        if len(calls) > _SHOWN_CALLS:
            calls[_SHOWN_CALLS - 2 : -1] = [f"... and {len(calls) - _SHOWN_CALLS + 1} more calls"]
        diagnostic.notes += calls
        if problem.code in _SIZE_ERRORS and problem.about and self.suspicions:
            place, suspicion = next(iter(self.suspicions.items()))
            diagnostic.labels = [label for label in diagnostic.labels if label[0] != place]
            if place != span:
                diagnostic.labels.append((place, suspicion.message))
            diagnostic.help = suspicion.help
        elif problem.code in _SIZE_ERRORS and problem.about and self.batch_note:
            diagnostic.notes.append(self.batch_note)


def _last_part(path: str) -> str:
    return path if len(path) <= 80 else f"...{path[-80:]}"


def check_shape(shape: Shape) -> None:
    if len(shape) > limits.RANK:
        raise past_limit(f"the rank of {dims.show(shape[:12])}", limits.RANK)
    count = 1
    for size in shape:
        count *= size if isinstance(size, int) else 1
    if count >= limits.INTEGER:
        raise past_limit(f"the number of elements of {dims.show(shape)}", limits.INTEGER - 1)
