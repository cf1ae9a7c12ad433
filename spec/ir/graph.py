"""The graph: typed values, each made by a node that applies a primitive to earlier values.

A value gets its type when it is made. A graph is just its outputs, so what nothing needs is not in it.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias, TypeVar, dataclass_transform

from netc.spec.ir.dims import Dim, Shape, show

if TYPE_CHECKING:
    from netc.spec.ir.net import Step

# No spec has float16; only the compiler makes it.
DType: TypeAlias = Literal["float32", "float16", "int64", "bool"]
Type: TypeAlias = tuple[DType, Shape]
Operand: TypeAlias = "Value | float | Dim"
Gradients: TypeAlias = "Sequence[Value | None]"
T = TypeVar("T")

_serials = itertools.count()
_origin: ContextVar[Step | None] = ContextVar("origin", default=None)


class Value:
    """A tensor. Arithmetic operators apply primitives, with NumPy's broadcasting."""

    __slots__ = ("dtype", "node", "shape")

    def __init__(self, node: Node, dtype: DType, shape: Shape) -> None:
        self.node = node
        self.dtype = dtype
        self.shape = shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def op(self) -> Primitive:
        return self.node.op

    def __repr__(self) -> str:
        """The type, as a spec writes it."""
        return ("" if self.dtype == "float32" else self.dtype) + show(self.shape)

    def __add__(self, other: Operand) -> Value:
        return _binary("Add", self, other)

    def __radd__(self, other: Operand) -> Value:
        return _binary("Add", other, self)

    def __sub__(self, other: Operand) -> Value:
        return _binary("Sub", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return _binary("Sub", other, self)

    def __mul__(self, other: Operand) -> Value:
        return _binary("Mul", self, other)

    def __rmul__(self, other: Operand) -> Value:
        return _binary("Mul", other, self)

    def __truediv__(self, other: Operand) -> Value:
        return _binary("Div", self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return _binary("Div", other, self)

    def __mod__(self, other: Operand) -> Value:
        return _binary("Mod", self, other)

    def __pow__(self, other: Operand) -> Value:
        return _binary("Pow", self, other)

    def __neg__(self) -> Value:
        return _binary("Mul", self, -1)


def _binary(name: str, a: Operand, b: Operand) -> Value:
    from netc.spec.ir.primitives.elementwise import binary  # The primitives are built on this module.

    return binary(name, a, b)


class Node:
    """One application of a primitive. `origin` is the layer or operator of the spec that it belongs to."""

    __slots__ = ("inputs", "op", "origin", "outputs", "serial")

    def __init__(self, op: Primitive, inputs: Sequence[Value]) -> None:
        self.op = op
        self.inputs = tuple(inputs)
        self.origin = _origin.get()
        self.serial = next(_serials)
        self.outputs = tuple([Value(self, *type) for type in op.types(*inputs)])

    @property
    def output(self) -> Value:
        return self.outputs[0]


class Writer(Protocol):
    """What a primitive emits its ONNX nodes to. Tensors are known by their ONNX names."""

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        """Adds a node with one output."""

    def ops(self, kind: str, inputs: Sequence[str], outputs: int, **attributes: Any) -> list[str]:
        """Adds a node with several outputs."""

    def sizes(self, sizes: Sequence[Dim]) -> str:
        """An int64 vector, computed from the graph's inputs where a size is symbolic."""

    def scalar(self, value: float | Dim, dtype: DType = "float32") -> str: ...

    def name(self, constant: Value) -> str: ...

    def element_type(self, dtype: str) -> int: ...

    def body(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> Any:
        """A nested graph, for an attribute."""


class Primitive:
    """An operation. Its fields are its attributes; calling it applies it.

    A primitive needs no `gradient` or no `emit` if it can `expand` into others that have them.
    """

    def __call__(self, *inputs: Value) -> Value:
        return Node(self, inputs).outputs[0]

    def types(self, *inputs: Any, **_: Any) -> Sequence[Type]:
        """The types of the results. Layers have checked the inputs, so this refuses nothing."""
        return [(inputs[0].dtype, inputs[0].shape)]

    def gradient(self, node: Node, *upstream: Any, **_: Any) -> Gradients:
        """Each input's gradient from each result's. The caller undoes broadcasting."""
        raise NotImplementedError

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str | Sequence[str]:
        """Writes the ONNX nodes, and gives the names of the results."""
        raise NotImplementedError

    def expand(self, *inputs: Any, **_: Any) -> Value | Sequence[Value]:
        """The same results from simpler primitives."""
        raise NotImplementedError

    def rebuild(self, inputs: Sequence[Value], rule: Any = None) -> Sequence[Value] | None:
        """For a primitive with a body: its results on these inputs, with a rewriting rule applied inside."""
        return None

    def emits(self, node: Node) -> bool:
        """Whether `emit` can write this node. If not, it is expanded first."""
        return self.has("emit")

    def has(self, method: Literal["gradient", "emit", "expand"]) -> bool:
        return getattr(type(self), method) is not getattr(Primitive, method)

    def across(self, node: Node) -> Iterable[Dim]:
        """The sizes along which elements interact. A node mixes examples if one depends on the batch."""
        return ()

    def macs(self, node: Node) -> Dim:
        """The multiply-adds of a convolution or matrix product."""
        return 0

    def key(self) -> object:
        """Equal for primitives that compute the same function."""
        return type(self), *vars(self).values()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in vars(self).items())})"


@dataclass_transform()
def primitive(cls: type[T]) -> type[T]:
    """A dataclass with only its constructor: the other methods would slow the start of every command."""
    return dataclass(eq=False, repr=False)(cls)


@dataclass
class Graph:
    """Named inputs and outputs: what becomes one ONNX file. A Weight that is no input is a constant."""

    name: str
    inputs: dict[str, Value]
    outputs: dict[str, Value]

    def nodes(self) -> list[Node]:
        return trace(self.outputs.values())

    def __str__(self) -> str:
        names = {value: name for name, value in self.inputs.items()}
        lines = [f"input {name}: {value}" for name, value in self.inputs.items()]
        for node in trace(self.outputs.values(), names):
            names.update({value: f"%{len(names) + i}" for i, value in enumerate(node.outputs)})
            results = ", ".join(f"{names[value]}: {value}" for value in node.outputs)
            lines.append(" ".join([results, "=", repr(node.op), *[names[value] for value in node.inputs]]))
        return "\n".join(lines + [f"output {name} = {names[value]}" for name, value in self.outputs.items()])


def trace(outputs: Iterable[Value], stop: Collection[Value] = (), since: int = 0) -> list[Node]:
    """The nodes that the outputs need, in the order they were made.

    The walk ends at the values in `stop`, and at nodes made before the serial number `since`.
    """
    seen: set[Node] = set()
    pending = list(outputs)
    while pending:
        value = pending.pop()
        node = value.node
        if node not in seen and node.serial >= since and value not in stop:
            seen.add(node)
            pending += node.inputs
    return sorted(seen, key=lambda node: node.serial)


def next_serial() -> int:
    """A number above that of every node made so far."""
    return next(_serials)


@contextmanager
def made_by(step: Step | None) -> Iterator[None]:
    """Nodes made inside belong to this step."""
    token = _origin.set(step)
    try:
        yield
    finally:
        _origin.reset(token)


def as_values(result: Value | Sequence[Value]) -> Sequence[Value]:
    return [result] if isinstance(result, Value) else result


def replay(
    nodes: Iterable[Node],
    replaced: dict[Value, Value],
    rule: Callable[[Node, list[Value]], Value | Sequence[Value] | None] | None = None,
) -> None:
    """Applies the nodes again to replaced inputs, and adds their results to `replaced`.

    `rule` sees each node with its new inputs, and gives other results or None to keep the primitive.
    """
    token = _origin.set(None)
    # Nodes run in the order they were made. One left as it was would move ahead of all that are new.
    untouched = True
    try:
        for node in nodes:
            _origin.set(node.origin)
            inputs = [replaced.get(value, value) for value in node.inputs]
            results = rule(node, inputs) if rule else None
            if results is None:
                results = node.op.rebuild(inputs, rule)
            if results is None:
                stays = not inputs or (untouched and tuple(inputs) == node.inputs)
                results = node.outputs if stays else Node(node.op, inputs).outputs
            untouched = untouched and results is node.outputs
            replaced.update(zip(node.outputs, as_values(results), strict=True))
    finally:
        _origin.reset(token)
