"""A net with its weights, as Python sees it."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, get_args

import numpy as np

from netc.compiler.pipeline import Target, forward_graph, tuning_sizes
from netc.runtime.backend.engine import Engine
from netc.runtime.inference.model import OpenModel, open_net
from netc.runtime.weights.loading import Weights
from netc.spec.ir.net import CheckedNet
from netc.spec.support.errors import NetcError


class Model:
    """Runs and saves a net's inference graph. Threads may share it. Make one with `Net.compile`."""

    def __init__(
        self,
        net: CheckedNet,
        weights: Weights,
        target: Target,
        batch: int,
        engine: Engine,
    ) -> None:
        if target not in get_args(Target):
            raise NetcError(f"there is no target {target!r}", f"choose from {', '.join(get_args(Target))}")
        if not isinstance(batch, int | np.integer) or batch < 1:
            raise NetcError(f"the batch must be a whole number above 0, not {batch!r}")
        self._net = net
        self._weights = weights
        self._target = target
        self._batch = int(batch)
        self._engine = engine
        self._lock = threading.Lock()
        self._opened: OpenModel | None = None

    @property
    def labels(self) -> tuple[str, ...] | None:
        """The class names, where the weights came with them."""
        return self._weights.metadata.labels

    @property
    def untrained(self) -> bool:
        return self._weights.untrained

    def weights(self) -> dict[str, np.ndarray]:
        """A copy of every weight and running statistic, in PyTorch's names and layouts."""
        return dict(self._weights)

    def run(self, arrays: Mapping[str, Any] | Any = None, /, **named: Any) -> dict[str, np.ndarray]:
        """The outputs by name. Inputs are keywords or a dict; a lone one needs no name."""
        if isinstance(arrays, Mapping):
            named = {**arrays, **named}
        elif arrays is not None:
            named = {self._lone_input(): arrays, **named}
        return self._open().run(named)

    def classify(
        self, photos: str | os.PathLike[str] | Iterable[str | os.PathLike[str]], top: int = 5
    ) -> list[dict[str, Any]]:
        """The likeliest classes of photos and folders of them, as `netc run --format json` gives them."""
        from netc.runtime.inference.predict import photos_in, predict_photos, top_classes

        paths = [photos] if isinstance(photos, str | os.PathLike) else photos
        if not (files := [file for path in paths for file in photos_in(path)]):
            return []
        model = self._open()
        rows = top_classes(model, predict_photos(model, {self._lone_input(): files}), top)
        if rows is None or len(rows) != len(files):
            raise NetcError(f"{self._net.name} is not a classifier", "use `run` for its outputs")
        return [
            {"file": str(file), "top": [guess.as_json() for guess in row]}
            for file, row in zip(files, rows, strict=True)
        ]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the ONNX file that `netc compile` would."""
        from netc.runtime.inference.export import export

        graph = replace(self._engine, target=self._target).file_graph(
            forward_graph(self._net), tuning_sizes(self._net, self._batch)
        )
        export(self._net, graph, self._weights, path, self._weights.metadata)

    def __repr__(self) -> str:
        return f"<{'untrained ' * self.untrained}model {self._net.name}, target {self._target}>"

    def _lone_input(self) -> str:
        if len(self._net.inputs) != 1:
            raise NetcError(
                f"{self._net.name} has several inputs", f"name each of {', '.join(self._net.inputs)}"
            )
        return next(iter(self._net.inputs))

    def _open(self) -> OpenModel:
        # A model that is only saved never pays for a session.
        with self._lock:
            if self._opened is None:
                self._opened = open_net(self._net, self._weights, self._engine, self._target)
            return self._opened
