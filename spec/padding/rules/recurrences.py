"""Rules for operations that run along the steps, and for layers that mask by themselves."""

from collections.abc import Hashable, Sequence
from typing import Any

from netc.spec.diagnostics.diagnostic import Problem
from netc.spec.ir import dims
from netc.spec.ir.graph import Value
from netc.spec.ir.primitives import recurrent, scan
from netc.spec.ir.primitives.movement import along, broadcast
from netc.spec.padding.axes import Tensor
from netc.spec.padding.masks import Masks, select
from netc.spec.padding.rules.base import LayerRule, Operand, Results, Rule


class _Recurrence(Rule):
    masked = ("step",)

    def lengths(self, masks: Masks, sequence: Tensor) -> Value | None:
        """int64[N] for a time-major sequence; None if its steps are not padded."""
        x, paddings = sequence.along(0)
        if not paddings:
            return None
        padding = paddings[0]
        if (
            len(paddings) > 1
            or padding.steps.size != x.shape[0]
            or (padding.batch and padding.batch.axis != 1)
        ):
            raise self.refusal("give it [N, T, ...], with the steps alone on axis 1")
        batch = padding.batch and padding.batch._replace(axis=0)
        return broadcast(masks.ends(padding._replace(batch=batch), x.shape[1:2]), x.shape[1:2])


class Recurrent(_Recurrence):
    refused = ("feature", "unit")

    def label(self) -> None:
        (x, *others), (y, *last) = self.node.inputs, self.node.outputs
        self.inputs = [Operand(x, ("step", "example", "feature"))]
        self.inputs += [Operand(weight, (None,) * weight.rank) for weight in others[:4]]
        self.inputs += [Operand(state, ("example", "unit")) for state in others[4:]]
        self.outputs = [Operand(y, ("step", "example", "unit"))]
        self.outputs += [Operand(state, ("example", "unit")) for state in last]

    def apply(self, masks: Masks, *inputs: Tensor) -> Results:
        assert isinstance(self.node.op, recurrent.Recurrent)
        lengths = self.lengths(masks, inputs[0])
        results = self.again(*[x.value for x in inputs], *([lengths] if lengths else []))
        assert not isinstance(results, Value)
        masks.zeroed.update((results[0], padding) for padding in inputs[0].along(0).paddings)
        return results


class Scan(_Recurrence):
    """The cell's operations have their own rules. This one links its inputs and results to the outside."""

    def label(self) -> None:
        op = self.node.op
        assert isinstance(op, scan.Scan)
        self.op = op
        initial, sequences, _ = op.parts(self.node.inputs)
        self.batch = sequences[0].shape[1]
        self.inputs, self.outputs = [], []
        for index, (first, state, new, last) in enumerate(
            zip(initial, op.states, op.new_states, self.node.outputs, strict=False)
        ):
            labels = self._labels(state, ("state", index))
            self.inputs += [Operand(first, labels), Operand(new, labels)]
            self.outputs += [Operand(state, labels), Operand(last, labels)]
        for index, (sequence, item) in enumerate(zip(sequences, op.items, strict=True)):
            labels = self._labels(item, ("item", index))
            self.inputs.append(Operand(sequence, ("step", *labels)))
            self.outputs.append(Operand(item, labels))
        for index, (y, stacked) in enumerate(zip(op.outputs, self.node.outputs[len(initial) :], strict=True)):
            labels = self._labels(y, ("output", index))
            self.inputs.append(Operand(y, labels))
            self.outputs.append(Operand(stacked, ("step", *labels)))

    def _labels(self, x: Value, owner: Hashable) -> tuple[Hashable, ...]:
        return tuple(["example" if (i, n) == (0, self.batch) else (owner, i) for i, n in enumerate(x.shape)])

    def check(self) -> None:
        if any(padding.steps.axis == 0 for padding in self.facts.of(self.node.inputs[len(self.op.states)])):
            for node in scan.all_nodes(self.op.body):
                if any(dims.names(size) & dims.names(self.batch) for size in node.op.across(node)):
                    raise self.refusal("its cell mixes examples, also those that have ended")

    def rewritten(self, masks: Masks, inputs: Sequence[Tensor], rewrite: Any) -> Results:
        """As `apply`, from the node's own inputs. `rewrite` is the rule for the cell's nodes."""
        op = self.op
        initial, sequences, captures = op.parts([x.value for x in inputs])
        lengths = self.lengths(masks, inputs[len(initial)])
        # The cell's own states come first, and running statistics after them.
        own = len(getattr(self.step.settings, "state", initial))

        def cell(states: list[Value], items: list[Value]) -> tuple[list[Value], list[Value]]:
            if lengths is None:
                return op.step(states, items, captures, rewrite)
            masks.running.append(running := items[-1])
            new, outputs = op.step(states, items[:-1], captures, rewrite)
            masks.running.pop()

            def chosen(value: Value, otherwise: Value | int) -> Value:
                return select(along(running, 0, value.rank), value, otherwise)

            return [*map(chosen, new[:own], states), *new[own:]], [chosen(y, 0) for y in outputs]

        real = [scan.within_lengths(sequences[0].shape[0], lengths)] if lengths else []
        last, stacked = scan.scan(cell, initial, [*sequences, *real], op.reverse, op.unroll)
        masks.zeroed.update(
            (y, padding) for y in stacked for padding in inputs[len(initial)].along(0).paddings
        )
        return [*last, *stacked]


class SelfMasking(LayerRule):
    """A layer with `masks_padding`. It gets the lengths that its inputs have by now."""

    def label(self) -> None:
        self.inputs = [
            Operand(x, tuple([(i, a) for a in range(x.rank)])) for i, x in enumerate(self.step.inputs)
        ]
        self.masked = [label for x in self.inputs for label in x.labels]
        self.declared = {(d.x, d.axis): d.lengths for d in self.facts.declarations if d.step is self.step}

    def check(self) -> None:
        for x in self.step.inputs:
            if any((x, padding.steps.axis) not in self.declared for padding in self.facts.of(x)):
                message = f"`{self.step.title}` would read the padding of {x}"
                raise Problem("missing-lengths", message, "pass it the lengths too", span=self.step.span)

    def apply(self, masks: Masks, *inputs: Tensor) -> Results:
        lengths = {}
        for (x, axis), given in self.declared.items():
            found = Tensor(x, self.facts.of(x)).along(axis).paddings
            lengths[given] = masks.lengths(found[0].length) if found else given * 0 + x.shape[axis]
        return self.again(
            *[lengths.get(old) or masks.zero(x) for old, x in zip(self.step.inputs, inputs, strict=True)]
        )
