"""Cuts a model into small ones that take their weights as inputs, so that it can run in little memory."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from netc.compiler.importer.onnx_file.model import OnnxModel, OnnxNode
from netc.compiler.importer.onnx_file.tensors import DTYPES
from netc.compiler.importer.onnx_file.wire import field

# A stage ends once it has read this many stored numbers.
_STAGE_ELEMENTS = 1_000_000
_TYPE_NUMBERS = {dtype: number for number, dtype in DTYPES.items()}
_IR_VERSION = 8


class Stage(NamedTuple):
    nodes: list[OnnxNode]
    inputs: list[str]
    outputs: list[str]
    # The inputs that no later stage reads.
    spent: list[str]

    def encode(self, opset: int, arrays: Mapping[str, np.ndarray]) -> bytes:
        """The stage as an ONNX model for inputs of these types."""
        graph = [field(1, node.encoded) for node in self.nodes] + [field(2, "stage")]
        for name in self.inputs:
            tensor_type = field(1, field(1, _TYPE_NUMBERS[arrays[name].dtype]))
            graph.append(field(11, field(1, name) + field(2, tensor_type)))
        graph += [field(12, field(1, name)) for name in self.outputs]
        return field(1, _IR_VERSION) + field(8, field(2, opset)) + field(7, b"".join(graph))


def stages(model: OnnxModel) -> Iterator[Stage]:
    graph = model.graph
    stored = graph.initializers | graph.literals
    last_read = {name: index for index, node in enumerate(graph.nodes) for name in node.reads}
    last_read |= {output.name: len(graph.nodes) for output in graph.outputs}
    start = elements = open_until = 0
    for end, node in enumerate(graph.nodes, 1):
        elements += sum(math.prod(stored[name].shape) for name in node.reads if name in stored)
        # Only tensors pass between stages.
        if node.op in ("SplitToSequence", "SequenceConstruct"):
            open_until = max(open_until, last_read[node.outputs[0]])
        if end == len(graph.nodes) or (elements >= _STAGE_ELEMENTS and end > open_until):
            nodes = graph.nodes[start:end]
            made = dict.fromkeys(name for node in nodes for name in node.outputs)
            inputs = list(dict.fromkeys(name for node in nodes for name in node.reads if name not in made))
            outputs = [name for name in made if last_read.get(name, 0) >= end]
            yield Stage(nodes, inputs, outputs, [name for name in inputs if last_read[name] < end])
            start, elements = end, 0
