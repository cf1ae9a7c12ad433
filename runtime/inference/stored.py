"""The two things that a model can be made of: a net with its weights, or an ONNX file."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral
from pathlib import Path
from typing import cast

import numpy as np

from netc.compiler.passes.constant_folding import stored_weights
from netc.compiler.pipeline import blocked_sizes, forward_graph, tuning_sizes
from netc.compiler.transforms.normalization import with_normalized_input
from netc.runtime.backend.engine import Engine
from netc.runtime.backend.resources import need_disk, need_memory
from netc.runtime.inference.model import OpenModel, open_net
from netc.runtime.schema.labels import Labels
from netc.runtime.schema.metadata import Metadata
from netc.runtime.schema.scaling import ANY, Scaling
from netc.runtime.schema.signature import Signature
from netc.runtime.schema.size_text import parse_size
from netc.runtime.weights.loading import weight_bytes
from netc.runtime.weights.normalization import normalization
from netc.spec.ir.dims import Shape, symbol
from netc.spec.ir.graph import Graph, Type
from netc.spec.ir.net import CheckedNet
from netc.spec.ir.task import Activation, Task, class_axis
from netc.spec.support.errors import NetcError
from netc.spec.support.options import option, setting

_NUMERIC = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)")
_ACTIVATIONS: dict[str, Activation] = {
    "Softmax": "softmax",
    "LogSoftmax": "log_softmax",
    "Sigmoid": "sigmoid",
}
# Operators that leave an output's numbers as they are.
_RESHAPING = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Cast", "Transpose")
# ImageNet's classes, and those with TensorFlow's background.
_IMAGENET = (1000, 1001)


@dataclass(frozen=True)
class CompiledNet:
    net: CheckedNet
    weights: Mapping[str, np.ndarray]
    metadata: Metadata
    engine: Engine
    # The batch size that a file is tuned for.
    batch: int = 1
    # Whether the weights are enough for the loss. A checkpoint may lack auxiliary heads.
    has_loss: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.batch, Integral) or self.batch < 1:
            raise NetcError(f"the batch must be a whole number above 0, not {self.batch!r}")

    def open(self, with_loss: bool = False) -> OpenModel:
        net = self.net
        with_loss = with_loss and self.has_loss and net.loss is not None
        needed = net.weights if with_loss else net.inference_weights
        need_memory(weight_bytes(net, needed), f"the weights of {net.name}")
        return open_net(net, self.weights, self.metadata, self.engine, with_loss)

    def write(self, path: str | os.PathLike[str], graph: Graph | None = None) -> None:
        """Writes the inference graph, or another graph of the net, as an ONNX file."""
        from netc.compiler.onnx.files import write_model

        net, metadata = self.net, self.metadata.for_net(self.net)
        graph = graph or forward_graph(net)
        for name, way in metadata.scaling.items():
            # A model of pixels takes them in 0..1, also where its spec does not normalise them.
            if name in net.inputs and way.mean and way.kind != "standardized":
                graph = with_normalized_input(graph, name, way.mean, way.std)
                metadata = replace(
                    metadata,
                    scaling={**metadata.scaling, name: Scaling(way.kind)},
                    normalization=normalization(way.mean, way.std),
                )
        graph = self.engine.file_graph(graph, tuning_sizes(net, int(self.batch)))
        need_disk(path, weight_bytes(net, stored_weights(graph)))
        write_model(graph, self.weights, path, metadata.encode())

    def advice(self) -> list[str]:
        """How its file could be faster."""
        if not (self.engine.file_target.chooses_by_size and (sizes := blocked_sizes(self.net))):
            return []
        way = self.metadata.preprocessing
        sides = dict(zip("HW", way.size, strict=True)) if way else {}
        settings = " ".join(setting(name, sides.get(name, "...")) for name in sizes)
        return [f"faster convolutions need a fixed {' and '.join(sizes)}: add {settings}"]

    def write_portable(self, path: str | os.PathLike[str]) -> None:
        """Whatever engine trained it."""
        replace(self, engine=Engine()).write(path)


@dataclass(frozen=True)
class OnnxFile:
    path: Path
    engine: Engine
    # Symbolic sizes that the user fixed.
    sizes: Mapping[str, object] = field(default_factory=dict)
    labels: Labels | None = None
    normalize: str | None = None

    def open(self, with_loss: bool = False) -> OpenModel:
        session = self.engine.open(self.path)
        for name, (dtype, _) in (session.inputs | session.outputs).items():
            if not _NUMERIC.fullmatch(dtype):
                raise NetcError(
                    f"`{name}` of {self.path} is not an array of numbers, which is all that netc handles"
                )
        types = {
            name: cast(Type, (dtype, _shape(name, sizes))) for name, (dtype, sizes) in session.inputs.items()
        }
        outputs = {name: _shape(name, sizes) for name, (_, sizes) in session.outputs.items()}
        metadata = Metadata.decode(session.metadata, self.path, outputs)
        if foreign := metadata.task is None:
            # The file does not say how its photos were normalised.
            metadata = Metadata(
                scaling={ANY: Scaling("standardized")}, task=_foreign_task(self.path, outputs)
            )
        metadata = metadata.with_labels(self.labels, outputs)
        if self.normalize is not None:
            metadata = _normalized(metadata, types, self.normalize, self.path)
        signature = (
            Signature(types, metadata.ranges, padded=metadata.padded)
            .with_sizes(self.sizes)
            .scaled(metadata.input_scaling)
        )
        return OpenModel(str(self.path), signature, outputs, metadata, session.run, foreign=foreign)


def _normalized(metadata: Metadata, inputs: Mapping[str, Type], normalize: str, path: Path) -> Metadata:
    """A file that knows how photos are scaled is not told otherwise, and normalises none twice."""
    wanted, inside = Scaling.parse(normalize), metadata.normalization
    kinds = {metadata.input_scaling(name, type).kind for name, type in inputs.items()}
    if not (inside and inside.mean) and kinds.isdisjoint(("unit", "bytes", "rescaled")):
        return metadata.with_normalization(normalize, inputs)
    if wanted.mean and normalization(wanted.mean, wanted.std) != inside:
        raise NetcError(
            f"{path} knows how its photos are scaled, and {option('normalize', normalize)} says otherwise",
            "leave it out",
        )
    return metadata


def _shape(name: str, sizes: tuple[int | str, ...]) -> Shape:
    # Other tools leave some sizes without a name, and those need not agree with each other.
    return tuple(
        symbol(f"{name}_{axis}") if size in (None, "", "?", -1) else parse_size(size)
        for axis, size in enumerate(sizes)
    )


def _foreign_task(path: Path, outputs: Mapping[str, Shape]) -> Task:
    """From the last operator of the first output. Without a sign of classes, it holds values."""
    from netc.compiler.importer.onnx_file.model import read_model

    output, shape = next(iter(outputs.items()))
    name, operator = output, ""
    for node in reversed(read_model(path).graph.nodes):
        if name in node.outputs:
            operator = node.op
            if operator not in _RESHAPING:
                break
            name = node.inputs[0]
    task = Task("values", output, class_axis(shape), _ACTIVATIONS.get(operator, "none"))
    if task.activation in ("softmax", "log_softmax") or (len(shape) == 2 and shape[1] in _IMAGENET):
        return replace(task, kind=task.as_classifier(shape).kind)
    return task
