"""A model that is ready to run, be it a net with weights or an ONNX file."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from netc.runtime.backend.engine import Engine
from netc.runtime.schema.metadata import Metadata
from netc.runtime.schema.preprocessing import Preprocessing, preprocessing_for
from netc.runtime.schema.signature import Signature
from netc.spec.ir.dims import Shape, show
from netc.spec.ir.net import CheckedNet
from netc.spec.ir.task import Task
from netc.spec.support.errors import NetcError


@dataclass(frozen=True)
class OpenModel:
    name: str
    signature: Signature
    outputs: dict[str, Shape]
    metadata: Metadata
    # Runs arrays that `signature.convert` has passed.
    execute: Callable[[Mapping[str, np.ndarray]], dict[str, np.ndarray]]
    # None for an ONNX file.
    net: CheckedNet | None = None
    # It also takes the targets, and gives `loss` and `loss.count`.
    with_loss: bool = False
    # Another tool wrote the file, so only its graph is known.
    foreign: bool = False
    # Is told how many examples are about to come.
    expect: Callable[[int], None] = lambda examples: None

    @property
    def task(self) -> Task:
        """With class names, an output that no loss explains counts as classes."""
        task = self.metadata.task
        assert task is not None
        return task.as_classifier(self.outputs[task.output]) if self.metadata.labels else task

    @property
    def shape(self) -> Shape:
        """Of the task's output."""
        return self.outputs[self.task.output]

    def run(self, arrays: Mapping[str, Any]) -> dict[str, np.ndarray]:
        return self.execute(self.signature.convert(arrays, whole=True))

    def preprocessing(self, name: str) -> Preprocessing:
        """How a photo becomes this input."""
        type = self.signature.types[name]
        if found := preprocessing_for(type, self.metadata.preprocessing):
            return found
        raise NetcError(
            f"`{name}` is {show(type[1])}, which is not an image",
            "photos fit [N, 3, H, W] and [N, 1, H, W]; give other inputs as .npy or .npz",
        )

    def as_classifier(self) -> OpenModel:
        return replace(self, metadata=replace(self.metadata, task=self.task.as_classifier(self.shape)))

    def channels_first(self) -> OpenModel:
        """For photos, which are read as [N, C, H, W]. A file from TensorFlow takes [N, H, W, C]."""
        types = self.signature.types
        moved = {
            name: (dtype, (shape[0], shape[3], *shape[1:3]))
            for name, (dtype, shape) in types.items()
            if self.foreign and len(shape) == 4 and shape[3] in (1, 3) and shape[1] not in (1, 3)
        }

        def execute(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
            return self.execute({**arrays, **{name: arrays[name].transpose(0, 2, 3, 1) for name in moved}})

        return (
            replace(self, signature=self.signature.with_types(types | moved), execute=execute)
            if moved
            else self
        )


def open_net(
    net: CheckedNet,
    weights: Mapping[str, np.ndarray],
    metadata: Metadata,
    engine: Engine,
    with_loss: bool = False,
) -> OpenModel:
    from netc.runtime.backend.executor import Executor

    executor = Executor(net, weights, engine, with_loss)
    signature = Signature.of(net, with_loss).scaled(metadata.input_scaling)
    outputs = {name: value.shape for name, value in net.outputs.items()}
    return OpenModel(
        net.name, signature, outputs, metadata, executor.run, net, with_loss, expect=executor.expect
    )
