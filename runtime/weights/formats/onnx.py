"""The initializers of an ONNX file, as a checkpoint.

An exporter keeps the name of a weight that it stores unchanged. What it computes from weights, such as a
kernel with a batch norm folded in, gets a made-up name and is left out here. A transpose is undone:

    MatMul(x, onnx::MatMul_12) -> Add(fc.bias)   gives   fc.weight, transposed back
"""

import math
import os
import re
from collections.abc import Iterator

import numpy as np

from netc.compiler.importer.onnx_file.model import OnnxGraph, read_model
from netc.runtime.weights.formats.base import TYPE_NAMES, Checkpoint, Entry

# By PyTorch's two exporters, and by netc.
_MADE_UP = re.compile(r"onnx::.*|(val_)?\d+|/.*|(.*/)?Constant(_\d+)?")


class OnnxFile(Checkpoint):
    def __init__(self, path: str | os.PathLike[str]) -> None:
        model = read_model(path)
        stored = model.graph.initializers
        self.metadata = model.metadata
        self._tensors = {
            name: tensor for name, tensor in stored.items() if tensor.shape and not _MADE_UP.fullmatch(name)
        }
        matrices = {name: stored[source] for name, source in _matrices(model.graph) if name not in stored}
        self._transposed = set(matrices)
        self._tensors |= matrices
        # An exporter stores equal weights once, and gives the others their names through an Identity.
        for node in model.graph.nodes:
            copies = node.op == "Identity" and len(node.inputs) == 1 and node.inputs[0] in stored
            if copies and node.inputs[0] in self._tensors and not _MADE_UP.fullmatch(node.outputs[0]):
                self._tensors.setdefault(node.outputs[0], stored[node.inputs[0]])
        self.entries = {
            name: Entry(
                TYPE_NAMES.get(tensor.dtype.name, tensor.dtype.name),
                tensor.shape[::-1] if name in self._transposed else tensor.shape,
            )
            for name, tensor in self._tensors.items()
        }

    def read_part(self, name: str, start: int, stop: int) -> np.ndarray:
        tensor = self._tensors[name]
        if name not in self._transposed:
            return tensor.read_part(start, stop).astype(np.float32, copy=False)
        row = max(1, tensor.shape[0])
        rows = tensor.read().T[start // row : math.ceil(stop / row)].astype(np.float32, order="C")
        return rows.ravel()[start % row :][: stop - start]


def _matrices(graph: OnnxGraph) -> Iterator[tuple[str, str]]:
    """For each linear layer whose matrix was transposed: the weight's name, and the initializer's."""
    biases = {}
    for node in graph.nodes:
        if node.op == "Add" and len(node.inputs) == 2:
            for product, bias in node.inputs, node.inputs[::-1]:
                if bias.endswith(".bias"):
                    biases[product] = bias
    for node in graph.nodes:
        matrix = node.inputs[-1] if node.op == "MatMul" and node.inputs else ""
        if matrix not in graph.initializers or len(graph.initializers[matrix].shape) != 2:
            continue
        # A name with `Constant` or a path in it may be any function of the weights.
        if not re.fullmatch(r"onnx::MatMul_\d+|val_\d+", matrix):
            continue
        if node.outputs[0] in biases:
            yield biases[node.outputs[0]].removesuffix("bias") + "weight", matrix
        else:
            # With no bias to name it, it takes a rename.
            yield f"{matrix.replace('::', '_')}.weight", matrix
