"""Runs a model on any number of photos or rows, a batch at a time, and ranks their classes."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from netc.runtime.backend.resources import need_memory
from netc.runtime.backend.workers import core_count, even_parts
from netc.runtime.data.images import find_images, read_image
from netc.runtime.inference.model import OpenModel
from netc.spec.ir.dims import show
from netc.spec.support.errors import NetcError

# For each input: an array, or the photos that make one.
Inputs: TypeAlias = Mapping[str, np.ndarray | list[Path]]

# A batch holds about 16 photos of 224x224, or 256 small examples.
_BATCH_VALUES = 2_500_000
_BATCH_EXAMPLES = 256


class Guess(NamedTuple):
    number: int
    label: str | None
    probability: float

    def as_json(self) -> dict[str, object]:
        return {"index": self.number, "label": self.label, "probability": self.probability}


def photos_in(path: str | os.PathLike[str]) -> list[Path]:
    """The file itself, or a folder's images."""
    photos = find_images(path) if os.path.isdir(path) else [Path(path)]
    if not photos:
        raise NetcError(f"there are no images in {path}")
    return photos


def predict(model: OpenModel, inputs: Inputs) -> dict[str, np.ndarray]:
    """The outputs for all examples."""
    # Photos are first stood in for by an array without memory, so that shapes are checked before decoding.
    arrays, _ = model.signature.arrange(
        {name: _blank(model, name, len(v)) if isinstance(v, list) else v for name, v in inputs.items()}
    )
    photos = {name: value for name, value in inputs.items() if isinstance(value, list)}
    total = max((len(array) for array in arrays.values() if array.ndim), default=0)
    # What is known of another tool's file is only that photos are independent of each other.
    independent = model.metadata.per_example if model.metadata.scores else len(photos) == len(inputs)
    with ThreadPoolExecutor(min(8, core_count())) as pool:

        def run(part: slice) -> dict[str, np.ndarray]:
            batch = {name: array[part] if array.ndim else array for name, array in arrays.items()}
            for name, files in photos.items():
                preprocessing = model.preprocessing(name)
                batch[name] = np.stack(list(pool.map(read_image, files[part], [preprocessing] * len(files))))
            return model.run(batch, part.start or 0)

        if not independent:
            return run(slice(None))
        size = min(_BATCH_EXAMPLES, max(1, _BATCH_VALUES * total // sum(a.size for a in arrays.values())))
        # Even batches share one session, where a short last one would have another tuned for it.
        return _joined((run(slice(*part)) for part in even_parts(total, -(-total // size))), total)


def predict_photos(model: OpenModel, inputs: Mapping[str, list[Path]]) -> dict[str, np.ndarray]:
    """Like `predict`, and a model that takes exactly one photo is run on each."""
    counts = set(map(len, inputs.values()))
    if len(counts) > 1:
        raise NetcError(
            "the numbers of photos differ: " + ", ".join(f"{k} has {len(v)}" for k, v in inputs.items())
        )
    total = counts.pop()
    if total > 1 and all(shape[:1] == (1,) for _, shape in model.signature.types.values()):
        each = (predict(model, {name: [files[i]] for name, files in inputs.items()}) for i in range(total))
        return _joined(each, total)
    return predict(model, inputs)


def predict_all(models: Sequence[OpenModel], inputs: Inputs) -> dict[str, np.ndarray]:
    """One model's outputs, or the mean of several voters'. Each prepares photos in its own way."""
    results = []
    for model in models:
        # Where there is no doubt, the models need not agree on the name of their input.
        names = model.signature.types
        own = dict(zip(names, inputs.values(), strict=True)) if len(names) == len(inputs) == 1 else inputs
        photos = {name: files for name, files in own.items() if isinstance(files, list)}
        results.append(predict_photos(model, photos) if len(photos) == len(own) else predict(model, own))
    if len(results) == 1:
        return results[0]
    (name,) = results[0]
    if len(shapes := sorted({result[name].shape for result in results})) > 1:
        raise NetcError(f"the models give {show(shapes[0])} and {show(shapes[1])}, so they cannot vote")
    return {name: np.mean([result[name] for result in results], 0)}


def top_classes(model: OpenModel, outputs: Mapping[str, np.ndarray], count: int) -> list[list[Guess]] | None:
    """Each example's likeliest classes; None if the model is no classifier."""
    scores = outputs[model.first_output]
    if scores.dtype.kind == "f" and np.isnan(scores).any():
        raise NetcError(f"the model's `{model.first_output}` holds NaN", "its weights may have diverged")
    probabilities = model.probabilities(scores)
    if probabilities is None:
        return None
    labels: Sequence[str | None] = model.metadata.labels or ()
    if len(labels) != probabilities.shape[1]:
        labels = [None] * probabilities.shape[1]
    return [
        [Guess(int(i), labels[i], float(row[i])) for i in np.argsort(-row, kind="stable")[:count]]
        for row in probabilities
    ]


def _blank(model: OpenModel, name: str, count: int) -> np.ndarray:
    preprocessing = model.preprocessing(name)
    return np.broadcast_to(np.uint8(0), (count, preprocessing.channels, *preprocessing.size))


def _joined(parts: Iterator[dict[str, np.ndarray]], total: int) -> dict[str, np.ndarray]:
    first = {name: np.atleast_1d(array) for name, array in next(parts).items()}
    need_memory(sum(2 * total * a.itemsize * math.prod(a.shape[1:]) for a in first.values()), "the outputs")
    results = [first, *parts]
    return {name: np.concatenate([np.atleast_1d(result[name]) for result in results]) for name in first}
