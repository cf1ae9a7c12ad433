"""Arrays by name: those of an .npz file, of a folder of .npy files, or of a dict."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from netc.runtime.data.dataset import Column, Dataset, digest_of
from netc.runtime.data.forms.base import Source, entries_of
from netc.runtime.data.needs import Needs
from netc.runtime.data.numpy_files import read_npy, read_npz
from netc.runtime.data.scales import chunks, decided_scaling
from netc.runtime.data.sequences import Sequences, equal_length_groups, find_sequences
from netc.runtime.data.splits import label_strata
from netc.runtime.schema.preprocessing import Preprocessing, preprocessing_for
from netc.runtime.schema.signature import Signature
from netc.spec.ir.dims import show
from netc.spec.support.errors import NetcError

# Mapped arrays above this size may not stay in the system's cache, so their batches are read ahead.
_CACHED_BYTES = 2**29


@dataclass
class Arrays(Source):
    description = "an .npz file or a folder of .npy files"
    suffixes = (".npz",)

    origin: str
    arrays: dict[str, NDArray[Any]]
    # The inputs that are known to be images, whatever their shape.
    images: tuple[str, ...] = ()

    @classmethod
    def read(cls, path: Path) -> Arrays | None:
        if path.suffix.lower() == ".npz" and not path.is_dir():
            return Arrays(str(path), read_npz(path))
        files = [entry for entry in entries_of(path) if entry.suffix.lower() == ".npy"]
        return Arrays(str(path), {file.stem: read_npy(file) for file in files}) if files else None

    @staticmethod
    def in_memory(data: Mapping[str, ArrayLike], origin: str) -> Arrays:
        if not isinstance(data, Mapping):
            raise NetcError(f"{origin} must be a path, or a dict with an array for each input and target")
        arrays = {}
        for name, values in data.items():
            try:
                arrays[name] = values if isinstance(values, np.ndarray) else np.asarray(values)
            except ValueError:
                raise NetcError(
                    f"{origin}: the examples of `{name}` differ in size",
                    "join sequences with np.concatenate, and add an array `lengths`",
                ) from None
        return Arrays(origin, arrays)

    def label_name(self, inputs: list[str]) -> str | None:
        spare = [name for name, a in self.arrays.items() if name not in inputs and a.dtype.kind in "iu"]
        return "label" if "label" in self.arrays else spare[0] if len(spare) == 1 else None

    def dataset(self, needs: Needs, training: bool = False) -> Dataset:
        try:
            return self._dataset(needs, training)
        except NetcError as error:
            raise NetcError(f"{self.origin}: {error.message}", error.help) from None

    def _dataset(self, needs: Needs, training: bool) -> Dataset:
        _check_names(self.arrays, needs.signature)
        used = {name: self.arrays[name] for name in needs.signature.types}
        sequences = find_sequences(self.arrays, needs)
        count = _count(used, sequences, needs.signature)
        groups = equal_length_groups(sequences, needs)
        classes = _classes(self.arrays, needs, training)
        scaling = decided_scaling(
            used, needs.signature, needs.metadata, training and not needs.format1, self.images
        )
        signature = needs.signature.scaled(lambda name, _: scaling[name])
        if not training:
            signature.check_scale(used)
        columns: dict[str, Column] = {**used, **sequences}
        _check_values(used, sequences, count, replace(needs, signature=signature))
        first, _ = signature.arrange({name: column[np.arange(1)] for name, column in columns.items()})
        hashed = used | {f"{name} lengths": column.lengths for name, column in sequences.items()}
        return Dataset(
            self.origin,
            signature,
            columns,
            count,
            np.arange(count),
            lambda: digest_of(hashed),
            classes,
            _preprocessing(first, needs),
            scaling,
            strata=None if needs.task.target in sequences else _strata(used, count, needs),
            groups=groups,
            slow=sum(array.nbytes for array in used.values()) > _CACHED_BYTES,
        )


def _preprocessing(example: Mapping[str, NDArray[Any]], needs: Needs) -> Preprocessing | None:
    """Arrays are taken whole, so a photo is too, whatever crop the first weights were trained with."""
    stored = needs.metadata.preprocessing or Preprocessing()
    whole = replace(stored, crop_fraction=1.0)
    types = needs.signature.types
    inputs = [(types[name][0], array.shape) for name, array in example.items()]
    return next(filter(None, (preprocessing_for(type, whole) for type in inputs)), None)


def _strata(arrays: Mapping[str, NDArray[Any]], count: int, needs: Needs) -> NDArray[Any] | None:
    """Each example's class or rarest label, unless it has one for each step or pixel."""
    task, label = needs.task, arrays.get(needs.label or "")
    if label is not None and label.size == count:
        return label.reshape(count)
    if needs.format1 or task.kind == "values" or task.indices or task.target not in needs.signature.targets:
        return None
    targets = arrays[task.target or ""]
    if targets.ndim > 2:
        return None
    rows = targets.reshape(count, -1)
    return rows.argmax(1) if task.kind == "classes" else label_strata(rows)


def _check_names(arrays: Mapping[str, NDArray[Any]], signature: Signature) -> None:
    for name, (_, shape) in signature.types.items():
        if name not in arrays:
            held = ", ".join(f"{key}: {show(array.shape)}" for key, array in arrays.items()) or "nothing"
            raise NetcError(
                f"there is no array `{name}`; it holds {held}",
                f"name the arrays as the model's inputs and targets: {', '.join(signature.types)}",
            )
        if not arrays[name].ndim:
            raise NetcError(f"`{name}` is a single value, but {show(shape)} is needed")


def _count(
    arrays: Mapping[str, NDArray[Any]], sequences: Mapping[str, Sequences], signature: Signature
) -> int:
    """The number of examples, on which all arrays must agree."""
    for name in arrays:
        # Shapes come first: a transposed array also has the wrong count, but that says less.
        if name not in sequences or sequences[name].starts is None:
            signature.with_types({name: signature.types[name]}).arrange({name: arrays[name]})
    counts = {name: len(sequences[name].lengths if name in sequences else arrays[name]) for name in arrays}
    (first, count), *others = counts.items()
    for name, other in others:
        if other != count:
            raise NetcError(f"`{first}` has {count:,} examples, but `{name}` has {other:,}")
    return count


def _classes(arrays: Mapping[str, NDArray[Any]], needs: Needs, training: bool) -> tuple[str, ...] | None:
    """The names in an array `classes`, or else those that the model has."""
    known, given = needs.metadata.labels, arrays.get("classes")
    if given is None or given.dtype.kind != "U" or given.ndim != 1:
        return known
    names = tuple(given.tolist())
    if needs.class_count not in (None, len(names)):
        raise needs.wrong_class_count("`classes`", len(names))
    if known and names != known and not training:
        raise NetcError(
            "`classes` differs from the model's class names, so the labels would mean other things"
        )
    return names


def _check_values(
    arrays: Mapping[str, NDArray[Any]], sequences: Mapping[str, Sequences], count: int, needs: Needs
) -> None:
    """Reads all the data once, a chunk at a time."""
    types = needs.signature.types
    # Every byte is a valid input, and they are often most of the data.
    limited = {allowed.name for allowed in needs.signature.ranges}
    names = [name for name in arrays if arrays[name].dtype != np.uint8 or name in limited]
    signature = needs.signature.with_types({name: types[name] for name in names})
    size = sum(arrays[name].nbytes for name in names)
    for column in sequences.values():
        size += column.values.nbytes * count * int(column.widths.max()) // max(1, int(column.lengths.sum()))
    for rows in chunks(count, size):
        at = np.arange(rows.start, rows.stop)
        try:
            signature.convert(
                {n: sequences[n][at] if n in sequences else arrays[n][rows] for n in names}, rows.start
            )
        except NetcError as error:
            labels = arrays.get(needs.label or "")
            if labels is not None and f"`{needs.label}`" in error.message and labels.dtype.kind in "iu":
                raise NetcError(error.message, error.help or _label_help(labels, needs)) from None
            raise


def _label_help(labels: NDArray[Any], needs: Needs) -> str | None:
    low, high = int(labels.min()), int(labels.max())
    if needs.class_count is None or high < needs.class_count:
        return None
    if low == 1 and high == needs.class_count:
        return "labels count from 0; these seem to count from 1"
    return needs.class_help(high + 1)
