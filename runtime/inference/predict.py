"""Runs a model on any number of photos or rows, a batch at a time."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np

from netc.compiler.parallel.data_parallel import even_parts
from netc.runtime.backend.resources import core_count, need_memory
from netc.runtime.data.image_files import find_images
from netc.runtime.data.images import photo_size, read_image
from netc.runtime.inference.model import OpenModel
from netc.runtime.inference.predictions import Outputs, Predictions
from netc.spec.ir import dims
from netc.spec.support.errors import NetcError

# For each input: an array, or the photos that make one.
Inputs: TypeAlias = Mapping[str, np.ndarray | list[Path]]
Arrays: TypeAlias = dict[str, np.ndarray]

# A batch holds about 16 photos of 224x224, or 256 small examples.
_BATCH_VALUES = 2_500_000
_BATCH_EXAMPLES = 256


def photos_in(path: str | os.PathLike[str]) -> list[Path]:
    """The file itself, or a folder's images."""
    photos = find_images(path) if os.path.isdir(path) else [Path(path)]
    if not photos:
        raise NetcError(f"there are no images in {path}")
    return photos


def predict(models: Sequence[OpenModel], inputs: Inputs) -> Predictions:
    """One model's outputs, or the mean of several voters'. Each prepares photos in its own way."""
    results, first = [], models[0]
    for model in models:
        # Where there is no doubt, the models need not agree on the name of their input.
        names = model.signature.types
        own = dict(zip(names, inputs.values(), strict=True)) if len(names) == len(inputs) == 1 else inputs
        results.append(_outputs(model, own))
    outputs = results[0] if len(results) == 1 else _mean(results)
    files = next((value for value in inputs.values() if isinstance(value, list)), None)
    lengths = inputs.get(first.metadata.padded.get(first.task.output, ""))
    return Predictions(
        outputs,
        first.task,
        first.metadata.labels,
        files,
        None if lengths is None else np.asarray(lengths, np.int64),
        first.metadata.preprocessing,
    )


def _outputs(model: OpenModel, inputs: Inputs) -> Outputs:
    photos = {name: files for name, files in inputs.items() if isinstance(files, list)}
    model.expect(
        max((len(value) for value in inputs.values() if isinstance(value, list) or value.ndim), default=1)
    )
    if not photos:
        return _in_batches(model, inputs)
    if len(counts := set(map(len, photos.values()))) > 1:
        raise NetcError(
            "the numbers of photos differ: " + ", ".join(f"{k} has {len(v)}" for k, v in photos.items())
        )
    model, total = model.channels_first(), counts.pop()
    for name in photos.keys() & model.signature.types.keys():
        model.preprocessing(name)
    model = replace(model, signature=model.signature.for_photos(photos))
    each = ({name: value[i : i + 1] for name, value in inputs.items()} for i in range(total))
    if _takes_whole_photos(model):
        results = [_on_whole_photo(model, one) for one in each]
        if len({result[model.task.output].shape for result in results}) == 1:
            return _joined(iter(results), total)
        return {name: [result[name][0] for result in results] for name in model.outputs}
    if total > 1 and all(shape[:1] == (1,) for _, shape in model.signature.types.values()):
        return _joined((_in_batches(model, one) for one in each), total)
    return _in_batches(model, inputs)


def _takes_whole_photos(model: OpenModel) -> bool:
    """Whether the net gives a result for each pixel of an image of any size, as in segmentation."""
    task, shape = model.task, model.shape
    images = [sizes for _, sizes in model.signature.types.values() if len(sizes) == 4]
    sides = [*task.positions(shape), *[side for sizes in images for side in sizes[2:]]]
    if not task.is_per_pixel(shape) or any(isinstance(side, int) for side in sides):
        return False
    if task.target is not None:
        # An autoencoder of photos was trained on their resized centres.
        return task.target not in model.signature.types
    return model.foreign or any(sizes[2:] == shape[2:] and sizes[1] != shape[1] for sizes in images)


def _on_whole_photo(model: OpenModel, inputs: Inputs) -> Arrays:
    """At its own size. Where the net needs a multiple, its edge is repeated, and cut off the results."""
    arrays = {name: value for name, value in inputs.items() if not isinstance(value, list)}
    for name, files in inputs.items():
        if isinstance(files, list):
            own = photo_size(files[0])
            factors = [(dims.multiple_of_symbol(n) or ("", 1))[1] for n in model.signature.types[name][1][2:]]
            extra = [-size % factor for size, factor in zip(own, factors, strict=True)]
            pixels = read_image(files[0], replace(model.preprocessing(name), size=own, crop_fraction=1.0))
            arrays[name] = np.pad(pixels, [(0, 0), *[(0, count) for count in extra]], "edge")[None]
    results = model.execute(model.signature.convert(arrays))
    for name, y in results.items():
        if y.ndim > 2:
            rows, columns = (
                math.ceil(made * size / (size + more))
                for made, size, more in zip(y.shape[-2:], own, extra, strict=True)
            )
            results[name] = y[..., :rows, :columns]
    return results


def _in_batches(model: OpenModel, inputs: Inputs) -> Arrays:
    signature = model.signature
    photos = {name: value for name, value in inputs.items() if isinstance(value, list)}
    # Photos are first stood in for by an array without memory, so that shapes are checked before decoding.
    arrays, _ = signature.arrange(
        {**inputs, **{name: _blank(model, name, len(v)) for name, v in photos.items()}}
    )
    signature.check_scale({name: array for name, array in arrays.items() if name not in photos})
    total = max((len(array) for array in arrays.values() if array.ndim), default=0)
    # What is known of another tool's file is only that photos are independent of each other.
    independent = len(photos) == len(inputs) if model.foreign else model.metadata.per_example
    with ThreadPoolExecutor(min(8, core_count())) as pool:

        def run(part: slice) -> Arrays:
            batch = {name: array[part] if array.ndim else array for name, array in arrays.items()}
            for name, files in photos.items():
                preprocessing = model.preprocessing(name)
                batch[name] = np.stack(list(pool.map(read_image, files[part], [preprocessing] * len(files))))
            return model.execute(signature.convert(batch, part.start or 0))

        if not independent:
            return run(slice(None))
        size = min(_BATCH_EXAMPLES, max(1, _BATCH_VALUES * total // sum(a.size for a in arrays.values())))
        # Even batches share one session, where a short last one would have another tuned for it.
        return _joined((run(slice(*part)) for part in even_parts(total, -(-total // size))), total)


def _mean(results: Sequence[Outputs]) -> Outputs:
    (name,) = results[0]
    votes = [result[name] for result in results]
    for vote in votes:
        if [row.shape for row in vote[:1]] != [row.shape for row in votes[0][:1]]:
            first, other = (dims.show((len(each), *each[0].shape)) for each in (votes[0], vote))
            raise NetcError(f"the models give {first} and {other}, so they cannot vote")
    if isinstance(votes[0], list):
        return {name: [np.mean(rows, 0) for rows in zip(*votes, strict=True)]}
    return {name: np.mean(votes, 0)}


def _blank(model: OpenModel, name: str, count: int) -> np.ndarray:
    preprocessing = model.preprocessing(name)
    return np.broadcast_to(np.uint8(0), (count, preprocessing.channels, *preprocessing.size))


def _joined(parts: Iterator[Arrays], total: int) -> Arrays:
    first = {name: np.atleast_1d(array) for name, array in next(parts).items()}
    need_memory(sum(2 * total * a.itemsize * math.prod(a.shape[1:]) for a in first.values()), "the outputs")
    results = [first, *parts]
    return {name: np.concatenate([np.atleast_1d(result[name]) for result in results]) for name in first}
