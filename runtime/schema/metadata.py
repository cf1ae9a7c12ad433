"""What travels with a model, in the metadata of its ONNX file and of its weights file.

Every key starts with `netc.` and holds JSON. A later release may add keys, which this one passes over;
it raises `netc.format` only where an old reader would get a wrong result.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, is_dataclass, replace
from typing import Any

import numpy as np

from netc.compiler.parallel.data_parallel import outputs_split
from netc.runtime.schema.format1 import migrated
from netc.runtime.schema.labels import Labels, read_labels
from netc.runtime.schema.preprocessing import Preprocessing, preprocessing_for
from netc.runtime.schema.scaling import ANY, Scaling, is_image
from netc.runtime.schema.seen import Seen
from netc.runtime.schema.size_text import parse_size
from netc.spec.ir.dims import Shape, show
from netc.spec.ir.graph import Type
from netc.spec.ir.net import CheckedNet, Range
from netc.spec.ir.task import Task
from netc.spec.support.errors import NetcError
from netc.spec.support.options import option

__all__ = ["ANY", "DescribedWeights", "Metadata"]

FORMAT = 2


@dataclass(frozen=True)
class Metadata:
    # The class names, in the order of the task's output.
    labels: tuple[str, ...] | None = None
    preprocessing: Preprocessing | None = None
    # How numbers and photos become each float input and target, by its name or under ANY.
    scaling: Mapping[str, Scaling] = field(default_factory=dict)
    # Some weights were drawn at random and never trained.
    untrained: bool = False
    # The colour components that training measured, by the path of their `pca_color` layer.
    colors: Mapping[str, Sequence[Sequence[float]]] = field(default_factory=dict)
    # What the spec itself did to photos when these weights were made.
    normalization: Scaling | None = None
    # The examples of each data set that the weights were trained on.
    trained_on: tuple[Seen, ...] = ()
    # The rest describe a graph, and come from `for_net`. Another tool's file has none of them.
    task: Task | None = None
    ranges: tuple[Range, ...] = ()
    # Examples do not affect each other, so a batch may be split.
    per_example: bool = False
    # Each padded sequence with the input that holds its lengths.
    padded: Mapping[str, str] = field(default_factory=dict)

    def for_net(self, net: CheckedNet) -> Metadata:
        """These facts about weights, fitted to a net and completed with those of its graph."""
        task, stored = net.task, self.preprocessing
        shape = net.outputs[task.output].shape
        if stored is None and task.target in net.targets and task.is_per_pixel(shape):
            stored = Preprocessing(crop_mode="squash")
        images = [preprocessing_for((v.dtype, v.shape), stored) for v in net.inputs.values()]
        scaling = dict(self.scaling)
        # The weights may come from a net that calls its image something else.
        strays = [name for name in scaling if name not in (ANY, *net.inputs, *net.targets)]
        unnamed = [name for name, x in net.inputs.items() if name not in scaling and x.dtype == "float32"]
        if strays and len(unnamed) == 1:
            scaling[unnamed[0]] = scaling.pop(strays[0])
        return replace(
            self,
            labels=self.labels if self.labels and _names_fit(self.labels, task, shape) else None,
            preprocessing=next(filter(None, images), None),
            scaling=scaling,
            task=task,
            ranges=tuple(allowed for allowed in net.ranges if allowed.role != "probability"),
            per_example=outputs_split(net),
            padded=net.padded,
        )

    def of_weights(self) -> Metadata:
        """Without what describes a graph, since weights may be loaded into another."""
        return replace(self, task=None, ranges=(), per_example=False, padded={})

    def with_labels(self, labels: Labels | None, outputs: Mapping[str, Shape]) -> Metadata:
        """With the class names, or a file of them, that the user gave for the task's output."""
        if labels is None:
            return self
        labels = read_labels(labels) if isinstance(labels, str | os.PathLike) else list(map(str, labels))
        assert self.task is not None
        output = outputs[self.task.output]
        if not _names_fit(labels, self.task, output):
            raise NetcError(f"there are {len(labels)} class names, but the model's output is {show(output)}")
        return replace(self, labels=tuple(labels))

    def with_normalization(self, normalize: str, inputs: Mapping[str, Type]) -> Metadata:
        """With the user's word on how photos are scaled. A lone float input counts as an image."""
        floats = [name for name, type in inputs.items() if "float" in type[0]]
        names = [name for name in floats if is_image(inputs[name])] or floats[:1] * (len(floats) == 1)
        if not names:
            raise NetcError(f"{option('normalize')} is for images, and the model takes none")
        return replace(self, scaling={**self.scaling, **dict.fromkeys(names, Scaling.parse(normalize))})

    def stored_scaling(self, name: str, type: Type) -> Scaling | None:
        """What has been decided for an input."""
        general = self.scaling.get(ANY)
        applies = general and (general.kind == "format1" or is_image(type))
        return self.scaling.get(name) or (general if applies else None)

    def input_scaling(self, name: str, type: Type) -> Scaling:
        return self.stored_scaling(name, type) or Scaling("pixels" if is_image(type) else "numbers")

    def encode(self) -> dict[str, str]:
        values = {"format": FORMAT, **vars(self), "ranges": [allowed._asdict() for allowed in self.ranges]}
        values["scores"] = self.task and _scores(self.task)
        return {f"netc.{key}": json.dumps(value, default=_plain) for key, value in values.items() if value}

    @staticmethod
    def decode(stored: Mapping[str, str], file: object, outputs: Mapping[str, Shape] = {}) -> Metadata:
        """`outputs` are those of an ONNX file."""
        try:
            version = int(stored.get("netc.format", FORMAT))
            if version > FORMAT:
                raise NetcError(f"{file} was written by a newer netc (format {version})", "upgrade netc")
            known = {f"netc.{name}" for name in (*vars(Metadata()), "scores", "objective")}
            found = {key[5:]: json.loads(text) for key, text in stored.items() if key in known}
            metadata = _decoded(migrated(found, outputs) if version == 1 else found)
            if outputs and metadata.task:
                metadata.task.width(outputs[metadata.task.output])
            return metadata
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            raise NetcError(f"the metadata of {file} is damaged") from error


class DescribedWeights(dict[str, np.ndarray]):
    """Arrays by name that keep their metadata, so that a model made from them is served as trained."""

    def __init__(self, arrays: Mapping[str, np.ndarray], metadata: Metadata) -> None:
        super().__init__(arrays)
        self.metadata = metadata.of_weights()


def _plain(value: Any) -> object:
    return asdict(value) if is_dataclass(value) and not isinstance(value, type) else str(value)


def _decoded(found: Mapping[str, Any]) -> Metadata:
    def made(kind: type, key: str) -> Any:
        return kind(**found[key]) if found.get(key) else None

    return Metadata(
        labels=tuple(map(str, found.get("labels") or ())) or None,
        preprocessing=made(Preprocessing, "preprocessing"),
        scaling={name: Scaling(**fields) for name, fields in found.get("scaling", {}).items()},
        untrained=bool(found.get("untrained")),
        colors={
            path: [list(map(float, row)) for row in rows] for path, rows in found.get("colors", {}).items()
        },
        normalization=made(Scaling, "normalization"),
        trained_on=tuple(Seen(**fields) for fields in found.get("trained_on", ())),
        task=made(Task, "task"),
        ranges=tuple(_range(**allowed) for allowed in found.get("ranges", ())),
        per_example=bool(found.get("per_example")),
        padded=dict(found.get("padded", {})),
    )


def _range(name: str, role: str, low: int, high: int | str, ignore: int | None, window: list[Any]) -> Range:
    slices = tuple((int(axis), parse_size(start), parse_size(stop)) for axis, start, stop in window)
    return Range(
        str(name), str(role), int(low), parse_size(high), None if ignore is None else int(ignore), slices
    )


def _names_fit(labels: Sequence[str], task: Task, output: Shape) -> bool:
    # One logit tells two classes apart.
    return len(labels) == task.width(output) or (task.width(output) == 1 and len(labels) == 2)


def _scores(task: Task) -> str:
    """The task in one word, for programs that read the file without netc."""
    if task.activation in ("softmax", "sigmoid"):
        return "probabilities"
    return {"classes": "logits", "labels": "binary_logits", "values": "values"}[task.kind]
