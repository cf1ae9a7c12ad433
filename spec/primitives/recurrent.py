"""The three standard cells: as a scan, and as ONNX's fused operators."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

from netc.spec import dims
from netc.spec.dims import Dim
from netc.spec.graph import Node, Primitive, Type, Value, Writer, primitive
from netc.spec.primitives.elementwise import unary
from netc.spec.primitives.movement import concat, reshape, split
from netc.spec.primitives.products import linear
from netc.spec.primitives.scan import scan, skip_padding, within_lengths

Kind = Literal["RNN", "GRU", "LSTM"]
# Where ONNX's gates stand in PyTorch's order.
GATES: dict[Kind, tuple[int, ...]] = {"RNN": (0,), "GRU": (1, 0, 2), "LSTM": (0, 3, 1, 2)}


@primitive
class Recurrent(Primitive):
    """One direction of a recurrent layer.

    Inputs: x [T, N, in], PyTorch's four weights, the first states, and perhaps the lengths.
    Results: the sequence [T, N, units] and the last states.
    """

    kind: Kind
    activation: str
    reverse: bool
    unroll: bool

    @property
    def state_count(self) -> int:
        return 2 if self.kind == "LSTM" else 1

    def types(self, x: Value, *others: Value) -> Sequence[Type]:
        state = others[4].shape
        return [(x.dtype, (x.shape[0], *state)), *[(x.dtype, state)] * self.state_count]

    def expand(
        self, x: Value, w_in: Value, w_state: Value, b_in: Value, b_state: Value, *rest: Value
    ) -> list[Value]:
        initial, lengths = rest[: self.state_count], rest[self.state_count :]
        # The input's share of every step is one large product.
        driven = linear(x, w_in, b_in if self.kind == "GRU" else b_in + b_state)

        def cell(states: list[Value], items: list[Value]) -> tuple[Sequence[Value], Sequence[Value]]:
            new = self._step(items[0], states, w_state, b_state)
            return skip_padding(items[1], states, new, new[:1]) if lengths else (new, new[:1])

        sequences = [driven, *[within_lengths(x.shape[0], n) for n in lengths]]
        last, (sequence,) = scan(cell, initial, sequences, self.reverse, self.unroll)
        return [sequence, *last]

    def _step(self, driven: Value, states: list[Value], w_state: Value, b_state: Value) -> list[Value]:
        h = states[0]
        units = h.shape[1]
        if self.kind == "RNN":
            return [unary(self.activation, linear(h, w_state, driven))]
        if self.kind == "GRU":
            x_gates, x_new = split(driven, [2 * units, units], 1)
            h_gates, h_new = split(linear(h, w_state, b_state), [2 * units, units], 1)
            reset, update = split(unary("Sigmoid", x_gates + h_gates), [units] * 2, 1)
            candidate = unary("Tanh", x_new + reset * h_new)
            return [candidate + update * (h - candidate)]
        i, f, g, o = split(linear(h, w_state, driven), [units] * 4, 1)
        c = unary("Sigmoid", f) * states[1] + unary("Sigmoid", i) * unary("Tanh", g)
        return [unary("Sigmoid", o) * unary("Tanh", c), c]

    def fused(
        self, x: Value, w_in: Value, w_state: Value, b_in: Value, b_state: Value, *rest: Value
    ) -> list[Value]:
        """The same results from one ONNX operator, which has no gradient."""
        order = GATES[self.kind]

        def reordered(weight: Value) -> Value:
            gates = split(weight, [w_state.shape[1]] * len(order), 0)
            return concat([gates[i] for i in order], 0)

        tensors = [reordered(w_in), reordered(w_state), concat([reordered(b_in), reordered(b_state)], 0)]
        tensors = [reshape(t, (1, *t.shape)) for t in [*tensors, *rest[: self.state_count]]]
        results = Node(FusedRecurrent(self), [x, *tensors, *rest[self.state_count :]]).outputs
        shapes = [shape for _, shape in self.types(x, w_in, w_state, b_in, b_state, *rest)]
        return [reshape(result, shape) for result, shape in zip(results, shapes, strict=True)]

    def across(self, node: Node) -> Iterable[Dim]:
        return node.inputs[0].shape[:1]

    def macs(self, node: Node) -> Dim:
        x, w_in, w_state = node.inputs[:3]
        return x.shape[0] * x.shape[1] * (dims.product(w_in.shape) + dims.product(w_state.shape))


@primitive
class FusedRecurrent(Primitive):
    """Takes and gives ONNX's layouts, which have an axis for the direction."""

    layer: Recurrent

    def types(self, x: Value, *others: Value) -> Sequence[Type]:
        state = others[3].shape
        return [(x.dtype, (x.shape[0], *state)), *[(x.dtype, state)] * self.layer.state_count]

    def spell(self, writer: Writer, node: Node, *inputs: str) -> Sequence[str]:
        layer = self.layer
        states, lengths = inputs[4 : 4 + layer.state_count], inputs[4 + layer.state_count :]
        narrowed = writer.op("Cast", *lengths, to=writer.element_type("int32")) if lengths else ""
        attributes: dict[Kind, dict[str, Any]] = {
            "RNN": {"activations": [layer.activation]},
            "GRU": {"linear_before_reset": 1},
            "LSTM": {},
        }
        return writer.ops(
            layer.kind,
            [*inputs[:4], narrowed, *states],
            len(node.outputs),
            hidden_size=node.output.shape[-1],
            direction="reverse" if layer.reverse else "forward",
            **attributes[layer.kind],
        )
