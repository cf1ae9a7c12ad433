"""Puts whole ONNX models in the places that a voting graph holds for them."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import onnx
from onnx import GraphProto, helper

from netc.compiler.onnx.files import LARGEST_FILE, OPSET, write_model
from netc.compiler.transforms.ensemble import MEMBER
from netc.spec.ir.graph import Graph
from netc.spec.support.errors import NetcError
from netc.spec.support.files import atomic

# Room for the voting graph and the longer names.
_MARGIN = 2**26


class Part(NamedTuple):
    path: Path
    output: str


def write_spliced(
    graph: Graph, parts: Sequence[Part], path: str | os.PathLike[str], metadata: Mapping[str, str]
) -> None:
    """Each part takes the graph's inputs by their names."""
    too_large = NetcError(
        "together these models pass the 2 GiB that one ONNX file holds", "give them all to `run` or `eval`"
    )
    if sum(part.path.stat().st_size for part in parts) > LARGEST_FILE - _MARGIN:
        raise too_large
    with atomic(path) as partial:
        write_model(graph, {}, partial, metadata)
        whole = onnx.load_model_from_string(partial.read_bytes())
        nodes = []
        for node in whole.graph.node:
            if node.op_type != MEMBER:
                nodes.append(node)
                continue
            index = node.attribute[0].i
            model, prefix = onnx.load_model_from_string(parts[index].path.read_bytes()), f"model{index + 1}/"
            if any(tensor.external_data for tensor in model.graph.initializer):
                raise too_large
            if [(used.domain, used.version) for used in model.opset_import] != [("", OPSET)]:
                raise NetcError(f"{parts[index].path} does not use just the operators of opset {OPSET}")
            _add_prefix(inner := model.graph, prefix)
            for name, fed in zip(graph.inputs, node.input, strict=True):
                nodes.append(helper.make_node("Identity", [fed], [prefix + name]))
            nodes += [*inner.node, helper.make_node("Identity", [prefix + parts[index].output], node.output)]
            whole.graph.initializer.extend(inner.initializer)
        del whole.graph.node[:]
        whole.graph.node.extend(nodes)
        partial.write_bytes(whole.SerializeToString())


def _add_prefix(graph: GraphProto, prefix: str) -> None:
    """To every name, also within nested graphs, where `onnx.compose` misses those that come from outside."""
    for named in (*graph.input, *graph.output, *graph.initializer, *graph.value_info, *graph.node):
        named.name = named.name and prefix + named.name
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [name and prefix + name for name in names]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _add_prefix(attribute.g, prefix)
