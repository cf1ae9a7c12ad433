"""Recurrent layers, and the declaration of padding."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from netc.spec.diagnostics.diagnostic import Problem
from netc.spec.ir import dims
from netc.spec.ir.dims import Shape, Symbolic
from netc.spec.ir.graph import Node, Value
from netc.spec.ir.primitives.leaves import Init
from netc.spec.ir.primitives.movement import concat, split, swap_axes, zeros
from netc.spec.ir.primitives.recurrent import GATES, Kind, Recurrent
from netc.spec.layers import checks
from netc.spec.layers.base import Layer, Site
from netc.spec.layers.settings import Axis, Count, Flag, Positive, Scheme, initial_weights

Initial = Annotated[Value | list[Value] | None, Field(description="a list of tensors, one per state")]
# What one unrolled step adds to the graph, for each gate.
_NODES_PER_GATE = 4


def _first_states(initial: Initial, shapes: Sequence[Shape]) -> list[Value]:
    if initial is None:
        return [zeros(shape) for shape in shapes]
    given = initial if isinstance(initial, list) else [initial]
    if len(given) != len(shapes):
        message = (
            f"`initial` must list {len(shapes)} {'state' if len(shapes) == 1 else 'states'}, not {len(given)}"
        )
        raise Problem("bad-setting", message, setting="initial")
    for state, shape in zip(given, shapes, strict=True):
        if (state.dtype, state.shape) != ("float32", shape):
            message = f"this initial state must be {dims.show(shape)}, not {state}"
            raise Problem("shape-mismatch", message, setting="initial", about=[state])
    return given


class Padded(Layer):
    """`[x, lengths]` gives `x`, and declares that each example has only that many real steps along `axis`.

    No layer before or after it then reads the padding. Any other layer that takes lengths declares them too.
    """

    name = "padded"
    axis: Axis = 1

    def apply(self, site: Site, x: Value, lengths: Value) -> Value:
        axis = checks.axis_of(x, self.axis)
        if axis == 0:
            raise Problem("bad-setting", "axis 0 is the batch, and cannot be padded", setting="axis")
        site.use_lengths(x, lengths, axis)
        return x


class _Recurrence(Layer):
    cost = 80
    kind: ClassVar[Kind]
    units: Count
    bidirectional: Flag = False
    last: Flag = False
    unroll: Flag = False
    states: Flag = False
    initial: Initial = None
    init: Scheme = "default"

    def apply(self, site: Site, x: Value, lengths: Value | None = None) -> Value | list[Value]:
        checks.floats(self.name, x)
        advice = {
            2: "a recurrent layer that feeds another takes no `last = true`",
            4: "for the rows of an image, write `reshape([N, H, W])` first",
        }
        checks.ranked(self.name, x, "[N, T, features]", 3, help=advice.get(x.rank))
        site.use_lengths(x, lengths)
        if self.last and self.states:
            raise Problem(
                "bad-setting", "`last` and `states` exclude each other", "`states` includes the last state"
            )
        suffixes = ["_l0", "_l0_reverse"][: 1 + self.bidirectional]
        gates, units = len(GATES[self.kind]), self.units
        if self.unroll:
            steps = dims.fixed(x.shape[1], "the number of unrolled steps")
            site.count_nodes(steps * gates * len(suffixes) * _NODES_PER_GATE)
        first = _first_states(
            self.initial, [(x.shape[0], units * len(suffixes))] * (1 + (self.kind == "LSTM"))
        )
        halves = [split(state, [units] * len(suffixes), 1) for state in first]
        if self.initial is None:
            halves = [[zeros(half.shape) for half in state] for state in halves]
        by_time, activation = swap_axes(x, 0, 1), getattr(self, "activation", "tanh").capitalize()
        results = []
        for direction, suffix in enumerate(suffixes):
            weights, biases = [], []
            for source, width in (("ih", x.shape[2]), ("hh", units)):
                shape = (gates * units, width)
                for_weight, for_bias = initial_weights(self.init, shape, Init("uniform", units**-0.5))
                weights.append(site.weight(f"weight_{source}{suffix}", shape, for_weight))
                biases.append((f"bias_{source}{suffix}", shape[:1], for_bias))
            inputs = [
                by_time,
                *weights,
                *[site.weight(*bias) for bias in biases],
                *[s[direction] for s in halves],
            ]
            op = Recurrent(self.kind, activation, direction == 1, self.unroll)
            results.append(Node(op, inputs).outputs)
        sequence, *last = [concat(directions, -1) for directions in zip(*results, strict=True)]
        if self.last:
            return last[0]
        return [swap_axes(sequence, 0, 1), *last] if self.states else swap_axes(sequence, 0, 1)


class Rnn(_Recurrence):
    """A plain recurrent layer from `[N, T, in]` to `[N, T, units]`. It also takes `[x, lengths]`.

    Weights: `weight_ih_l0`, `weight_hh_l0`, `bias_ih_l0`, `bias_hh_l0`, and the same with `_reverse`.

    `bidirectional` joins a backward pass to the forward one, which doubles the width of results and states.
    `last` gives only the final state, `[N, units]`. `states` gives a list of the sequence and the final
    states, and `initial` starts from given ones. `unroll` writes one copy of the cell per step.
    """

    name = "rnn"
    kind = "RNN"
    activation: Annotated[Literal["tanh", "relu"], Field(description='"tanh" or "relu"')] = "tanh"

    @classmethod
    def setting_names(cls) -> list[str]:
        return list(dict.fromkeys(["units", "activation", *cls.model_fields]))


class Gru(_Recurrence):
    """A gated recurrent unit, with the settings and the weights' names of `rnn`."""

    name = "gru"
    kind = "GRU"


class Lstm(_Recurrence):
    """A long short-term memory, with the settings and weights' names of `rnn`, and states `h` and `c`."""

    name = "lstm"
    kind = "LSTM"


class Scan(Layer):
    """Runs a block of your own along axis 1 of `x` or `[x, lengths]`, with one set of weights for all steps.

    The cell takes the step's input and then each state, and gives the step's output and then each new state.
    `state` lists each state's width or shape, without the batch. `states` and `initial` are as in `rnn`.
    """

    name = "scan"
    cost = 20
    cell: Annotated[object, Field(description="a block")]
    state: Annotated[
        list[Positive | Symbolic | list[Positive | Symbolic]],
        Field(description="a list of widths or shapes, such as [64]"),
    ]
    reverse: Flag = False
    unroll: Flag = False
    states: Flag = False
    initial: Initial = None

    def apply(self, site: Site, x: Value, lengths: Value | None = None) -> Value | list[Value]:
        checks.ranked(self.name, x, "[N, T, ...]", *range(2, 9))
        site.use_lengths(x, lengths)
        batch, steps = x.shape[:2]
        if self.unroll:
            dims.fixed(steps, "the number of unrolled steps")
        shapes = [(batch, *size) if isinstance(size, list) else (batch, size) for size in self.state]
        first = _first_states(self.initial, shapes)
        with site.loop(steps) as loop:
            states = [loop.state(state) for state in first]
            results = site.apply(self.cell, [loop.item(swap_axes(x, 0, 1)), *states])
            self._check_results(results, states, batch)
            outputs, new_states = results[:1], results[1:]
            last, (sequence,) = loop.close(new_states, outputs, self.reverse, self.unroll)
        return [swap_axes(sequence, 0, 1), *last] if self.states else swap_axes(sequence, 0, 1)

    def _check_results(self, results: list[Value], states: list[Value], batch: dims.Dim) -> None:
        if len(results) != 1 + len(states):
            message = f"the cell must give {1 + len(states)} tensors, and gives {len(results)}"
            help = "write one `output` for the step's result, then one for each new state"
            raise Problem("input-count", message, help, setting="cell")
        if results[0].shape[:1] != (batch,):
            message = f"the cell's output must start with the batch, {batch}, and is {results[0]}"
            raise Problem("shape-mismatch", message, setting="cell", about=results[:1])
        for number, (old, new) in enumerate(zip(states, results[1:], strict=True), 1):
            if (old.dtype, old.shape) != (new.dtype, new.shape):
                message = f"state {number} enters the cell as {old} and leaves it as {new}"
                raise Problem(
                    "shape-mismatch",
                    message,
                    "make `state` list what the cell gives",
                    setting="state",
                    about=[new],
                )
