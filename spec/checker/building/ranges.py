"""Traces a limit on an int64 tensor's values back to the inputs that they come from."""

from collections.abc import Callable, Iterator, Mapping

from netc.spec.ir.graph import Value
from netc.spec.ir.net import Range
from netc.spec.ir.primitives.elementwise import Binary
from netc.spec.ir.primitives.leaves import Input, scalar_value
from netc.spec.ir.primitives.movement import Broadcast, Concat, Reshape, Slice, Split, Transpose


def input_ranges(
    x: Value, limit: Range, sequences: Mapping[Value, Value], spend: Callable[[int], None]
) -> Iterator[Range]:
    """The limits on named inputs that follow from this one. Values mixed from several inputs give none."""
    pending, seen = [(x, limit)], set()
    while pending:
        value, limit = entry = pending.pop()
        spend(2 + len(limit.window) // 4 + len(value.node.outputs) // 32)
        if entry in seen:
            continue
        seen.add(entry)
        if value in sequences:
            pending.append((sequences[value], _moved(limit, {axis: axis + 1 for axis in range(value.rank)})))
        elif isinstance(value.op, Input):
            if value.op.name:
                yield limit._replace(name=value.op.name)
        else:
            pending += _sources(value, limit)


def _moved(limit: Range, axes: Mapping[int, int]) -> Range:
    return limit._replace(window=tuple((axes[axis], start, stop) for axis, start, stop in limit.window))


def _sources(value: Value, limit: Range) -> list[tuple[Value, Range]]:
    inputs, cut = value.node.inputs, {axis for axis, _, _ in limit.window}
    match value.op:
        case Slice(bounds):
            return [(inputs[0], limit._replace(window=bounds + limit.window))]
        case Split(sizes, axis):
            position = value.node.outputs.index(value)
            start = sum(sizes[:position])
            return [
                (inputs[0], limit._replace(window=((axis, start, start + sizes[position]), *limit.window)))
            ]
        case Transpose(order):
            return [(inputs[0], _moved(limit, dict(enumerate(order))))]
        case Reshape() | Broadcast() | Concat() if not cut:
            return [(source, limit) for source in inputs]
        case op if getattr(op, "moves_pixels", False) and not cut:
            return [(inputs[0], limit)]
        case Concat(axis) if axis not in cut:
            return [(source, limit) for source in inputs]
        case Reshape():
            after, before = (
                [(axis, n) for axis, n in enumerate(v.shape) if n != 1] for v in (value, inputs[0])
            )
            if [n for _, n in after] == [n for _, n in before]:
                return [
                    (inputs[0], _moved(limit, {a: b for (a, _), (b, _) in zip(after, before, strict=True)}))
                ]
        case Binary("Add" | "Sub" as name):
            source, other = inputs[::-1] if name == "Add" and scalar_value(inputs[0]) is not None else inputs
            if (number := scalar_value(other)) is not None:
                shift = int(number) * (1 if name == "Sub" else -1)
                ignore = None if limit.ignore is None else limit.ignore + shift
                return [
                    (source, limit._replace(low=limit.low + shift, high=limit.high + shift, ignore=ignore))
                ]
    return []
