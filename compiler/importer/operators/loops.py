"""`Scan`. The cell's terms are part of the one graph: they read "variable" terms, and the scan reads them."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise

from netc.compiler.importer.graph.building import cast, concat, cut, is_filled, reshape, transpose
from netc.compiler.importer.graph.terms import Term, Unsupported, items
from netc.compiler.importer.operators.table import Operands, from_start, operator
from netc.spec.ir import dims

# From one step of the sequence and the states, to one step of the result and the new states.
Cell = Callable[[Term, list[Term]], list[Term]]


def scan(inputs: Sequence[Term], initial: Sequence[Term], cell: Cell, reverse: bool) -> list[Term]:
    """Over [N, T, ...] and perhaps its lengths. Gives the sequence of results, and the last states."""
    batch, steps, *rest = inputs[0].shape
    types = [(inputs[0].dtype, (batch, *rest)), *[state.types[0] for state in initial]]
    variables = [Term("variable", [], {}, [type]) for type in types]
    results = cell(variables[0], variables[1:])
    if [state.types[0] for state in results[1:]] != types[1:]:
        raise Unsupported("whose states change their shape")
    settings = {
        "variables": variables,
        "results": results,
        "state": [size[0] if len(size := list(state.shape[1:])) == 1 else size for state in initial],
        "reverse": reverse,
        "states": bool(initial),
        "initial": None if all(is_filled(state, 0) for state in initial) else list(initial),
    }
    sequence = (results[0].dtype, (batch, steps, *results[0].shape[1:]))
    term = Term("scan", list(inputs), settings, [sequence, *types[1:]])
    return items(term) if initial else [term]


def _packed(tensors: Sequence[Term], leading: int) -> Term:
    """Side by side as floats, since a cell takes one sequence and gives one."""
    if len(tensors) == 1:
        return tensors[0]
    rows = [reshape(x, (*x.shape[:leading], dims.product(x.shape[leading:]))) for x in tensors]
    return concat([cast(x, "float32") for x in rows], leading)


def _unpacked(x: Term, like: Sequence[Term], skipped: int) -> list[Term]:
    """The inverse, for tensors with the types of `like`, whose first `skipped` axes x has its own of."""
    if len(like) == 1:
        return [x]
    bounds = pairwise(accumulate((dims.product(y.shape[skipped:]) for y in like), initial=0))
    parts = [cut(x, x.rank - 1, start, stop) for start, stop in bounds]
    return [
        cast(reshape(part, x.shape[:-1] + y.shape[skipped:]), y.dtype)
        for part, y in zip(parts, like, strict=True)
    ]


@operator("Scan")
def scanned(node: Operands) -> list[Term]:
    inputs, count = node.all(), node.get("num_scan_inputs")
    initial, sequences = inputs[:-count], inputs[-count:]
    stacked = len(node.get("body").outputs) - len(initial)
    directions = {*node.get("scan_input_directions", [0]), *node.get("scan_output_directions", [0] * stacked)}
    if len(directions) > 1:
        raise Unsupported("that runs in both directions")
    for index, axis in enumerate(node.get("scan_input_axes", [0] * count)):
        order = list(range(sequences[index].rank))
        order.insert(1, order.pop(from_start(axis, len(order))))
        sequences[index] = transpose(sequences[index], order)
    batches = {x.shape[:1] for x in (*initial, *sequences)}
    if (
        len(batches) > 1
        or any(x.rank < 2 for x in (*initial, *sequences))
        or any(x.dtype != "float32" for x in initial)
    ):
        raise Unsupported("whose states are not floats, or whose tensors do not all start with the batch")
    steps: list[Term] = []

    def cell(step: Term, states: list[Term]) -> list[Term]:
        results = node.run(node.get("body"), [*states, *_unpacked(step, sequences, 2)])
        steps.extend(results[len(states) :])
        if any(y.shape[:1] not in batches for y in steps):
            raise Unsupported("whose results do not start with the batch")
        return [_packed(steps or results[:1], 1), *results[: len(states)]]

    y, *last = scan([_packed(sequences, 2)], initial, cell, directions == {1})
    outputs = _unpacked(y, steps, 1) if steps else []
    for index, axis in enumerate(node.get("scan_output_axes", [0] * stacked)):
        order = list(range(outputs[index].rank))
        order.insert(from_start(axis, len(order)), order.pop(1))
        outputs[index] = transpose(outputs[index], order)
    return [*last, *outputs]
