"""Writes an ONNX file one tensor at a time, so that a model never sits in memory whole."""

import math
import os
import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, helper, numpy_helper

from netc.compiler.onnx.emit import ELEMENT_TYPES, emit
from netc.compiler.passes.constant_folding import ConstantFolder
from netc.compiler.targets.base import TESTED_INPUTS, TiledGraph
from netc.spec.ir import dims
from netc.spec.ir.graph import Graph, Value
from netc.spec.ir.primitives.leaves import Weight
from netc.spec.support.files import atomic

# Newer versions would shut out older runtimes, and older CUDA builds lose kernels from opset 19.
OPSET = 17
IR_VERSION = 8
# Protocol Buffers reads no larger message.
LARGEST_FILE = 2**31 - 1
# Shapes and other small tensors stay in the model, where shape inference can read them.
INLINE_BYTES = 1024
# ONNX Runtime maps external tensors that start on a page.
_ALIGNMENT = 4096

# The elements of a stored value, in order.
_Pieces = Callable[[Value], Iterator[np.ndarray]]


def write_model(
    graph: Graph,
    weights: Mapping[str, np.ndarray],
    path: str | os.PathLike[str],
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Past 2 GiB, the tensors go into a second file beside the model."""
    proto, stored = emit(graph)
    model = model_header(proto)
    tiled = {TESTED_INPUTS: " ".join(graph.tested)} if isinstance(graph, TiledGraph) else {}
    helper.set_model_props(model, {**(metadata or {}), **tiled})
    pieces, data_file = _pieces_of(weights), None
    if model.ByteSize() + 16 + _graph_bytes(proto, stored) > LARGEST_FILE:
        data_file = _write_external(proto, stored, pieces, Path(os.path.realpath(path)))
        stored = {}
    with atomic(path) as partial, partial.open("wb") as file:
        file.write(
            model.SerializeToString() + _field(ModelProto.GRAPH_FIELD_NUMBER, _graph_bytes(proto, stored))
        )
        file.write(proto.SerializeToString())
        for name, value in stored.items():
            file.write(_tensor_start(name, value))
            for piece in pieces(value):
                _write_array(file, piece)
                # Else it would live on while the next tensor is made.
                del piece
    _remove_other_data(Path(os.path.realpath(path)), data_file)


def model_header(proto: GraphProto) -> ModelProto:
    """The model for this graph, without it. Only a session's graph has operators of other domains."""
    opsets = [helper.make_opsetid(domain, 1) for domain in sorted(_domains(proto) - {""})]
    return ModelProto(
        ir_version=IR_VERSION, producer_name="netc", opset_import=[helper.make_opsetid("", OPSET), *opsets]
    )


def _domains(proto: GraphProto) -> set[str]:
    nested = [node for node in proto.node if node.op_type in ("Scan", "If")]
    bodies = [attribute.g for node in nested for attribute in node.attribute]
    return {node.domain for node in proto.node}.union(*map(_domains, bodies))


def _pieces_of(weights: Mapping[str, np.ndarray]) -> _Pieces:
    """A store that can give a weight in `pieces` spares the memory of the whole tensor."""
    compute = ConstantFolder(weights)

    def pieces(value: Value) -> Iterator[np.ndarray]:
        if isinstance(value.op, Weight) and hasattr(weights, "pieces"):
            yield from weights.pieces(value.op.name)
        else:
            yield compute(value)

    return pieces


def _field(number: int, length: int) -> bytes:
    """The start of a length-delimited field of a Protocol Buffers message."""
    digits = [length >> shift & 127 for shift in range(0, max(1, length.bit_length()), 7)]
    return bytes([number << 3 | 2, *[digit | 128 for digit in digits[:-1]], digits[-1]])


def _shape(value: Value) -> list[int]:
    return [dims.fixed(size, "a stored tensor's shape") for size in value.shape]


def _byte_count(value: Value) -> int:
    return math.prod(_shape(value)) * np.dtype(value.dtype).itemsize


def tensor_header(name: str, value: Value) -> TensorProto:
    return TensorProto(name=name, dims=_shape(value), data_type=ELEMENT_TYPES[value.dtype])


def _tensor_start(name: str, value: Value) -> bytes:
    """All of an initializer that comes before its raw data."""
    header: bytes = tensor_header(name, value).SerializeToString()
    header += _field(TensorProto.RAW_DATA_FIELD_NUMBER, _byte_count(value))
    return _field(GraphProto.INITIALIZER_FIELD_NUMBER, len(header) + _byte_count(value)) + header


def _graph_bytes(proto: GraphProto, stored: Mapping[str, Value]) -> int:
    tensors = [len(_tensor_start(name, value)) + _byte_count(value) for name, value in stored.items()]
    return sum(tensors, int(proto.ByteSize()))


def _write_array(file: BinaryIO, array: np.ndarray) -> memoryview:
    data = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).view(np.uint8).data
    file.write(data)
    return data


def _write_external(proto: GraphProto, stored: Mapping[str, Value], pieces: _Pieces, model: Path) -> Path:
    """The data file is named after its content, so an earlier model keeps its own until it is replaced."""
    offsets, checksum = {}, 0
    unnamed = model.with_name(f".{model.name}.{os.getpid()}.data")
    with atomic(unnamed) as partial, partial.open("wb") as file:
        for name, value in stored.items():
            if _byte_count(value) <= INLINE_BYTES:
                array = np.concatenate([piece.ravel() for piece in pieces(value)]).reshape(_shape(value))
                proto.initializer.append(numpy_helper.from_array(array, name))
            else:
                offsets[name] = file.seek(-(-file.tell() // _ALIGNMENT) * _ALIGNMENT)
                for piece in pieces(value):
                    checksum = zlib.crc32(_write_array(file, piece), checksum)
    final = unnamed.replace(model.with_name(f"{model.name}.{checksum:08x}.data"))
    for name, offset in offsets.items():
        tensor = tensor_header(name, stored[name])
        tensor.data_location = TensorProto.EXTERNAL
        for key, text in (
            ("location", final.name),
            ("offset", offset),
            ("length", _byte_count(stored[name])),
        ):
            tensor.external_data.add(key=key, value=str(text))
        proto.initializer.append(tensor)
    return final


def _remove_other_data(model: Path, keep: Path | None) -> None:
    ours = re.compile(re.escape(model.name) + r"\.[0-9a-f]{8}\.data")
    for other in model.parent.iterdir():
        if ours.fullmatch(other.name) and other != keep:
            other.unlink(missing_ok=True)
