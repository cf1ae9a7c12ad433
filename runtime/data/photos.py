"""Class folders of photos as a data set."""

import hashlib
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from netc.runtime.backend.resources import free_memory
from netc.runtime.data.dataset import Column, Dataset, Indices, ahead
from netc.runtime.data.images import read_image
from netc.runtime.data.needs import Needs
from netc.runtime.data.sources import Photos
from netc.runtime.schema.preprocessing import Preprocessing, preprocessing_for
from netc.spec.diagnostics.suggest import did_you_mean
from netc.spec.ir.dims import show
from netc.spec.support.errors import NetcError

# Up to this many bytes of pixels, and a quarter of the free memory, are decoded once and kept.
KEPT_BYTES = 4 * 2**30
_MOST_NAMED = 10


@dataclass
class Decoded:
    """A column that decodes its photos whenever they are taken."""

    files: list[Path]
    preprocessing: Preprocessing

    def __getitem__(self, rows: Indices) -> NDArray[np.uint8]:
        return np.stack([read_image(self.files[row], self.preprocessing) for row in rows])


def photo_dataset(source: Photos, needs: Needs, training: bool) -> Dataset:
    image, target = needs.image_and_target(source.origin)
    types = needs.signature.types
    preprocessing = preprocessing_for(types[image], needs.metadata.preprocessing)
    if preprocessing is None:
        raise NetcError(
            f"{source.origin} holds photos, but `{image}` is {show(types[image][1])}",
            "photos fit an input of [N, 3, H, W] or [N, 1, H, W]",
        )
    # macOS stores an accent apart from its letter, and other systems store them as one.
    names = [unicodedata.normalize("NFC", name) for name in source.labels]
    columns: dict[str, Column] = {}
    classes, labels = None, None
    if target:
        classes = _classes(sorted(set(names)), source.origin, needs, target, training)
        index = {unicodedata.normalize("NFC", name): at for at, name in enumerate(classes)}
        columns[target] = labels = np.array([index[name] for name in names])
    columns[image], pixels = _decode_all(source.files, preprocessing)
    digest = hashlib.sha256(repr((pixels, names)).encode()).hexdigest()
    rows, slow = np.arange(len(names)), isinstance(columns[image], Decoded)
    return Dataset(
        source.origin,
        needs.signature,
        columns,
        rows,
        lambda: digest,
        classes,
        preprocessing,
        labels,
        slow=slow,
    )


def _classes(found: list[str], origin: str, needs: Needs, target: str, training: bool) -> tuple[str, ...]:
    """The names in the order of the model's outputs. Folders are matched to them by name, never by place."""
    dtype, shape = needs.signature.types[target]
    objective = needs.metadata.objective
    binary = objective is not None and objective.loss == "binary_cross_entropy"
    if shape[1:] not in ((), (1,)) or not (dtype == "int64" or binary):
        raise NetcError(
            f"{origin} gives each photo a class, but the target `{target}` is {dtype}{show(shape)}",
            f"write `target {target}: int64[N]`",
        )
    count = 2 if binary else needs.class_count or len(found)
    known = needs.metadata.labels
    if known:
        strangers = sorted(set(found) - {unicodedata.normalize("NFC", name) for name in known})
        if not strangers:
            return known
        if not training:
            raise NetcError(
                f"{origin} has the class `{strangers[0]}`, which the model was not trained on",
                did_you_mean(strangers[0], known) or f"its classes are {_some(known, ', ')}",
            )
    numbers = tuple(map(str, range(count)))
    if set(found) <= set(numbers) and (len(found) == count or not training):
        return numbers
    if len(found) == count:
        return tuple(found)
    if binary:
        raise NetcError(f"binary_cross_entropy tells 2 classes apart, but {origin} has {len(found)}")
    if training or len(found) > count:
        raise needs.wrong_class_count(origin, len(found))
    raise NetcError(
        f"{origin} has {len(found)} of the model's {count} classes, and the model holds no class names",
        "list them in a file, one a line, and pass it as --labels FILE",
    )


def _decode_all(files: list[Path], preprocessing: Preprocessing) -> tuple[Column, str]:
    """Reads every photo, so that all damaged ones are named at once. Also gives a hash of the pixels."""

    def read(some: Sequence[Path]) -> list[NDArray[np.uint8] | NetcError]:
        results: list[NDArray[np.uint8] | NetcError] = []
        for file in some:
            try:
                results.append(read_image(file, preprocessing))
            except NetcError as error:
                results.append(error)
        return results

    shape = (len(files), preprocessing.channels, *preprocessing.size)
    fits = np.prod(shape) <= min(KEPT_BYTES, (free_memory() or KEPT_BYTES) / 4)
    kept = np.empty(shape, np.uint8) if fits else None
    digest, errors = hashlib.sha256(), []
    chunks = ahead(read, (files[start : start + 16] for start in range(0, len(files), 16)))
    for row, result in enumerate(result for chunk in chunks for result in chunk):
        if isinstance(result, NetcError):
            errors.append(result)
            continue
        digest.update(result.data)
        if kept is not None:
            kept[row] = result
    if len(errors) > 1:
        listed = _some([error.message for error in errors], "\n  ")
        raise NetcError(f"{len(errors)} images cannot be read:\n  {listed}", "repair or remove them")
    if errors:
        raise errors[0]
    return Decoded(files, preprocessing) if kept is None else kept, digest.hexdigest()


def _some(items: Sequence[str], between: str) -> str:
    more = [f"and {len(items) - _MOST_NAMED} more"] if len(items) > _MOST_NAMED else []
    return between.join([*items[:_MOST_NAMED], *more])
