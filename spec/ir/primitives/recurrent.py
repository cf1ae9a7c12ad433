"""The three standard cells: as a scan, and as ONNX's fused operators."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

from netc.spec.ir import dims
from netc.spec.ir.dims import Dim
from netc.spec.ir.graph import Node, Primitive, Type, Value, Writer, primitive
from netc.spec.ir.primitives.elementwise import unary
from netc.spec.ir.primitives.movement import concat, reshape, split
from netc.spec.ir.primitives.products import linear
from netc.spec.ir.primitives.scan import scan, skip_padding, within_lengths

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
        # Each gate has its own products, which take its activation along and leave nothing to split or join.
        units = [w_state.shape[1]] * len(GATES[self.kind])
        matrices, summed = split(w_state, units, 0), split(b_in + b_state, units, 0)
        # A GRU's reset gate also scales the state's bias for the candidate.
        apart = [split(bias, units, 0)[-1] for bias in (b_in, b_state)]
        biases = [*summed[:2], apart[0]] if self.kind == "GRU" else summed
        # The input's share of every step is one large product.
        driven = [linear(x, *pair) for pair in zip(split(w_in, units, 0), biases, strict=True)]

        def cell(states: list[Value], items: list[Value]) -> tuple[Sequence[Value], Sequence[Value]]:
            new = self._step(items[: len(units)], states, matrices, apart[1])
            return skip_padding(items[-1], states, new, new[:1]) if lengths else (new, new[:1])

        sequences = [*driven, *[within_lengths(x.shape[0], n) for n in lengths]]
        last, (sequence,) = scan(cell, initial, sequences, self.reverse, self.unroll)
        return [sequence, *last]

    def _step(
        self, driven: list[Value], states: list[Value], matrices: Sequence[Value], bias: Value
    ) -> list[Value]:
        h = states[0]

        def gate(index: int, activation: str = "Sigmoid") -> Value:
            return unary(activation, linear(h, matrices[index], driven[index]))

        if self.kind == "RNN":
            return [gate(0, self.activation)]
        if self.kind == "GRU":
            candidate = unary("Tanh", driven[2] + gate(0) * linear(h, matrices[2], bias))
            return [candidate + gate(1) * (h - candidate)]
        c = gate(1) * states[1] + gate(0) * gate(2, "Tanh")
        return [gate(3) * unary("Tanh", c), c]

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

    def emit(self, writer: Writer, node: Node, *inputs: str) -> Sequence[str]:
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
