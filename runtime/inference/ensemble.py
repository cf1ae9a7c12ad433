"""Several models, or several crops of an image, vote by the mean of their probabilities."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from netc.compiler.transforms.ensemble import Ballot, voting_graph, windows
from netc.runtime.backend.engine import Engine
from netc.runtime.backend.resources import need_disk
from netc.runtime.inference.model import OpenModel
from netc.runtime.inference.probabilities import probabilities
from netc.runtime.inference.stored import CompiledNet, OnnxFile
from netc.runtime.schema.preprocessing import Preprocessing, preprocessing_for
from netc.spec.ir import dims
from netc.spec.ir.task import Activation
from netc.spec.support.errors import NetcError
from netc.spec.support.files import scratch_folder
from netc.spec.support.options import option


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
    """Models with one output each, of one meaning, which can be averaged. A lone model stays as it is."""
    if len(models) == crops == 1:
        return list(models)
    labels = common_labels(models)
    if any(model.task.kind != "values" for model in models):
        models = [model.as_classifier() for model in models]
    tasks = [
        dims.show(size if isinstance(size, int) else "_" for size in model.shape)
        + {"values": " values", "classes": " class scores", "labels": " label scores"}[model.task.kind]
        for model in models
    ]
    for model, task in zip(models, tasks, strict=True):
        if task != tasks[0]:
            raise NetcError(
                f"{models[0].name} gives {tasks[0]}, but {model.name} gives {task}, so they cannot vote"
            )
    result = Ballot(models[0].task, models[0].shape).result
    found = [_voter(model, result, labels) for model in models]
    return [_on_crops(model.channels_first(), crops) for model in found] if crops > 1 else found


def _voter(model: OpenModel, result: str, labels: tuple[str, ...] | None) -> OpenModel:
    task = model.task

    def execute(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        y = model.execute(arrays)[task.output]
        return {result: (y if task.kind == "values" else probabilities(task, y)).astype(np.float32)}

    activations: dict[str, Activation] = {"classes": "softmax", "labels": "sigmoid"}
    voted = replace(task, output=result, activation=activations.get(task.kind, task.activation))
    padded = {result if name == task.output else name: by for name, by in model.metadata.padded.items()}
    metadata = replace(model.metadata, labels=labels, task=voted, padded=padded)
    return replace(model, outputs={result: model.shape}, metadata=metadata, execute=execute)


def _image_of(model: OpenModel) -> tuple[str, Preprocessing]:
    """The input that crops are cut for."""
    images = [name for name, type in model.signature.types.items() if preprocessing_for(type)]
    if len(images) != 1:
        raise NetcError(
            f"{option('crops')} needs a model that takes one image, and {model.name} takes {len(images)}"
        )
    shape = model.shape
    if any(size != 1 for size in shape[2:]) or not shape:
        raise NetcError(
            f"{option('crops')} needs one row of results for each image, "
            f"and {model.name} gives {dims.show(shape)}"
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
            model.execute({**arrays, image: arrays[image].take(rows, 2).take(columns, 3)})[model.task.output]
            for rows, columns in windows(size, crop, count)
        ]
        return {model.task.output: np.mean(votes, 0)}

    any_size = (dtype, (*shape[:2], dims.symbol("Height"), dims.symbol("Width")))
    return replace(
        model,
        signature=model.signature.with_types(model.signature.types | {image: any_size}),
        metadata=replace(model.metadata, preprocessing=preprocessing.uncropped()),
        execute=execute,
    )


def write_ensemble(
    members: Sequence[CompiledNet | OnnxFile], crops: int, path: str | os.PathLike[str]
) -> None:
    """One ONNX file that computes what `voters` do, from a file of each member."""
    with scratch_folder() as folder:
        models, files = [], []
        for number, member in enumerate(members):
            if isinstance(member, CompiledNet):
                files.append(folder / f"{number}.onnx")
                replace(member, batch=member.batch * crops).write(files[-1])
                model = replace(OnnxFile(files[-1], Engine(threads=1)).open(), name=member.net.name)
            else:
                files.append(member.path)
                model = member.open()
            models.append(model)
        _splice(models, files, crops, path)


def _splice(
    models: Sequence[OpenModel], files: Sequence[Path], crops: int, path: str | os.PathLike[str]
) -> None:
    from netc.compiler.transforms.splice import Part, write_spliced

    first, voter = models[0], voters(models, crops)[0]
    for model in models:
        _check_fit(first, model, crops)
    types, image, cuts = dict(first.signature.types), None, []
    if crops > 1:
        image, preprocessing = _image_of(first)
        size = preprocessing.uncropped().size
        types[image] = ("float32", (*types[image][1][:2], *size))
        cuts = windows(size, preprocessing.size, crops)
    tasks = [model.task if voter.task.kind == "values" else model.as_classifier().task for model in models]
    ballots = [Ballot(task, model.shape) for task, model in zip(tasks, models, strict=True)]
    metadata = replace(
        voter.metadata,
        untrained=any(model.metadata.untrained for model in models),
        ranges=tuple(dict.fromkeys(allowed for model in models for allowed in model.metadata.ranges)),
        trained_on=tuple(dict.fromkeys(seen for model in models for seen in model.metadata.trained_on)),
        per_example=all(model.metadata.per_example for model in models),
    )
    need_disk(path, sum(file.stat().st_size for file in files))
    parts = [Part(file, ballot.task.output) for file, ballot in zip(files, ballots, strict=True)]
    write_spliced(voting_graph(types, ballots, image, cuts), parts, path, metadata.encode())


def _check_fit(first: OpenModel, model: OpenModel, crops: int) -> None:
    apart = "`run` and `eval` take them as they are"
    if model.foreign:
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
    scalings = [{name: way.effect for name, way in m.signature.scaling.items()} for m in (first, model)]
    if model.metadata.preprocessing != first.metadata.preprocessing or scalings[0] != scalings[1]:
        raise NetcError(
            f"{first.name} and {model.name} prepare their inputs differently, so one file cannot hold both",
            apart,
        )
    if crops > 1 and not model.metadata.per_example:
        raise NetcError(
            f"{model.name} has a fixed batch or mixes its examples, so crops cannot share a batch", apart
        )
