"""A model that is ready to run, be it a net with weights or an ONNX file."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from netc.runtime.backend.engine import Engine
from netc.runtime.backend.resources import need_memory
from netc.runtime.schema.metadata import Metadata, parse_size
from netc.runtime.schema.objective import are_probabilities
from netc.runtime.schema.preprocessing import Preprocessing, preprocessing_for
from netc.runtime.schema.signature import Signature
from netc.runtime.weights.loading import Weights, weight_bytes
from netc.spec.ir.dims import Shape, show, symbol
from netc.spec.ir.graph import Type
from netc.spec.ir.net import CheckedNet
from netc.spec.support.errors import NetcError

if TYPE_CHECKING:
    from netc.compiler.pipeline import Target

_NUMERIC = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)")


@dataclass
class OpenModel:
    name: str
    signature: Signature
    outputs: dict[str, Shape]
    # Its class names and preprocessing.
    metadata: Metadata
    # Runs arrays that `signature.convert` has passed.
    execute: Callable[[Mapping[str, np.ndarray]], dict[str, np.ndarray]]
    # None for an ONNX file.
    net: CheckedNet | None = None
    with_loss: bool = False

    @property
    def first_output(self) -> str:
        """The output that class names and probabilities refer to."""
        return next(iter(self.outputs))

    def run(self, arrays: Mapping[str, Any], first_example: int = 0) -> dict[str, np.ndarray]:
        return self.execute(self.signature.convert(arrays, first_example))

    def preprocessing(self, name: str) -> Preprocessing:
        """How a photo becomes this input."""
        type = self.signature.types[name]
        if found := preprocessing_for(type, self.metadata.preprocessing):
            return found
        raise NetcError(
            f"`{name}` is {show(type[1])}, which is not an image",
            "photos fit [N, 3, H, W] and [N, 1, H, W]; give other inputs as .npy or .npz",
        )

    def probabilities(self, scores: np.ndarray) -> np.ndarray | None:
        """The first output as [N, classes] probabilities; None if it is not one row of classes each."""
        kind = self.metadata.scores
        if kind == "values" or scores.dtype.kind != "f" or not scores.ndim:
            return None
        if any(size != 1 for size in scores.shape[2:]) or (scores.ndim == 3 and scores.shape[1] > 1):
            return None
        rows = scores.reshape(len(scores), -1).astype(np.float64)
        if kind is None:  # Another tool's file does not say.
            if rows.shape[1] == 1:
                return None
            kind = "probabilities" if are_probabilities(rows) else "logits"
        if kind == "logits":
            rows = np.exp(rows - rows.max(1, keepdims=True))
            return np.asarray(rows / rows.sum(1, keepdims=True))
        if kind == "binary_logits":
            rows = np.exp(-np.logaddexp(0, -rows))
        return np.hstack([1 - rows, rows]) if rows.shape[1] == 1 else rows


def open_net(
    net: CheckedNet,
    weights: Weights,
    engine: Engine,
    target: Target | None = None,
    with_loss: bool = False,
) -> OpenModel:
    """With `with_loss`, the model also takes the targets, and gives `loss` and `loss.count`."""
    from netc.runtime.backend.executor import Executor

    needed = net.weights if with_loss else net.inference_weights
    need_memory(weight_bytes(net, needed), f"the weights of {net.name}")
    executor = Executor(net, weights, replace(engine, target=target), with_loss)
    outputs = {name: value.shape for name, value in net.outputs.items()}
    return OpenModel(
        net.name, Signature.of(net, with_loss), outputs, weights.metadata, executor.run, net, with_loss
    )


def open_onnx(path: str | os.PathLike[str], engine: Engine) -> OpenModel:
    from netc.runtime.backend.session import open_session

    session = open_session(path, engine.device, engine.threads)
    for name, (dtype, _) in (session.inputs | session.outputs).items():
        if not _NUMERIC.fullmatch(dtype):
            raise NetcError(f"`{name}` of {path} is not an array of numbers, which is all that netc handles")
    metadata = Metadata.decode(session.metadata, path)
    types = {
        name: cast(Type, (dtype, _shape(name, sizes))) for name, (dtype, sizes) in session.inputs.items()
    }
    outputs = {name: _shape(name, sizes) for name, (_, sizes) in session.outputs.items()}
    return OpenModel(str(path), Signature(types, metadata.ranges), outputs, metadata, session.run)


def _shape(name: str, sizes: tuple[int | str, ...]) -> Shape:
    # Other tools leave some sizes without a name, and those need not agree with each other.
    return tuple(
        symbol(f"{name}_{axis}") if size in (None, "", "?", -1) else parse_size(size)
        for axis, size in enumerate(sizes)
    )
