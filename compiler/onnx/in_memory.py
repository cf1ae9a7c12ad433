"""An ONNX model whose large tensors stay in arrays, for a runtime that reads them where they are."""

from collections.abc import Mapping

import numpy as np
from onnx import TensorProto, numpy_helper

from netc.compiler.onnx.emit import emit
from netc.compiler.onnx.files import INLINE_BYTES, model_header, tensor_header
from netc.compiler.passes.constant_folding import ConstantFolder
from netc.spec.ir.graph import Graph


def model_in_memory(graph: Graph, weights: Mapping[str, np.ndarray]) -> tuple[bytes, dict[str, np.ndarray]]:
    """The model, and the bytes of each external data file that it names."""
    proto, stored = emit(graph)
    compute = ConstantFolder(weights)
    files: dict[str, np.ndarray] = {}
    for name, value in stored.items():
        array = np.asarray(compute(value), order="C")
        if array.nbytes <= INLINE_BYTES:
            proto.initializer.append(numpy_helper.from_array(array, name))
            continue
        tensor, location = tensor_header(name, value), str(len(files))
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=location)
        proto.initializer.append(tensor)
        files[location] = array.reshape(-1).view(np.uint8)
    model = model_header(proto)
    model.graph.CopyFrom(proto)
    return model.SerializeToString(), files
