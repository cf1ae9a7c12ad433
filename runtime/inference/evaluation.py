"""Scores one model, or several as an ensemble, on a data set."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netc.runtime.backend.ranks import ALONE, Ranks
from netc.runtime.data.dataset import Batch, Dataset, Indices
from netc.runtime.inference.losses import LossLayer
from netc.runtime.inference.model import OpenModel
from netc.runtime.inference.probabilities import classes_last, logits
from netc.runtime.inference.scores import Scores
from netc.spec.ir import dims

# The values, in and out, that a batch aims at.
_BATCH_VALUES = 2**20
_BATCH_EXAMPLES = 256


@dataclass
class Subject:
    """A model with the data as it takes them: an ensemble's models may want different image sizes."""

    model: OpenModel
    data: Dataset

    def run(self, batch: Batch) -> Batch:
        return self.model.execute({name: batch[name] for name in self.model.signature.types})


def evaluate(
    subjects: Sequence[Subject],
    batch: int | None = None,
    between: Callable[[], None] = lambda: None,
    ranks: Ranks = ALONE,
) -> Scores:
    """Several subjects are voters, whose mean is scored. The loss is the net's own if it has one."""
    first, scores = subjects[0], Scores()
    model, loss_layer = first.model, LossLayer(first.model.task)
    grouped = next((each for each in subjects if each.data.groups is not None), first)
    whole = grouped.data.split(batch) if batch else list(_batches(grouped))
    split = whole[ranks.rank :: ranks.size]
    with ExitStack() as stack, np.errstate(all="ignore"):
        streams = {id(s.data): stack.enter_context(closing(s.data.batches(split))) for s in subjects}
        for batches in zip(*streams.values(), strict=True):
            between()
            by_data = dict(zip(streams, batches, strict=True))
            outputs = [subject.run(by_data[id(subject.data)]) for subject in subjects]
            if model.with_loss:
                scores.add_loss(outputs[0]["loss"], outputs[0]["loss.count"])
            if model.task.target and not (model.with_loss and model.task.kind == "values"):
                votes = [output[model.task.output] for output in outputs]
                _score(
                    model, votes[0] if len(votes) == 1 else np.mean(votes, 0), batches[0], loss_layer, scores
                )
    # Ranks meet in `between`, so one that has a batch fewer must call it as often as the others.
    if len(split) * ranks.size < len(whole):
        between()
    scores, *others = ranks.gather(scores)
    for other in others:
        scores.add(other)
    scores.examples, scores.names = len(first.data), first.data.classes
    return scores


def _score(
    model: OpenModel, output: NDArray[Any], batch: Batch, loss_layer: LossLayer, scores: Scores
) -> None:
    task = model.task
    assert task.target is not None
    prediction = logits(task, output) if task.kind != "values" or task.activation != "none" else output
    target = batch[task.target]
    if task.cropped:
        prediction, target = _centres(prediction, target)
    if task.indices:
        target = target.reshape(len(target), *task.positions(prediction.shape))
    elif target.size == prediction.size:
        target = target.reshape(prediction.shape)
    if lengths := model.metadata.padded.get(task.target):
        real = np.arange(target.shape[1]) < batch[lengths].reshape(-1, 1)
        prediction, target = prediction[real], target[real]
        task = replace(task, axis=task.axis and task.axis - 1)
    if not model.with_loss:
        scores.add_loss(*loss_layer(prediction, target) if task.loss else (np.nan, 1))
    if task.kind != "values":
        rows = classes_last(task, prediction)
        rows = rows.reshape(-1, rows.shape[-1])
        scores.add_predictions(
            task, rows, target.ravel() if task.indices else classes_last(task, target).reshape(rows.shape)
        )


def _centres(prediction: NDArray[Any], target: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The pixels that both have. A crop with padding may be larger than the image."""
    for axis in (-2, -1):
        made, given = prediction.shape[axis], target.shape[axis]
        start = (given - made) // 2
        if made < given:
            target = target.take(range(start, start + made), axis)
        else:
            prediction = prediction.take(range(-start, given - start), axis)
    return prediction, target


def _batches(subject: Subject) -> Iterator[Indices]:
    """Sequences of like length share a batch, and each batch is sized by its own longest."""
    data = subject.data
    widths = [column.widths for column in data.sequences]
    steps = np.maximum(np.sum(widths, 0), 1) if widths else np.ones(data.count, np.int64)
    longest = data.rows[steps[data.rows].argmax()]
    example, sizes = data.signature.arrange(data.take(np.array([longest])))
    outputs = [dims.substitute(dims.product(shape), sizes) for shape in subject.model.outputs.values()]
    values = sum(array.size for array in example.values()) + sum(n for n in outputs if isinstance(n, int))
    for rows in data.split(len(data)):
        rows = rows[np.argsort(-steps[rows], kind="stable")]
        while len(rows):
            size = np.clip(_BATCH_VALUES * steps[longest] // (values * steps[rows[0]]), 1, _BATCH_EXAMPLES)
            yield rows[:size]
            rows = rows[size:]
