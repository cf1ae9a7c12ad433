"""What a built-in layer sees of the build while it is applied."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from netc.spec.checker.building.build import Build
from netc.spec.checker.building.ranges import input_ranges
from netc.spec.checker.language.values import Scope, join_path
from netc.spec.diagnostics.diagnostic import Problem, WarningCode
from netc.spec.ir.dims import Dim, Shape
from netc.spec.ir.graph import Value, trace
from netc.spec.ir.net import Range, Step
from netc.spec.ir.primitives.leaves import Init, Iota, placeholder, scalar
from netc.spec.ir.primitives.random import Uniform, scramble
from netc.spec.ir.primitives.scan import close
from netc.spec.layers import checks
from netc.spec.padding.axes import Declaration


class CellFailed(Exception):
    """A scan's cell has an error, which is already reported."""


class OpenLoop:
    """A scan whose cell is being applied. It carries states, seeds and running statistics."""

    def __init__(self, build: Build, steps: Dim) -> None:
        self.build = build
        self.steps = steps
        self.outer = build.loops[-1] if build.loops else None
        self.initial: dict[Value, Value] = {}
        self.sequences: dict[Value, Value] = {}
        self.updates: dict[str, Value] = {}
        self._seed: Value | None = None
        self._nodes_left = build.budget.nodes_left()

    def state(self, initial: Value) -> Value:
        state = placeholder(initial)
        self.initial[state] = initial
        return state

    def item(self, sequence: Value) -> Value:
        item = placeholder(sequence, sequence.shape[1:])
        self.sequences[item] = self.build.sequences[item] = sequence
        return item

    def seed(self) -> Value:
        if self._seed is None:
            outer = self.outer.seed() if self.outer else self.build.seed
            self._seed = self.item(scramble(outer) + Iota(self.steps)())
        return self._seed

    def statistic(self, name: str) -> Value:
        if name not in self.updates:
            self.updates[name] = self.state(
                self.outer.statistic(name) if self.outer else self.build.updates[name]
            )
        return self.updates[name]

    def close(
        self, new_states: Sequence[Value], outputs: Sequence[Value], reverse: bool, unroll: bool
    ) -> tuple[Sequence[Value], Sequence[Value]]:
        budget = self.build.budget
        nodes = self._nodes_left - budget.nodes_left()
        budget.spend(10 + nodes // 2)
        if unroll and isinstance(self.steps, int):
            # Even an empty cell is cut out of the sequence and stacked again.
            budget.count_nodes(max(nodes, 1) * (self.steps - 1))
        states = [*new_states, *self.updates.values()]
        last, stacked = close(self.initial, self.sequences, states, outputs, reverse, unroll)
        (self.outer or self.build).updates.update(zip(self.updates, last[len(new_states) :], strict=True))
        return last[: len(new_states)], stacked


class LayerSite:
    def __init__(
        self, build: Build, step: Step, apply_cell: Callable[[object, list[Value], Step, Scope], list[Value]]
    ) -> None:
        self._build = build
        self._step = step
        self._apply_cell = apply_cell
        self.count_nodes = build.budget.count_nodes

    @property
    def batch(self) -> Dim | None:
        return self._build.batch

    def weight(self, name: str, shape: Shape, init: Init) -> Value:
        return self._build.weight(self._step, join_path(self._step.path, name), shape, init)

    def statistic(self, name: str, shape: Shape, init: Init) -> Value:
        build, name = self._build, join_path(self._step.path, name)
        build.updates.setdefault(name, build.weight(self._step, name, shape, init, statistic=True))
        return build.loops[-1].statistic(name) if build.loops else build.updates[name]

    def update(self, name: str, value: Value) -> None:
        build = self._build
        (build.loops[-1] if build.loops else build).updates[join_path(self._step.path, name)] = value

    def uniform(self, shape: Shape) -> Value:
        build = self._build
        build.draws += 1
        first_row = scalar(0, "int64")
        if shape and build.batch is not None and shape[0] % build.batch == 0:
            first_row = build.first_example * (shape[0] // build.batch)
        return Uniform(shape, build.draws)(build.loops[-1].seed() if build.loops else build.seed, first_row)

    def require_range(self, x: Value, role: str, low: int, high: Dim, ignore: int | None = None) -> None:
        build = self._build
        build.ranges += input_ranges(x, Range("", role, low, high, ignore), build.sequences, build.spend)

    def use_lengths(self, x: Value, lengths: Value | None, axis: int = 1) -> None:
        if lengths is None:
            return
        who = self._step.title
        if lengths.rank != 1:
            help = "join several inputs with `concat`, and pass states as `initial = [h]`"
            message = f"`{who}` takes lengths as int64[N], not {lengths}"
            raise Problem("wrong-rank", message, help, about=[lengths])
        checks.integers(who, "lengths", lengths)
        if lengths.shape != x.shape[:1]:
            message = f"{x} needs one length per example, not {lengths}"
            raise Problem("shape-mismatch", message, about=[x, lengths])
        if self._build.loops and any(node.output in self._build.sequences for node in trace([lengths])):
            message = "lengths cannot change from one step of a `scan` to the next"
            raise Problem("reads-padding", message, about=[lengths])
        self._build.declarations.append(Declaration(x, axis, lengths, self._step))

    def warn(self, code: WarningCode, message: str, help: str, about: Sequence[Value] = ()) -> None:
        self._build.report(Problem(code, message, help, about=about), self._step.span)

    @contextmanager
    def loop(self, steps: Dim) -> Iterator[OpenLoop]:
        self._build.loops.append(OpenLoop(self._build, steps))
        try:
            yield self._build.loops[-1]
        finally:
            self._build.loops.pop()

    def apply(self, layer: object, inputs: Sequence[Value]) -> list[Value]:
        return self._apply_cell(layer, list(inputs), self._step, Scope(self._step.path))
