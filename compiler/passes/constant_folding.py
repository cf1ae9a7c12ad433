"""Constant folding: finds what depends only on stored weights and constants, and computes it with NumPy.

Of `Conv(x, w * scale)`, a file holds `Conv(x, c)`. The graph keeps `w * scale` until the file is written, so
no pass needs the weights, and only one folded tensor is in memory at a time.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from netc.spec.ir.graph import Graph, Node, Value, trace
from netc.spec.ir.primitives.elementwise import Binary, Cast, Unary, Where
from netc.spec.ir.primitives.indexing import Gather
from netc.spec.ir.primitives.leaves import Constant, Iota, Weight
from netc.spec.ir.primitives.movement import Broadcast, Concat, Pad, Reshape, Slice, Split, Transpose
from netc.spec.ir.primitives.products import MatMul
from netc.spec.ir.primitives.reductions import Reduce

# Up to this many elements, a result is worth storing even if it is larger than what it is made from.
_SMALL = 4096

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Relu": lambda x: np.maximum(x, 0),
    "Sqrt": np.sqrt,
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": lambda a, b: a / b if a.dtype.kind == "f" else np.sign(a * b) * (abs(a) // abs(b)),
    "Mod": np.mod,
    "Max": np.maximum,
    "Min": np.minimum,
    "Equal": np.equal,
    "Less": np.less,
    "Greater": np.greater,
}


def _slice(op: Slice, x: np.ndarray) -> np.ndarray:
    cuts = {axis: slice(start, stop) for axis, start, stop in op.bounds}
    return x[tuple(cuts.get(axis, slice(None)) for axis in range(x.ndim))]


_RULES: dict[type, Callable[..., Any]] = {
    Constant: lambda op: np.asarray(op.data, op.dtype),
    Iota: lambda op: np.arange(op.size),
    Unary: lambda op, x: _FUNCTIONS[op.name](x),
    Binary: lambda op, a, b: _FUNCTIONS[op.name](a, b),
    Cast: lambda op, x: x,
    Where: lambda op, *arrays: np.where(*arrays),
    Reshape: lambda op, x: x.reshape(op.shape),
    Transpose: lambda op, x: x.transpose(op.order),
    Broadcast: lambda op, x: np.broadcast_to(x, op.shape),
    Concat: lambda op, *parts: np.concatenate(parts, op.axis),
    Split: lambda op, x: np.split(x, np.cumsum(op.sizes[:-1]), op.axis),
    Slice: _slice,
    Pad: lambda op, x: np.pad(x, op.amounts, constant_values=op.value),
    Gather: lambda op, x, indices: np.take(x, indices, op.axis),
    MatMul: lambda op, a, b: a @ b,
    Reduce: lambda op, x: getattr(np, op.kind.lower())(x, op.axes, keepdims=op.keep),
}


def array(data: np.ndarray) -> Value:
    """A constant of the graph."""
    if data.dtype.kind == "f":
        return Constant(data.astype(np.float32), "float32", data.shape)()
    return Constant(data.astype(np.int64), "int64", data.shape)()


def _computable(node: Node) -> bool:
    op = node.op
    if isinstance(op, Weight):
        return True
    if type(op) not in _RULES or (isinstance(op, Unary | Binary) and op.name not in _FUNCTIONS):
        return False
    shapes = [value.shape for value in node.outputs]
    rows = [*shapes, *(op.bounds if isinstance(op, Slice) else op.amounts if isinstance(op, Pad) else ())]
    if not all(isinstance(size, int) for row in rows for size in row):
        return False
    if isinstance(op, Broadcast | Iota | Binary | Where):
        made, *read = [math.prod(cast(tuple[int, ...], value.shape)) for value in (node.output, *node.inputs)]
        return made <= max([_SMALL, *read])
    return True


class ConstantAnalysis:
    """Tells which values are known before the graph runs."""

    def __init__(self, graph: Graph) -> None:
        self._known = dict.fromkeys(graph.inputs.values(), False)

    def __contains__(self, value: Value) -> bool:
        known = self._known
        if value not in known:
            for node in trace([value], known):
                static = all(known[x] for x in node.inputs) and _computable(node)
                known.update(dict.fromkeys(node.outputs, static))
        return known[value]


class ConstantFolder:
    """Computes values from weights and `given` arrays. It keeps only small results, so memory stays low."""

    def __init__(
        self, weights: Mapping[str, np.ndarray], given: Mapping[Value, np.ndarray] | None = None
    ) -> None:
        self._weights = weights
        self._kept = dict(given or {})
        # The other parts of the last value, if it was part of a split. They tend to be asked for next.
        self._parts: dict[Value, np.ndarray] = {}

    def __call__(self, value: Value) -> np.ndarray:
        if value in self._parts:
            return self._parts.pop(value)
        nodes = trace([value], self._kept)
        last_reader = {x: node for node in nodes for x in node.inputs}
        arrays: dict[Value, np.ndarray] = {}
        for node in nodes:
            inputs = [arrays[x] if x in arrays else self._kept[x] for x in node.inputs]
            for output, result in zip(node.outputs, self._results(node, inputs), strict=True):
                result = np.asarray(result, output.dtype)
                # A small view would keep a large array alive.
                small = result.size <= _SMALL
                (self._kept if small else arrays)[output] = result.copy() if small else result
            for x in node.inputs:
                if last_reader[x] is node:
                    arrays.pop(x, None)
        if value not in arrays:
            return self._kept[value]
        self._parts = {y: arrays[y] for y in value.node.outputs if y in arrays}
        return self._parts.pop(value)

    def _results(self, node: Node, inputs: list[np.ndarray]) -> Sequence[Any]:
        if isinstance(node.op, Weight):
            return [self._weights[node.op.name]]
        with np.errstate(all="ignore"):
            result = _RULES[type(node.op)](node.op, *inputs)
        return result if isinstance(result, list) else [result]


def stored_weights(graph: Graph) -> list[str]:
    """The weights that the graph's file holds: those that it reads and does not take as inputs."""
    nodes = trace(graph.outputs.values(), set(graph.inputs.values()))
    return list(dict.fromkeys(node.op.name for node in nodes if isinstance(node.op, Weight)))
