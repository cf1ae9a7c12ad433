"""Arrays as a data set: those of an .npz file, of a folder of .npy or IDX files, or of a dict."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netc.runtime.data.dataset import Column, Dataset
from netc.runtime.data.needs import Needs
from netc.runtime.data.sequences import Sequences, equal_length_groups, find_sequences
from netc.runtime.data.sources import Arrays
from netc.runtime.schema.preprocessing import preprocessing_for
from netc.runtime.schema.signature import Signature
from netc.spec.ir.dims import show
from netc.spec.support.errors import NetcError

_CHUNK_BYTES = 2**22
# Mapped arrays above this size may not stay in the system's cache, so their batches are read ahead.
_CACHED_BYTES = 2**29


def array_dataset(source: Arrays, needs: Needs, training: bool) -> Dataset:
    try:
        return _dataset(source, needs, training)
    except NetcError as error:
        raise NetcError(f"{source.origin}: {error.message}", error.help) from None


def digest_of(arrays: Mapping[str, NDArray[Any]]) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        array = np.atleast_1d(arrays[name])
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        for rows in _chunks(len(array), array.nbytes):
            digest.update(np.ascontiguousarray(array[rows]).data)
    return digest.hexdigest()


def _dataset(source: Arrays, needs: Needs, training: bool) -> Dataset:
    signature = needs.signature
    arrays = _named_idx(source, needs) if source.idx_files else source.arrays
    _check_names(arrays, signature)
    used = {name: arrays[name] for name in signature.types}
    sequences = find_sequences(arrays, needs)
    count = _count(used, sequences, signature)
    groups = equal_length_groups(sequences, needs)
    classes = _classes(arrays, needs, training)
    columns: dict[str, Column] = {**used, **sequences}
    _check_values(used, sequences, count, needs)

    first, _ = signature.arrange({name: column[np.arange(1)] for name, column in columns.items()})
    stored = needs.metadata.preprocessing
    images = [
        preprocessing_for((dtype, first[name].shape), stored) for name, (dtype, _) in signature.types.items()
    ]
    label = used.get(needs.label or "")
    hashed = used | {f"{name} lengths": column.lengths for name, column in sequences.items()}
    return Dataset(
        source.origin,
        signature,
        columns,
        np.arange(count),
        lambda: digest_of(hashed),
        classes,
        preprocessing=next(filter(None, images), None),
        labels=label.reshape(count) if label is not None and label.size == count else None,
        groups=groups,
        slow=sum(array.nbytes for array in used.values()) > _CACHED_BYTES,
    )


def _named_idx(source: Arrays, needs: Needs) -> dict[str, NDArray[Any]]:
    image, target = needs.image_and_target("it")
    names = {"images": image} | ({"labels": target} if target else {})
    if missing := names.keys() - source.arrays.keys():
        raise NetcError(
            f"{next(iter(source.idx_files.values())).name} has no file of {min(missing)} beside it"
        )
    arrays = {name: source.arrays[role] for role, name in names.items()}
    # The format fixes the images' shape, so a net of dense layers gets them flat.
    if len(needs.signature.types[image][1]) == 2:
        arrays[image] = arrays[image].reshape(len(arrays[image]), -1)
    return arrays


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
            _part(signature, [name]).arrange({name: arrays[name]})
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
    # Every byte is a valid pixel, and they are often most of the data.
    names = [name for name in arrays if arrays[name].dtype != np.uint8 or types[name][0] != "float32"]
    signature = _part(needs.signature, names)
    size = sum(arrays[name].nbytes for name in names)
    for column in sequences.values():
        size += column.values.nbytes * count * int(column.widths.max()) // max(1, int(column.lengths.sum()))
    for rows in _chunks(count, size):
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


def _part(signature: Signature, names: Iterable[str]) -> Signature:
    return Signature({name: signature.types[name] for name in names}, signature.ranges, signature.targets)


def _chunks(count: int, size: int) -> Iterator[slice]:
    """Runs of `count` rows, which take `size` bytes together."""
    step = max(1, _CHUNK_BYTES * count // max(size, 1))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))
