"""Chooses the examples to score, and checks them against each model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from netc.runtime.data.forms import Source
from netc.runtime.data.forms.photos import Photos
from netc.runtime.data.needs import Needs
from netc.runtime.data.parts import WHOLE, Parts
from netc.runtime.data.splits import were_trained_on
from netc.runtime.inference.ensemble import voters
from netc.runtime.inference.evaluation import Subject, evaluate
from netc.runtime.inference.model import OpenModel
from netc.runtime.inference.scores import Scores
from netc.runtime.schema.signature import Signature
from netc.spec.ir.graph import Type
from netc.spec.ir.net import Range
from netc.spec.support.errors import NetcError
from netc.spec.support.options import OptionError, option

SPLITS = ("train", "val", "test", "all")


def score(
    models: Sequence[OpenModel], crops: int, parts: Parts, split: str | None, batch: int | None
) -> Scores:
    """The scores on a part of the data, by default on examples that were not trained on."""
    if split not in (None, *SPLITS):
        raise OptionError(f"there is no split {split!r}", f"choose from {', '.join(SPLITS)}")
    scores = Scores()
    for part in _parts_for(split, parts):
        subjects, scores.split = _subjects(models, crops, parts[part]), split or part
        if part in ("train", WHOLE) and split != "all":
            subjects, scores.split = _by_record(subjects, part, split, parts.origin)
        scores.add(evaluate(subjects, batch))
        scores.names = subjects[0].data.classes
    return scores


def _parts_for(split: str | None, parts: Parts) -> list[str]:
    if split == "all":
        return parts.names
    # Validation data may be a share of the training part.
    found = parts.held_out if split is None else parts.first(split) or (split != "test" and parts.training)
    if not found:
        raise NetcError(f"{parts.origin} has no {split} part", f"{option('split', 'all')} scores all of it")
    return [found]


def _by_record(
    subjects: list[Subject], part: str, split: str | None, origin: str
) -> tuple[list[Subject], str]:
    """Tells training examples from the others by what the models have stored, and names the ones to score."""
    trained = np.any([were_trained_on(s.data, s.model.metadata.trained_on) for s in subjects], 0)
    everything = f"{option('split', 'all')} scores all of it"
    if not trained.any():
        if split is None or split == part:
            return subjects, part
        raise NetcError(f"{origin} has no {split} part, and the model was not trained on it", everything)
    if split == "train" or (split is None and trained.all()):
        rows, name = np.flatnonzero(trained), "train"
    elif trained.all():
        raise NetcError(f"every example of {origin} was trained on, so it has no val part", everything)
    else:
        rows, name = np.flatnonzero(~trained), "val"
    sets = {id(s.data): replace(s.data, rows=rows) for s in subjects}
    return [Subject(s.model, sets[id(s.data)]) for s in subjects], name


def _subjects(models: Sequence[OpenModel], crops: int, source: Source) -> list[Subject]:
    models = [
        _with_target(model.channels_first() if isinstance(source, Photos) else model, source)
        for model in models
    ]
    subjects: list[Subject] = []
    sets = {}
    for model in voters(models, crops):
        needs = _needs(model)
        # Models that take the data alike share one reading of it.
        key = repr((needs.signature.types, needs.signature.ranges, replace(needs.metadata, trained_on=())))
        if key not in sets:
            sets[key] = source.dataset(needs)
        subjects.append(Subject(model, sets[key]))
    return subjects


def _with_target(model: OpenModel, source: Source) -> OpenModel:
    """A model that names no loss is taken for a classifier, if the data has labels for it."""
    task = model.task
    if model.with_loss or task.loss or (task.target and task.kind != "values"):
        return model
    task, target = task.as_classifier(model.shape), source.label_name(list(model.signature.types))
    if not target or task.kind != "classes":
        raise NetcError(
            f"{model.name} does not say what to compare its output with",
            "evaluate one SPEC that has a `loss`, with its weights; a classifier needs only an array `label`",
        )
    task = replace(task, target=target, indices=True, loss="cross_entropy")
    return replace(model, metadata=replace(model.metadata, task=task))


def _needs(model: OpenModel) -> Needs:
    """The model's inputs, and the target of its task if the graph does not take that."""
    signature, task = model.signature, model.task
    metadata = replace(model.metadata, task=task)
    format1 = any(scaling.kind == "format1" for scaling in metadata.scaling.values())
    if model.with_loss or task.target is None or task.target in signature.types:
        return Needs(signature, metadata, model.net, format1)
    batch = next(iter(signature.types.values()))[1][:1]
    shape = model.shape
    if task.cropped:
        shape = shape[:-2] + next(sizes[2:] for _, sizes in signature.types.values() if len(sizes) == 4)
    target: Type = ("float32", batch + shape[1:])
    ranges = [allowed for allowed in signature.ranges if allowed.name != task.target]
    if task.indices:
        positions = task.positions(shape)
        target = ("int64", batch + (positions if set(positions) != {1} else ()))
        ranges.append(Range(task.target, "label", 0, task.width(model.shape) - 1, task.ignore))
    elif task.kind != "values":
        ranges.append(Range(task.target, "probability", 0, 1, task.ignore))
    return Needs(
        Signature(signature.types | {task.target: target}, ranges, [task.target], padded=metadata.padded),
        metadata,
        model.net,
        format1,
    )
