"""Writes a graph as an ONNX file, with its weights and metadata."""

import os
from collections.abc import Mapping

import numpy as np

from netc.compiler.onnx.files import write_model
from netc.compiler.passes.constant_folding import stored_weights
from netc.runtime.backend.resources import need_disk
from netc.runtime.schema.metadata import Metadata
from netc.runtime.weights.loading import weight_bytes
from netc.spec.ir.graph import Graph
from netc.spec.ir.net import CheckedNet


def export(
    net: CheckedNet,
    graph: Graph,
    weights: Mapping[str, np.ndarray],
    path: str | os.PathLike[str],
    metadata: Metadata,
) -> None:
    need_disk(path, weight_bytes(net, stored_weights(graph)))
    write_model(graph, weights, path, metadata.for_net(net).encode())
