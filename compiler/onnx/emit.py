"""Graph to ONNX nodes. Constants and stored weights are only named here; `files.py` streams them in."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from netc.compiler.parallel.branches import Choice
from netc.compiler.passes.constant_folding import ConstantAnalysis
from netc.spec.ir import dims
from netc.spec.ir.dims import Atom, Dim, Symbolic
from netc.spec.ir.graph import DType, Graph, Node, Value, trace
from netc.spec.ir.primitives.leaves import Weight
from netc.spec.ir.primitives.movement import Reshape
from netc.spec.support.pauses import without_collection

ELEMENT_TYPES: dict[str, int] = {
    "float32": TensorProto.FLOAT,
    "float16": TensorProto.FLOAT16,
    "int64": TensorProto.INT64,
    "int32": TensorProto.INT32,
    "bool": TensorProto.BOOL,
}


@without_collection()
def emit(graph: Graph) -> tuple[GraphProto, dict[str, Value]]:
    """The ONNX graph, and the constant values that it still needs as initializers, by name."""
    emitter = _Emitter(graph)
    outputs = emitter.write(graph.outputs)
    inputs = [_declaration(name, value) for name, value in graph.inputs.items()]
    proto = helper.make_graph(
        emitter.nodes, graph.name, inputs, outputs, emitter.literals, value_info=emitter.shapes
    )
    return proto, emitter.stored


def _declaration(name: str, value: Value) -> ValueInfoProto:
    shape = [size if isinstance(size, int) else str(size) for size in value.shape]
    known = not isinstance(value.op, Choice)
    return helper.make_tensor_value_info(name, ELEMENT_TYPES[value.dtype], shape if known else None)


class _Emitter:
    """The Writer that primitives emit to. Its own names hold a slash, as none in a spec can."""

    def __init__(self, graph: Graph) -> None:
        self.nodes: list[NodeProto] = []
        self.shapes: list[ValueInfoProto] = []
        self.literals: list[TensorProto] = []
        self.stored: dict[str, Value] = {}
        self._top = self.nodes
        self._inputs = graph.inputs
        self._constants = ConstantAnalysis(graph)
        self._names = {value: name for name, value in graph.inputs.items()}
        self._emitted: list[Value] = []
        self._made: dict[object, str] = {}
        self._counts: Counter[str] = Counter()
        self._path = ""

    def write(self, outputs: dict[str, Value]) -> list[ValueInfoProto]:
        wanted = {value: name for name, value in reversed(outputs.items())}
        for node in trace(outputs.values(), self._names):
            if node.output not in self._constants:
                self._emit(node, wanted)
        for name, value in outputs.items():
            if self.name(value) != name:
                self.nodes.append(
                    helper.make_node("Identity", [self.name(value)], [name], self._fresh("Identity"))
                )
        return [_declaration(name, value) for name, value in outputs.items()]

    def _emit(self, node: Node, wanted: dict[Value, str]) -> None:
        self._path = node.origin.path if node.origin else ""
        first = len(self.nodes)
        emitted = node.op.emit(self, node, *[self.name(value) for value in node.inputs])
        last = self.nodes[-1].output if len(self.nodes) > first and node.inputs else []
        for value, name in zip(node.outputs, [emitted] if isinstance(emitted, str) else emitted, strict=True):
            if value in wanted and name in last:
                last[list(last).index(name)] = name = wanted[value]
            elif isinstance(node.op, Reshape) and not all(isinstance(size, int) for size in value.shape):
                # Else ONNX Runtime loses the sizes' names here, and fuses less from here on.
                self.shapes.append(_declaration(name, value))
            self._names[value] = name
        self._emitted += node.outputs

    def _fresh(self, kind: str) -> str:
        name = f"{self._path}/{kind}"
        self._counts[name] += 1
        return name if self._counts[name] == 1 else f"{name}_{self._counts[name]}"

    def name(self, value: Value) -> str:
        if value not in self._names:
            self._names[value] = value.op.name if isinstance(value.op, Weight) else self._fresh("Constant")
            self.stored[self._names[value]] = value
        return self._names[value]

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        return self.ops(kind, inputs, 1, **attributes)[0]

    def ops(self, kind: str, inputs: Sequence[str], outputs: int, **attributes: Any) -> list[str]:
        name = self._fresh(kind)
        results = [name] if outputs == 1 else [f"{name}:{i}" for i in range(outputs)]
        self.nodes.append(helper.make_node(kind, inputs, results, name, **attributes))
        return results

    def element_type(self, dtype: str) -> int:
        return ELEMENT_TYPES[dtype]

    def body(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> GraphProto:
        outer = self.nodes, self.shapes, self._path, self._emitted
        self.nodes, self.shapes, self._emitted = [], [], []
        self._names |= {value: self._fresh("Input") for value in inputs}
        results = {self._fresh("Output"): value for value in outputs}
        declared = self.write(results)
        # Another body cannot see these, and has to compute them again.
        for value in self._emitted:
            del self._names[value]
        nodes, shapes = self.nodes, self.shapes
        self.nodes, self.shapes, self._path, self._emitted = outer
        arguments = [_declaration(self._names[value], value) for value in inputs]
        return helper.make_graph(nodes, self._fresh("Body"), arguments, declared, value_info=shapes)

    def _literal(self, data: Any, dtype: DType) -> str:
        key = (repr(data), dtype)
        if key not in self._made:
            self._made[key] = name = f"/Literal_{len(self.literals)}"
            self.literals.append(numpy_helper.from_array(np.array(data, dtype), name))
        return self._made[key]

    def _once(self, kind: str, *inputs: str, **attributes: Any) -> str:
        """A node that computes sizes. It goes in the outermost graph, where every body can read it."""
        key = (kind, inputs, *attributes.values())
        if key not in self._made:
            saved, (self.nodes, self._path) = (self.nodes, self._path), (self._top, "sizes")
            self._made[key] = self.op(kind, *inputs, **attributes)
            self.nodes, self._path = saved
        return self._made[key]

    def sizes(self, sizes: Sequence[Dim]) -> str:
        if all(isinstance(size, int) for size in sizes):
            return self._literal(list(sizes), "int64")
        parts = [self._size(size) for size in sizes]
        return parts[0] if len(parts) == 1 else self._once("Concat", *parts, axis=0)

    def scalar(self, value: float | Dim, dtype: DType = "float32") -> str:
        if not isinstance(value, Symbolic):
            return self._literal(value, dtype)
        number = self._once("Squeeze", self._size(value), self.sizes([0]))
        return number if dtype == "int64" else self._once("Cast", number, to=ELEMENT_TYPES[dtype])

    def _size(self, size: Dim) -> str:
        """The size as a vector of one element."""
        if isinstance(size, int):
            return self.sizes([size])
        terms = []
        for atoms, factor in size.terms.items():
            factors = [self._atom(atom) for atom in atoms]
            if factor != 1 or not atoms:
                factors.append(self._size(factor))
            terms.append(self._combine("Mul", factors))
        return self._combine("Add", terms)

    def _combine(self, kind: str, names: list[str]) -> str:
        result = names[0]
        for name in names[1:]:
            result = self._once(kind, result, name)
        return result

    def _atom(self, atom: Atom) -> str:
        if atom.numerator is not None:
            numerator, divisor = self._size(atom.numerator), self._size(atom.divisor)
            # Div rounds toward zero. The normal form keeps a numerator positive only over a constant.
            if isinstance(atom.divisor, Symbolic):
                numerator = self._once("Sub", numerator, self._once("Mod", numerator, divisor))
            return self._once("Div", numerator, divisor)
        for name, value in self._inputs.items():
            for axis, size in enumerate(value.shape):
                if (found := dims.multiple_of_symbol(size)) and found[0] == atom.text:
                    whole = self._once("Shape", name, start=axis, end=axis + 1)
                    return whole if found[1] == 1 else self._once("Div", whole, self._size(found[1]))
        raise AssertionError(f"no input reveals the size {atom.text}")
