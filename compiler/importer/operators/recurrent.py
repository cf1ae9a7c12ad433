"""RNN, GRU and LSTM. ONNX has time first, a direction axis, and its own order of gates.

What PyTorch's layers compute becomes `rnn`, `gru` or `lstm`. Any other variant becomes a `scan` of its cell.
"""

from functools import partial

import numpy as np

from netc.compiler.importer.graph.building import (
    concat,
    cut,
    elementwise,
    expand,
    is_filled,
    reshape,
    transpose,
)
from netc.compiler.importer.graph.constants import Const, filled
from netc.compiler.importer.graph.terms import Term, Unsupported, call, constant, items
from netc.compiler.importer.operators.loops import scan
from netc.compiler.importer.operators.table import Operands, operator

# For each gate in PyTorch's order, its place in ONNX's.
_GATES = {"RNN": [0], "GRU": [1, 0, 2], "LSTM": [0, 2, 3, 1]}
_USUAL = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}


@operator(*_GATES)
def recurrent(node: Operands) -> list[Term]:
    (steps, batch, _), (directions, _, units) = node[0].shape, node.weight(2).shape
    for attribute in ("input_forget", "layout", "activation_alpha", "activation_beta"):
        if node.get(attribute):
            raise Unsupported(f"with {attribute}")
    inputs = [transpose(node[0], [1, 0, 2]), *filter(None, [node.optional(4)])]
    zeros = expand(constant(0.0), (directions, batch, units))
    states = [node.optional(index) or zeros for index in (5, 6)[: 1 + (node.op == "LSTM")]]
    states = [reshape(transpose(state, [1, 0, 2]), (batch, directions * units)) for state in states]
    activations = [name.lower() for name in node.get("activations") or _USUAL[node.op] * directions]
    if not set(activations) <= {"sigmoid", "tanh", "relu", "hardsigmoid"}:
        raise Unsupported("with other activations than sigmoid, tanh, relu and hardsigmoid")
    is_usual = (
        activations in (_USUAL[node.op] * directions, ["relu"] * directions)
        and not (node.get("direction") == "reverse" and len(inputs) == 2)
        and (node.op != "GRU" or node.get("linear_before_reset"))
        and not (node.get("clip") or (node.optional(7) and not is_filled(node[7], 0)))
    )
    y, *last = (_as_layer if is_usual else _as_scans)(node, inputs, states, activations)
    last = [transpose(reshape(state, (batch, directions, units)), [1, 0, 2]) for state in last]
    return [transpose(reshape(y, (batch, steps, directions, units)), [1, 2, 0, 3]), *last]


def _arrays(node: Operands, direction: int) -> list[np.ndarray]:
    """The matrices for the input and for the state, and their biases."""
    directions, rows, _ = node.weight(2).shape
    biases = node.weight(3) if node.optional(3) else filled((directions, 2 * rows), 0)
    return [*[node.weight(index).array[direction] for index in (1, 2)], *np.split(biases.array[direction], 2)]


def _as_layer(node: Operands, inputs: list[Term], states: list[Term], activations: list[str]) -> list[Term]:
    (directions, _, units), gates = node.weight(2).shape, _GATES[node.op]
    weights = {}
    for direction, suffix in enumerate(["_l0", "_l0_reverse"][:directions]):
        names = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        for name, array in zip(names, _arrays(node, direction), strict=True):
            by_gate = np.split(array, len(gates))
            weights[name + suffix] = Const.of(np.concatenate([by_gate[gate] for gate in gates]), learned=True)
    settings: dict[str, object] = {"units": units, "bidirectional": directions == 2, "states": True}
    if node.op == "RNN":
        settings["activation"] = activations[0]
    if not all(is_filled(state, 0) for state in states):
        settings["initial"] = states
    if node.get("direction") != "reverse":
        return items(call(node.op.lower(), *inputs, weights=weights, **settings))
    y, *last = items(call(node.op.lower(), call("flip", inputs[0], axis=1), weights=weights, **settings))
    return [call("flip", y, axis=1), *last]


def _as_scans(node: Operands, inputs: list[Term], states: list[Term], activations: list[str]) -> list[Term]:
    (directions, _, units), count = node.weight(2).shape, len(_USUAL[node.op])
    passes = []
    for direction in range(directions):
        initial = [cut(state, 1, direction * units, (direction + 1) * units) for state in states]
        cell = partial(_cell, node, direction, activations[direction * count :][:count])
        passes.append(scan(inputs, initial, cell, direction == 1 or node.get("direction") == "reverse"))
    return [concat(parts, parts[0].rank - 1) for parts in zip(*passes, strict=True)]


def _cell(node: Operands, direction: int, activations: list[str], x: Term, states: list[Term]) -> list[Term]:
    """The equations of ONNX's specification."""
    w, r, w_bias, r_bias = (np.split(array, len(_GATES[node.op])) for array in _arrays(node, direction))
    h = states[0]

    def dense(x: Term, matrix: np.ndarray, bias: np.ndarray) -> Term:
        weights = {"weight": Const.of(matrix, learned=True), "bias": Const.of(bias, learned=True)}
        return call("dense", x, weights=weights, units=len(bias), bias=True, axis=-1)

    def both(gate: int, state: Term) -> Term:
        return dense(concat([x, state], 1), np.hstack([w[gate], r[gate]]), w_bias[gate] + r_bias[gate])

    def activate(index: int, y: Term, clipped: bool = True) -> Term:
        if clipped and (bound := node.get("clip")):
            y = call("clamp", y, min=-bound, max=bound)
        if activations[index] == "hardsigmoid":
            return call("hardsigmoid", y, slope=0.2, offset=0.5)
        return call(activations[index], y)

    if node.op == "RNN":
        return [activate(0, both(0, h))] * 2
    if node.op == "GRU":
        keep, reset = activate(0, both(0, h)), activate(0, both(1, h))
        if node.get("linear_before_reset"):
            new = call("+", dense(x, w[2], w_bias[2]), call("*", reset, dense(h, r[2], r_bias[2])))
        else:
            new = both(2, call("*", reset, h))
        return [call("+", call("*", elementwise("-", 1.0, keep), activate(1, new)), call("*", keep, h))] * 2

    def gate(index: int, c: Term) -> Term:
        y = both(index, h)
        if node.optional(7):
            peephole = np.split(node.weight(7).array[direction], 3)[index]
            y = call("+", y, elementwise("*", c, constant(Const.of(peephole, learned=True))))
        return activate(0, y)

    c = states[1]
    c = call("+", call("*", gate(2, c), c), call("*", gate(0, c), activate(1, both(3, h))))
    h = call("*", gate(1, c), activate(2, c, clipped=False))
    return [h, h, c]
