"""Several models, or several crops of an image, vote by the mean of their probabilities."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from netc.compiler.transforms.ensemble import Ballot, voting_graph, windows
from netc.runtime.backend.resources import need_disk
from netc.runtime.inference.model import OpenModel
from netc.runtime.schema.metadata import Metadata
from netc.runtime.schema.objective import are_probabilities
from netc.runtime.schema.preprocessing import Preprocessing, preprocessing_for
from netc.runtime.schema.signature import Signature
from netc.spec.ir import dims
from netc.spec.support.errors import NetcError

_OF_LOSSES = {"cross_entropy": "logits", "binary_cross_entropy": "binary_logits"}


def common_labels(models: Sequence[OpenModel]) -> tuple[str, ...] | None:
    """The class names of those that have any."""
    named = [(model.name, model.metadata.labels) for model in models if model.metadata.labels]
    for name, labels in named[1:]:
        if labels != named[0][1]:
            odd = sorted(set(labels) ^ set(named[0][1]))
            raise NetcError(
                f"{named[0][0]} and {name} have different class names, so they cannot vote",
                f"only one of them has `{odd[0]}`" if odd else "they list them in different orders",
            )
    return named[0][1] if named else None


def voters(models: Sequence[OpenModel], crops: int) -> list[OpenModel]:
    """Models with one output each, of one meaning, which can be averaged."""
    labels, ballots = common_labels(models), [_ballot(model) for model in models]
    tasks = [
        dims.show(size if isinstance(size, int) else "_" for size in ballot.shape)
        + (" values" if ballot.scores == "values" else " class scores")
        for ballot in ballots
    ]
    for model, task in zip(models, tasks, strict=True):
        if task != tasks[0]:
            raise NetcError(
                f"{models[0].name} gives {tasks[0]}, but {model.name} gives {task}, so they cannot vote"
            )
    found = [
        _voter(model, ballot, ballots[0].result, labels)
        for model, ballot in zip(models, ballots, strict=True)
    ]
    return [_on_crops(model, crops) for model in found] if crops > 1 else found


def _ballot(model: OpenModel) -> Ballot:
    objective = model.metadata.objective
    if objective is None:
        return Ballot(model.first_output, model.outputs[model.first_output], model.metadata.scores)
    scores = "probabilities" if objective.probabilities else _OF_LOSSES.get(objective.loss, "values")
    return Ballot(objective.output, model.outputs[objective.output], scores)


def _voter(model: OpenModel, ballot: Ballot, result: str, labels: tuple[str, ...] | None) -> OpenModel:
    def execute(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {result: _vote(model.execute(arrays)[ballot.output].astype(np.float32), ballot)}

    metadata, classifies = model.metadata, ballot.scores != "values"
    metadata = replace(
        metadata,
        labels=labels,
        scores=metadata.scores and ("probabilities" if classifies else "values"),
        objective=metadata.objective and replace(metadata.objective, output=result, probabilities=classifies),
    )
    return replace(model, outputs={result: ballot.shape}, metadata=metadata, execute=execute)


def _vote(y: np.ndarray, ballot: Ballot) -> np.ndarray:
    axis, scores = ballot.class_axis, ballot.scores
    # Another tool's file does not say.
    if (
        scores is None
        and y.ndim > 1
        and y.shape[axis] > 1
        and not are_probabilities(np.moveaxis(y, axis, -1))
    ):
        scores = "logits"
    if scores == "logits":
        y = np.exp(y - y.max(axis, keepdims=True))
        return np.asarray(y / y.sum(axis, keepdims=True))
    return np.asarray(np.exp(-np.logaddexp(0, -y))) if scores == "binary_logits" else y


def _image_of(model: OpenModel) -> tuple[str, Preprocessing]:
    """The input that crops are cut for."""
    images = [name for name, type in model.signature.types.items() if preprocessing_for(type)]
    if len(images) != 1:
        raise NetcError(f"--crops needs a model that takes one image, and {model.name} takes {len(images)}")
    shape = model.outputs[model.first_output]
    if any(size != 1 for size in shape[2:]) or not shape:
        raise NetcError(
            f"--crops needs one row of results for each image, and {model.name} gives {dims.show(shape)}"
        )
    return images[0], model.preprocessing(images[0])


def _on_crops(model: OpenModel, count: int) -> OpenModel:
    """Takes images as large as the model's or larger. Photos keep the margin that it would cut off."""
    image, preprocessing = _image_of(model)
    dtype, shape = model.signature.types[image]

    def execute(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        size = arrays[image].shape[2:]
        wanted = zip(shape[2:], size, preprocessing.size, strict=True)
        crop = [fixed if isinstance(fixed, int) else min(given, usual) for fixed, given, usual in wanted]
        if any(part > whole for part, whole in zip(crop, size, strict=True)):
            raise NetcError(f"crops of {dims.show(crop)} do not fit into images of {dims.show(size)}")
        votes = [
            model.run({**arrays, image: arrays[image].take(rows, 2).take(columns, 3)})[model.first_output]
            for rows, columns in windows(size, crop, count)
        ]
        return {model.first_output: np.mean(votes, 0)}

    any_size = (dtype, (*shape[:2], dims.symbol("Height"), dims.symbol("Width")))
    return replace(
        model,
        signature=Signature(model.signature.types | {image: any_size}, model.signature.ranges),
        metadata=replace(model.metadata, preprocessing=preprocessing.uncropped()),
        execute=execute,
    )


def write_ensemble(
    models: Sequence[OpenModel], files: Sequence[Path], crops: int, path: str | os.PathLike[str]
) -> Metadata:
    """One ONNX file that computes what `voters` do, from the models' own files."""
    from netc.compiler.onnx.splice import Part, write_spliced

    first, voter = models[0], voters(models, crops)[0]
    for model in models:
        _check_fit(first, model, crops)
    types, image, cuts = dict(first.signature.types), None, []
    if crops > 1:
        image, preprocessing = _image_of(first)
        size = preprocessing.uncropped().size
        types[image] = ("float32", (*types[image][1][:2], *size))
        cuts = windows(size, preprocessing.size, crops)
    ballots = [_ballot(model) for model in models]
    metadata = replace(
        voter.metadata,
        untrained=any(model.metadata.untrained for model in models),
        ranges=tuple(dict.fromkeys(allowed for model in models for allowed in model.metadata.ranges)),
        per_example=all(model.metadata.per_example for model in models),
    )
    need_disk(path, sum(file.stat().st_size for file in files))
    parts = [Part(file, ballot.output) for file, ballot in zip(files, ballots, strict=True)]
    write_spliced(voting_graph(types, ballots, image, cuts), parts, path, metadata.encode())
    return metadata


def _check_fit(first: OpenModel, model: OpenModel, crops: int) -> None:
    apart = "`run` and `eval` take them as they are"
    if model.metadata.scores is None:
        raise NetcError(
            f"{model.name} was not compiled by netc, so it does not say what its output means", apart
        )
    if model.signature.types != first.signature.types:
        a, b = (
            ", ".join(f"{k} {dims.show(t[1])}" for k, t in m.signature.types.items()) for m in (first, model)
        )
        raise NetcError(
            f"{first.name} takes {a}, but {model.name} takes {b}, so one file cannot hold both", apart
        )
    if model.metadata.preprocessing != first.metadata.preprocessing:
        raise NetcError(
            f"{first.name} and {model.name} prepare photos differently, so one file cannot hold both", apart
        )
    if crops > 1 and not model.metadata.per_example:
        raise NetcError(
            f"{model.name} has a fixed batch or mixes its examples, so crops cannot share a batch", apart
        )
