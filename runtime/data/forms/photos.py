"""Class folders of photos as a data set."""

from __future__ import annotations

import hashlib
import os
import unicodedata
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from netc.runtime.backend.resources import free_memory
from netc.runtime.data.dataset import Column, Dataset, Indices, ahead
from netc.runtime.data.forms.base import Source, entries_of
from netc.runtime.data.image_files import find_images, is_image
from netc.runtime.data.needs import Needs
from netc.runtime.schema.preprocessing import Preprocessing, preprocessing_for
from netc.runtime.schema.scaling import Scaling
from netc.spec.diagnostics.suggest import did_you_mean
from netc.spec.ir.dims import show
from netc.spec.support.errors import NetcError
from netc.spec.support.options import option

# Up to this many bytes of pixels, and a quarter of the free memory, are decoded once and kept.
KEPT_BYTES = 4 * 2**30
_MOST_NAMED = 10


@dataclass
class Decoded:
    """A column that decodes its photos whenever they are taken."""

    files: list[Path]
    preprocessing: Preprocessing

    def __getitem__(self, rows: Indices) -> NDArray[np.uint8]:
        from netc.runtime.data.images import read_image

        return np.stack([read_image(self.files[row], self.preprocessing) for row in rows])


@dataclass
class Photos(Source):
    description = "a folder of class folders with images"
    usual_holdout = 0.2

    origin: str
    files: list[Path]
    # The name of each file's class folder.
    labels: list[str]

    @classmethod
    def read(cls, path: Path) -> Photos | None:
        entries = entries_of(path)
        classes = {entry.name: find_images(entry) for entry in entries if entry.is_dir()}
        if files := [file for found in classes.values() for file in found]:
            return Photos(str(path), files, [name for name, found in classes.items() for _ in found])
        if any(map(is_image, entries)) and not any(entry.suffix.lower() == ".npy" for entry in entries):
            raise NetcError(f"the images in {path} are not in class folders", "make a folder for each class")
        return None

    def subset(self, rows: Indices) -> Photos:
        return Photos(self.origin, [self.files[row] for row in rows], [self.labels[row] for row in rows])

    def dataset(self, needs: Needs, training: bool = False) -> Dataset:
        image, target = needs.image_and_target(self.origin)
        type = needs.signature.types[image]
        preprocessing = preprocessing_for(type, needs.metadata.preprocessing)
        if preprocessing is None:
            raise NetcError(
                f"{self.origin} holds photos, but `{image}` is {show(type[1])}",
                "photos fit an input of [N, 3, H, W] or [N, 1, H, W]",
            )
        scaling = needs.metadata.input_scaling(image, type)
        is_open = scaling.mean or scaling.kind in ("pixels", "binary", "format1")
        if training and is_open and not needs.format1:
            scaling = Scaling("unit", scaling.mean, scaling.std)
        scalings = {image: scaling}
        signature = needs.signature.scaled(lambda name, _: scalings.get(name, Scaling("numbers")))
        signature = signature.for_photos([image])
        # macOS stores an accent apart from its letter, and other systems store them as one.
        names = [unicodedata.normalize("NFC", name) for name in self.labels]
        columns: dict[str, Column] = {}
        classes, labels = None, None
        if target:
            classes, index = _classes(sorted(set(names)), self.origin, needs, target, training)
            columns[target] = labels = np.array([index[name] for name in names])
        columns[image], pixels, keys = _decode_all(self.files, preprocessing)
        digest = hashlib.sha256(repr((pixels, names)).encode()).hexdigest()
        return Dataset(
            self.origin,
            signature,
            columns,
            len(names),
            np.arange(len(names)),
            lambda: digest,
            classes,
            preprocessing,
            scalings,
            strata=labels,
            keys=keys,
            slow=isinstance(columns[image], Decoded),
        )


def _classes(
    found: list[str], origin: str, needs: Needs, target: str, training: bool
) -> tuple[tuple[str, ...], dict[str, int]]:
    """The names in the order of the model's outputs, and each folder's number, found by its name."""
    dtype, shape = needs.signature.types[target]
    binary = needs.task.kind == "labels"
    if shape[1:] not in ((), (1,)) or not (dtype == "int64" or binary):
        raise NetcError(
            f"{origin} gives each photo a class, but the target `{target}` is {dtype}{show(shape)}",
            f"write `target {target}: int64[N]`",
        )
    count = 2 if binary else needs.class_count or len(found)
    known, numbers = needs.metadata.labels, {str(number): number for number in range(count)}
    index = {unicodedata.normalize("NFC", name): at for at, name in enumerate(known or ())}
    strangers = sorted(set(found) - index.keys())
    if known and not strangers:
        return known, index
    # Names that are numbers themselves, such as the days of a month, say nothing about a folder's place.
    numbered = set(found) <= numbers.keys() and not any(map(str.isdecimal, index))
    if numbered and (known or len(found) == count or not training):
        return known or tuple(numbers), numbers
    if known and not training:
        raise NetcError(
            f"{origin} has the class `{strangers[0]}`, which the model was not trained on",
            did_you_mean(strangers[0], known) or f"its classes are {_some(known, ', ')}",
        )
    if len(found) == count:
        index = numbers if set(found) == numbers.keys() else {name: at for at, name in enumerate(found)}
        return tuple(index), index
    if binary:
        raise NetcError(f"the net tells 2 classes apart, but {origin} has {len(found)}")
    if training or len(found) > count:
        raise needs.wrong_class_count(origin, len(found))
    raise NetcError(
        f"{origin} has {len(found)} of the model's {count} classes, and the model holds no class names",
        f"list them in a file, one a line, and pass it as {option('labels', 'FILE')}",
    )


def _decode_all(files: list[Path], preprocessing: Preprocessing) -> tuple[Column, str, NDArray[np.uint64]]:
    """Reads every photo, so that all damaged ones are named at once. Also gives their hash and keys."""

    from netc.runtime.data.images import read_image

    keys = np.zeros(len(files), np.uint64)

    def read(some: range) -> list[NDArray[np.uint8] | NetcError]:
        results: list[NDArray[np.uint8] | NetcError] = []
        for row in some:
            try:
                results.append(read_image(files[row], preprocessing))
                keys[row] = _key(files[row])
            except NetcError as error:
                results.append(error)
        return results

    shape = (len(files), preprocessing.channels, *preprocessing.size)
    fits = np.prod(shape) <= min(KEPT_BYTES, free_memory() / 4)
    kept = np.empty(shape, np.uint8) if fits else None
    digest, errors = hashlib.sha256(), []
    chunks = ahead(read, (range(len(files))[start : start + 16] for start in range(0, len(files), 16)))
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
    return Decoded(files, preprocessing) if kept is None else kept, digest.hexdigest(), keys


def _key(file: Path) -> int:
    """Stays the same when a photo is copied or moved to another folder."""
    content = file.read_bytes()
    facts = os.fsencode(f"{file.name} {len(content)} {zlib.crc32(content)}")
    return int.from_bytes(hashlib.blake2b(facts, digest_size=8).digest())


def _some(items: Sequence[str], between: str) -> str:
    more = [f"and {len(items) - _MOST_NAMED} more"] if len(items) > _MOST_NAMED else []
    return between.join([*items[:_MOST_NAMED], *more])
