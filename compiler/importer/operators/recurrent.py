"""RNN, GRU and LSTM. ONNX has time first, a direction axis, and its own order of gates."""

from typing import Any

import numpy as np

from netc.compiler.importer.graph import building
from netc.compiler.importer.graph.building import is_filled, reshape, transpose
from netc.compiler.importer.graph.constants import Const, filled
from netc.compiler.importer.graph.terms import Term, Unsupported, call, constant, items
from netc.compiler.importer.operators.table import Operands, operator

# For each gate in PyTorch's order, its place in ONNX's.
_GATES = {"RNN": [0], "GRU": [1, 0, 2], "LSTM": [0, 2, 3, 1]}
_ACTIVATIONS = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}


def _settings(node: Operands, directions: int) -> dict[str, Any]:
    for attribute in ("clip", "input_forget", "layout"):
        if node.get(attribute):
            raise Unsupported(f"with {attribute}")
    if (peepholes := node.optional(7)) and not is_filled(peepholes, 0):
        raise Unsupported("with peepholes")
    settings: dict[str, Any] = {"bidirectional": directions == 2, "states": True}
    if node.op == "GRU" and not node.get("linear_before_reset"):
        settings["reset_after"] = False
    activations = [name.lower() for name in node.get("activations", [])]
    if node.op == "RNN" and set(activations) == {"relu"}:
        settings["activation"] = "relu"
    elif activations not in ([], _ACTIVATIONS[node.op], _ACTIVATIONS[node.op] * 2):
        raise Unsupported("with other activations than the usual ones")
    return settings


def _weights(node: Operands, directions: int, units: int) -> dict[str, Const]:
    gates = _GATES[node.op]
    biases = node.weight(3) if node.optional(3) else filled((directions, 2 * len(gates) * units), 0)
    weights = {}
    for direction, suffix in enumerate(["_l0", "_l0_reverse"][:directions]):
        arrays = [node.weight(1).array[direction], node.weight(2).array[direction]]
        arrays += np.split(biases.array[direction], 2)
        for name, array in zip(("weight_ih", "weight_hh", "bias_ih", "bias_hh"), arrays, strict=True):
            by_gate = np.split(array, len(gates))
            weights[name + suffix] = Const.of(np.concatenate([by_gate[gate] for gate in gates]), learned=True)
    return weights


@operator(*_GATES)
def recurrent(node: Operands) -> list[Term]:
    (steps, batch, _), (directions, _, units) = node[0].shape, node.weight(2).shape
    x, lengths, settings = transpose(node[0], [1, 0, 2]), node.optional(4), _settings(node, directions)
    backward = node.get("direction") == "reverse"
    if backward and lengths:
        raise Unsupported("that runs only backward over sequences of different lengths")
    given = [node.optional(index) for index in (5, 6)[: 1 + (node.op == "LSTM")]]
    if any(state and not is_filled(state, 0) for state in given):
        states = [state or building.expand(constant(0.0), (directions, batch, units)) for state in given]
        settings["initial"] = [reshape(transpose(s, [1, 0, 2]), (batch, directions * units)) for s in states]
    inputs = [call("flip", x, axis=1) if backward else x, *([lengths] if lengths else [])]
    y, *last = items(
        call(node.op.lower(), *inputs, weights=_weights(node, directions, units), units=units, **settings)
    )
    y = reshape(call("flip", y, axis=1) if backward else y, (batch, steps, directions, units))
    last = [transpose(reshape(state, (batch, directions, units)), [1, 0, 2]) for state in last]
    return [transpose(y, [1, 2, 0, 3]), *last]
