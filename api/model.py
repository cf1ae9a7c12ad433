"""A model, as Python sees it: a net with its weights, an ONNX file, or an ensemble of those."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from netc.runtime.backend.engine import Engine
from netc.runtime.inference.model import OpenModel
from netc.runtime.inference.stored import CompiledNet, OnnxFile
from netc.runtime.schema.labels import Labels
from netc.runtime.schema.metadata import DescribedWeights, Metadata
from netc.spec.ir.dims import show
from netc.spec.support.errors import NetcError
from netc.spec.support.options import OptionError, option

if TYPE_CHECKING:
    from netc.runtime.data.parts import Data
    from netc.runtime.inference.predictions import Predictions
    from netc.runtime.inference.scores import Scores

PathLike = str | os.PathLike[str]
CROPS = (1, 2, 5, 10)


def open_model(
    path: PathLike,
    /,
    *,
    labels: Labels | None = None,
    normalize: str | None = None,
    provider: str = "cpu",
    threads: int | None = None,
    precision: Literal["fp32", "tf32"] = "fp32",
    sizes: Mapping[str, int] = {},
) -> Model:
    """An ONNX file, from netc or another tool, to run as it is. `sizes` fixes symbolic ones."""
    if str(precision) == "fp16":
        raise OptionError(f"{path} is compiled already, so {option('precision', 'fp16')} comes too late")
    return Model([OnnxFile(Path(path), Engine(provider, threads, precision), sizes, labels, normalize)])


def ensemble(models: Iterable[Model], crops: int = 1) -> Model:
    """Averages the probabilities of several models, and of 2, 5 or 10 crops of each image."""
    members = list(models)
    if crops not in CROPS or not members or any(model._crops > 1 for model in members):
        raise OptionError(f"an ensemble takes models without crops, and {option('crops')} of 1, 2, 5 or 10")
    return Model([member for model in members for member in model._members], crops)


class Model:
    """Runs, scores and saves a model. Threads may share it. `Net.compile` and `netc.open_model` make one."""

    def __init__(self, members: Sequence[CompiledNet | OnnxFile], crops: int = 1) -> None:
        self._members, self._crops = list(members), crops
        self._lock = threading.Lock()
        self._opened: list[OpenModel] = []

    @property
    def labels(self) -> tuple[str, ...] | None:
        """The class names, where the weights came with them."""
        return next(filter(None, (metadata.labels for metadata in self._metadata())), None)

    @property
    def untrained(self) -> bool:
        return any(metadata.untrained for metadata in self._metadata())

    def weights(self) -> dict[str, np.ndarray]:
        """A copy of every weight and running statistic, in PyTorch's names and layouts."""
        net = self._lone_net()
        return DescribedWeights(
            {name: np.array(values) for name, values in net.weights.items()}, net.metadata
        )

    def run(self, arrays: Mapping[str, Any] | Any = None, /, **named: Any) -> dict[str, np.ndarray]:
        """The outputs by name, for one batch. Inputs are keywords or a dict; a lone one needs no name."""
        if isinstance(arrays, Mapping):
            named = {**arrays, **named}
        elif arrays is not None:
            named = {self._lone_input(): arrays, **named}
        if self._is_single:
            return self._open()[0].run(named)
        return {name: np.asarray(rows) for name, rows in self.predict(**named).outputs.items()}

    def predict(self, /, *inputs: Any, **named: Any) -> Predictions:
        """What `netc run` gives, for any number of examples: photos, folders, NumPy's files or arrays."""
        given = [(None, each) for each in inputs] + list(named.items())
        return self._predict([(name, each) for name, value in given for each in _spread(value)])

    def classify(self, photos: PathLike | Iterable[PathLike], top: int = 5) -> list[dict[str, Any]]:
        """The likeliest classes of photos and folders of them, as `netc run --format json` gives them."""
        given = [(None, path) for path in ([photos] if isinstance(photos, str | os.PathLike) else photos)]
        return self._predict(given, classes=True).top(top) if given else []

    def evaluate(self, data: Data, split: str | None = None, batch: int | None = None) -> dict[str, Any]:
        """What `netc eval --format json` gives. By default, examples that were trained on are left out."""
        return self._score(data, split, batch).as_dict()

    def save(self, path: PathLike) -> None:
        """Writes the ONNX file that `netc compile` would, or a net's weights as .safetensors."""
        if os.fspath(path).lower().endswith(".safetensors"):
            from netc.runtime.weights.loading import save_weights

            save_weights(path, self._lone_net().weights, self._lone_net().metadata)
        elif self._is_single:
            self._lone_net().write(path)
        else:
            from netc.runtime.inference.ensemble import write_ensemble

            write_ensemble(self._members, self._crops, path)

    def __repr__(self) -> str:
        names = " + ".join(m.net.name if isinstance(m, CompiledNet) else str(m.path) for m in self._members)
        return f"<{'untrained ' * self.untrained}model {names}{f', {self._crops} crops' * (self._crops > 1)}>"

    def _advice(self) -> list[str]:
        """About the file that `save` writes."""
        advice = [
            line for member in self._members if isinstance(member, CompiledNet) for line in member.advice()
        ]
        if self._crops > 1 and (way := self._metadata()[0].preprocessing):
            advice.append(f"the file takes images of {show(way.uncropped().size)}, and cuts the crops itself")
        return list(dict.fromkeys(advice))

    def _predict(self, given: Sequence[tuple[str | None, Any]], classes: bool = False) -> Predictions:
        """With `classes`, an output that no loss explains is taken for them."""
        from netc.runtime.inference.ensemble import voters
        from netc.runtime.inference.inputs import gather
        from netc.runtime.inference.predict import predict

        models = voters([model.as_classifier() if classes else model for model in self._open()], self._crops)
        return predict(models, gather(given, list(models[0].signature.types)))

    def _score(self, data: Data, split: str | None, batch: int | None) -> Scores:
        from netc.runtime.data.parts import open_data
        from netc.runtime.inference.subjects import score

        if batch is not None and not (isinstance(batch, int | np.integer) and batch > 0):
            raise OptionError(f"the batch must be a whole number above 0, not {batch!r}")
        parts, first = open_data(data, self.labels), self._members[0]
        with_loss = self._is_single and isinstance(first, CompiledNet)
        return score(
            [first.open(with_loss=True)] if with_loss else self._open(), self._crops, parts, split, batch
        )

    @property
    def _is_single(self) -> bool:
        return len(self._members) == self._crops == 1

    def _metadata(self) -> list[Metadata]:
        members = enumerate(self._members)
        return [(m if isinstance(m, CompiledNet) else self._open()[at]).metadata for at, m in members]

    def _lone_net(self) -> CompiledNet:
        first = self._members[0]
        if not self._is_single:
            raise NetcError("an ensemble has no weights of its own")
        if isinstance(first, OnnxFile):
            raise OptionError(
                f"{first.path} is compiled already", "netc.load imports it as a net with weights"
            )
        return first

    def _lone_input(self) -> str:
        model = self._open()[0]
        if len(names := list(model.signature.types)) != 1:
            raise NetcError(f"{model.name} has several inputs", f"name each of {', '.join(names)}")
        return names[0]

    def _open(self) -> list[OpenModel]:
        # A model that is only saved never pays for a session.
        with self._lock:
            self._opened = self._opened or [member.open() for member in self._members]
            return self._opened


def _spread(value: Any) -> Sequence[Any]:
    """A list of paths stands for each of them; any other list is an array."""
    is_paths = isinstance(value, list | tuple) and value and isinstance(value[0], str | os.PathLike)
    return value if is_paths else [value]
