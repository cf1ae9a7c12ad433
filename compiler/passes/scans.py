"""Passes over scans: dead code elimination within their bodies, and loop unrolling."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from netc.compiler.passes.rewrite import Results, rewrite
from netc.spec.ir.graph import Graph, Node, Value
from netc.spec.ir.primitives.movement import Reshape, reshape, split, stack
from netc.spec.ir.primitives.scan import Scan, scan


class _Needed(NamedTuple):
    """Positions among a scan's states, items and outputs."""

    states: list[int]
    items: list[int]
    outputs: list[int]


def _mark(nodes: Sequence[Node], live: set[Value], needed: dict[Node, _Needed]) -> None:
    """Liveness analysis: adds to `live` what its values are computed from, and notes what each scan needs."""
    for node in reversed(nodes):
        op = node.op
        if live.isdisjoint(node.outputs):
            continue
        if not isinstance(op, Scan):
            live.update(node.inputs)
            continue
        outputs = [i for i, value in enumerate(node.outputs[len(op.states) :]) if value in live]
        inner = {op.outputs[i] for i in outputs} | {
            s for s, last in zip(op.states, node.outputs, strict=False) if last in live
        }
        states: list[int] | None = None
        # A state that the body reads needs whatever its next value is computed from.
        while states != (states := [i for i, state in enumerate(op.states) if state in inner]):
            inner.update(op.new_states[i] for i in states)
            _mark(op.body, inner, needed)
        # One sequence stays in any case, to give the number of steps.
        items = [i for i, item in enumerate(op.items) if item in inner] or [0]
        needed[node] = _Needed([i for i in states if op.new_states[i] is not op.states[i]], items, outputs)
        initial, sequences, captures = op.parts(node.inputs)
        live.update([initial[i] for i in states], [sequences[i] for i in items], inner.intersection(captures))


def prune_scans(graph: Graph) -> Graph:
    """Drops unused states, items and outputs. A state that never changes becomes a capture."""
    nodes = graph.nodes()
    if not any(isinstance(node.op, Scan) for node in nodes):
        return graph
    needed: dict[Node, _Needed] = {}
    _mark(nodes, set(graph.outputs.values()), needed)

    def rule(node: Node, inputs: list[Value]) -> Results:
        op = node.op
        if not isinstance(op, Scan):
            return None
        if node not in needed:
            return node.outputs
        keep = needed[node]
        initial, sequences, captures = op.parts(inputs)

        def cell(states: list[Value], items: list[Value]) -> tuple[list[Value], list[Value]]:
            new, outputs = op.step(
                _put(initial, keep.states, states), _put(op.items, keep.items, items), captures, rule
            )
            return [new[i] for i in keep.states], [unreshaped(outputs[i]) for i in keep.outputs]

        last, stacked = scan(
            cell, [initial[i] for i in keep.states], [sequences[i] for i in keep.items], op.reverse, op.unroll
        )
        stacked = [
            reshape(y, node.outputs[len(initial) + i].shape)
            for i, y in zip(keep.outputs, stacked, strict=True)
        ]
        # Nothing reads the results that are left as they were.
        return _put(initial, keep.states, last) + _put(node.outputs[len(initial) :], keep.outputs, stacked)

    return rewrite(graph, rule)


def unreshaped(output: Value) -> Value:
    """The value before any reshapes. A reshape is free within a graph, but a copy as its output."""
    while isinstance(output.op, Reshape):
        output = output.node.inputs[0]
    return output


def _put(values: Sequence[Value], positions: Sequence[int], new: Sequence[Value]) -> list[Value]:
    replaced = dict(zip(positions, new, strict=True))
    return [replaced.get(i, value) for i, value in enumerate(values)]


def unroll_scans(graph: Graph, wanted: Callable[[Node], bool] = lambda node: False) -> Graph:
    """Writes one copy of the body per step, for scans that ask for it and for `wanted` ones."""

    def rule(node: Node, inputs: list[Value]) -> Results:
        op = node.op
        if (
            not isinstance(op, Scan)
            or not isinstance(steps := op.length(node), int)
            or not (op.unroll or wanted(node))
        ):
            return None
        states, sequences, captures = op.parts(inputs)
        items = list(zip(*[_unstack(sequence, steps) for sequence in sequences], strict=True))
        outputs = {}
        for t in reversed(range(steps)) if op.reverse else range(steps):
            states, outputs[t] = op.step(states, items[t], captures, rule)
        return [*states, *[stack(parts) for parts in zip(*[outputs[t] for t in range(steps)], strict=True)]]

    return rewrite(graph, rule)


def _unstack(sequence: Value, steps: int) -> list[Value]:
    # Time is merged into the next axis, as `stack` has it, so that the two cancel without reshapes.
    shape = sequence.shape[1:] or (1,)
    merged = reshape(sequence, (steps * shape[0], *shape[1:]))
    return [reshape(part, sequence.shape[1:]) for part in split(merged, [shape[0]] * steps, 0)]
