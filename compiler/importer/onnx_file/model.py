"""An ONNX model as plain data. The field numbers are those of onnx.proto."""

from __future__ import annotations

import mmap
import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from netc.compiler.importer import limits
from netc.compiler.importer.onnx_file.tensors import DTYPES, Storage, StoredTensor, read_tensor
from netc.compiler.importer.onnx_file.wire import Malformed, Message
from netc.spec.support.errors import NetcError


class Declaration(NamedTuple):
    """An input or output. A size is a number, a name, or "" where the file gives neither."""

    name: str
    # None for what is no tensor of numbers.
    dtype: np.dtype | None
    shape: tuple[int | str, ...] | None


@dataclass(eq=False)
class OnnxNode:
    # With its domain in front, unless that is the standard one.
    op: str
    name: str
    # "" stands for an optional one that is left out.
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]
    metadata: dict[str, str]
    encoded: bytes

    @property
    def graphs(self) -> list[OnnxGraph]:
        return [value for value in self.attributes.values() if isinstance(value, OnnxGraph)]

    @cached_property
    def reads(self) -> list[str]:
        """Its inputs, and what its graphs read from outside."""
        return [name for name in self.inputs if name] + [name for g in self.graphs for name in g.captures]


@dataclass(eq=False)
class OnnxGraph:
    name: str
    # Without the initializers, which old files also list as inputs.
    inputs: list[Declaration]
    outputs: list[Declaration]
    # Those that the outputs need, without the `Constant` nodes, whose values are the `literals`.
    nodes: list[OnnxNode]
    initializers: dict[str, StoredTensor]
    literals: dict[str, StoredTensor]

    @cached_property
    def captures(self) -> list[str]:
        """The names that it reads and does not define."""
        own = {*self.initializers, *self.literals, *[declared.name for declared in self.inputs]}
        own.update(name for node in self.nodes for name in node.outputs)
        read = [name for node in self.nodes for name in node.reads] + [y.name for y in self.outputs]
        return [name for name in dict.fromkeys(read) if name not in own]


@dataclass(eq=False)
class OnnxModel:
    path: Path
    graph: OnnxGraph
    opset: int
    producer: str
    metadata: dict[str, str]


def read_model(path: str | os.PathLike[str]) -> OnnxModel:
    storage = Storage(path := Path(path))
    if not storage.model.size:
        raise NetcError(f"{path} is empty")
    with mmap.mmap(storage.model.stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if data[:24] == b"version https://git-lfs.":
            raise NetcError(f"{path} is a Git LFS pointer, not the model", "fetch it with `git lfs pull`")
        try:
            model = Message(data, slice(0, len(data)))
            opsets = {entry.text(1) or "ai.onnx": entry.integer(2) for entry in model.messages(8)}
            graph = _Reader(storage).graph(model.message(7), 0)
            if not graph.outputs or "ai.onnx" not in opsets:
                raise Malformed(f"it names no {'opset' if graph.outputs else 'outputs'}")
            if graph.captures:
                raise Malformed(f"nothing computes {graph.captures[0][:200]!r}")
            return OnnxModel(path, graph, opsets["ai.onnx"], model.text(2), model.pairs(14))
        except Malformed as error:
            raise NetcError(f"{path} is damaged, or no ONNX model: {error}") from None


class _Reader:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._nodes = 0

    def graph(self, message: Message, depth: int) -> OnnxGraph:
        self._nodes += len(message.spans(1))
        if self._nodes > limits.NODES:
            raise limits.past_limit("the number of nodes", limits.NODES)
        if depth > limits.NESTING:
            raise limits.past_limit("the nesting of graphs", limits.NESTING)
        tensors = [read_tensor(tensor, self._storage) for tensor in message.messages(5)]
        initializers = {tensor.name: tensor for tensor in tensors}
        inputs = [x for x in map(_declaration, message.messages(11)) if x.name not in initializers]
        outputs = [_declaration(output) for output in message.messages(12)]
        nodes = [self._node(Message(message.data, span), depth) for span in message.spans(1)]
        made = [name for node in nodes for name in node.outputs if name]
        made += [x.name for x in inputs] + [tensor.name for tensor in tensors]
        if len(set(made)) != len(made):
            raise Malformed("two tensors have one name")
        literals = {node.outputs[0]: _literal(node) for node in nodes if node.op == "Constant"}
        nodes = _needed([node for node in nodes if node.op != "Constant"], [y.name for y in outputs])
        return OnnxGraph(message.text(2), inputs, outputs, nodes, initializers, literals)

    def _node(self, message: Message, depth: int) -> OnnxNode:
        op, domain, outputs = message.text(4), message.text(7), message.texts(2)
        if not outputs:
            raise Malformed("a node has no outputs")
        return OnnxNode(
            op if domain in ("", "ai.onnx") else f"{domain}.{op}",
            message.text(3),
            message.texts(1),
            outputs,
            {entry.text(1): self._attribute(entry, depth) for entry in message.messages(5)},
            message.pairs(9),
            b"" if op == "Constant" else message.data[message.span],
        )

    def _attribute(self, message: Message, depth: int) -> Any:
        match message.integer(20):
            case 1:
                return (_floats(message.bytes(2)) or [0.0])[-1]
            case 2:
                return message.integer(3)
            case 3:
                return message.bytes(4).decode(errors="replace")
            case 4:
                return read_tensor(message.message(5), self._storage)
            case 5:
                return self.graph(message.message(6), depth + 1)
            case 6:
                return _floats(message.bytes(7))
            case 7:
                return message.integers(8).tolist()
            case 8:
                return message.texts(9)
        return None


def _floats(data: bytes) -> list[float]:
    """With the digits that float32 has: 1e-5, not 9.999999747378752e-06."""
    return [float(f"{number:.7g}") for number in np.frombuffer(data, "<f4", len(data) // 4)]


def _declaration(message: Message) -> Declaration:
    tensor = message.message(2).message(1)
    sizes = [
        size.integer(1) if size.integer(1) > 0 else size.text(2) for size in tensor.message(2).messages(1)
    ]
    return Declaration(message.text(1), DTYPES.get(tensor.integer(1)), tuple(sizes) if 2 in tensor else None)


def _literal(node: OnnxNode) -> StoredTensor:
    match list(node.attributes.items()):
        case [("value", StoredTensor() as tensor)]:
            return tensor
        case [("value_int" | "value_ints", int() | [] | [int(), *_] as numbers)]:
            return StoredTensor.of(np.array(numbers, np.int64))
        case [("value_float" | "value_floats", float() | [] | [float(), *_] as numbers)]:
            return StoredTensor.of(np.array(numbers, np.float32))
    raise Malformed(f"the constant {node.outputs[0][:200]!r} holds no numbers")


def _needed(nodes: list[OnnxNode], outputs: Iterable[str]) -> list[OnnxNode]:
    """The nodes that the outputs need, each after those that it reads. Not every file keeps that order."""
    makers = {name: node for node in nodes for name in node.outputs if name}
    needed: set[OnnxNode] = set()
    pending = list(outputs)
    while pending:
        if (node := makers.get(pending.pop())) and node not in needed:
            needed.add(node)
            pending += node.reads
    placed: dict[OnnxNode, None] = {}
    entered: set[OnnxNode] = set()
    stack = [node for node in reversed(nodes) if node in needed]
    while stack:
        node = stack[-1]
        missing = [makers[name] for name in node.reads if name in makers and makers[name] not in placed]
        if not missing:
            placed[stack.pop()] = None
        elif node in entered:
            raise Malformed("its nodes form a cycle")
        entered.add(node)
        stack += missing
    return list(placed)
