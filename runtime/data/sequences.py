"""Sequences of different lengths, stored end to end or padded, and padded batch by batch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netc.runtime.data.needs import Needs
from netc.spec.ir.dims import Dim, multiple_of_symbol
from netc.spec.support.errors import NetcError


@dataclass
class Sequences:
    """A column whose batches are as long as their longest example."""

    # [all steps, ...] with each example's first step in `starts`, or else [examples, steps, ...].
    values: NDArray[Any]
    starts: NDArray[np.int64] | None
    lengths: NDArray[np.int64]
    # What follows an example's end.
    fill: int
    # Whether that leaves the loss as it is.
    harmless: bool
    # The steps that each row needs in a batch. Arrays that share a size share this.
    widths: NDArray[np.int64]

    def __getitem__(self, rows: NDArray[np.int64]) -> NDArray[Any]:
        steps = np.arange(max(1, self.widths[rows].max()))
        batch: NDArray[Any]
        if self.starts is None:
            batch = self.values[rows[:, None], np.minimum(steps, self.values.shape[1] - 1)]
        else:
            batch = self.values[np.minimum(self.starts[rows, None] + steps, len(self.values) - 1)]
        if self.fill and batch.dtype.kind in "iub":
            batch = batch.astype(np.int64, copy=False)
        batch[steps >= self.lengths[rows, None]] = self.fill
        return batch


def find_sequences(arrays: Mapping[str, NDArray[Any]], needs: Needs) -> dict[str, Sequences]:
    """The inputs and targets that have lengths in the data."""
    types, found = needs.signature.types, {}
    for name, (_, shape) in types.items():
        key = _lengths_key(name, arrays, needs)
        if key is None:
            continue
        values, lengths = arrays[name], _lengths(key, arrays[key])
        joined = values.ndim == len(shape) - 1 and len(values) == lengths.sum() > 0
        if not joined and values.ndim == len(shape) - 1:
            raise NetcError(f"`{name}` holds {len(values):,} steps, but `{key}` adds up to {lengths.sum():,}")
        if not joined and (values.ndim != len(shape) or len(values) != len(lengths)):
            continue  # The check of shapes and counts has the words for it.
        room = shape[1] if isinstance(shape[1], int) else lengths.max()
        room = room if joined else values.shape[1]
        if lengths.max() > room:
            at = int(np.argmax(lengths > room))
            raise NetcError(
                f"example {at} of `{key}` holds {lengths[at]}, but `{name}` has room for {room} steps"
            )
        ignore = needs.ignored(name)
        harmless = name in needs.metadata.padded or (name in needs.signature.targets and ignore is not None)
        starts = np.cumsum(lengths) - lengths if joined else None
        found[name] = Sequences(values, starts, lengths, ignore or 0, harmless, lengths)
    if len({len(column.lengths) for column in found.values()}) == 1:
        for size in {types[name][1][1] for name in found}:
            _share_width(size, found, arrays, needs)
    return found


def equal_length_groups(sequences: Mapping[str, Sequences], needs: Needs) -> NDArray[np.int64] | None:
    """Where padding would reach the loss, only examples of one length share a batch."""
    exact = [column.lengths for column in sequences.values() if not column.harmless]
    for name, column in sequences.items():
        short = column.lengths < np.maximum(column.widths, 1)
        if not column.harmless and short.any():
            at, size = int(short.argmax()), needs.signature.types[name][1][1]
            cure = (
                "give `cross_entropy` an `ignore = -1`"
                if name in needs.signature.targets
                else "give the net a lengths input, as in `[x, lengths] -> lstm(64)`"
            )
            raise NetcError(
                f"example {at} of `{name}` has {column.lengths[at]} of {max(column.widths[at], 1)} steps, "
                "and its padding would change the loss",
                f"{cure}, or write T for the size {size}" if isinstance(size, int) else cure,
            )
    if not exact:
        return None
    kinds, groups = np.unique(np.stack(exact, 1), axis=0, return_inverse=True)
    return groups.ravel() if len(kinds) > 1 else None


def _lengths_key(name: str, arrays: Mapping[str, NDArray[Any]], needs: Needs) -> str | None:
    types = needs.signature.types
    shape = types[name][1]
    if name in needs.metadata.padded or len(shape) < 2:
        return needs.metadata.padded.get(name)
    own = f"{name}_lengths"
    if own in arrays and own not in types:
        return own
    if "lengths" in arrays and "lengths" not in types and not isinstance(shape[1], int):
        return "lengths"
    return None


def _lengths(key: str, array: NDArray[Any]) -> NDArray[np.int64]:
    if array.ndim != 1 or array.dtype.kind not in "iuf" or not len(array) or (array % 1).any():
        raise NetcError(f"`{key}` must hold one whole number for each example")
    lengths = array.astype(np.int64)
    if (wrong := (lengths < 0) | (lengths > 2**31)).any():
        raise NetcError(
            f"example {wrong.argmax()} of `{key}` holds {array[wrong.argmax()]}, which is no length"
        )
    return lengths


def _share_width(
    size: Dim, found: Mapping[str, Sequences], arrays: Mapping[str, NDArray[Any]], needs: Needs
) -> None:
    """All arrays whose steps the net calls by one name must be equally long in a batch."""
    shapes = {name: shape for name, (_, shape) in needs.signature.types.items()}
    columns = [column for name, column in found.items() if shapes[name][1] == size]
    # An array that has this size elsewhere, such as a mask [N, T, T], keeps the sequences from being cut.
    whole = [
        arrays[name].shape[axis]
        for name, shape in shapes.items()
        for axis in range(1 + (name in found), len(shape))
        if shape[axis] == size and arrays[name].ndim == len(shape)
    ]
    widths = np.max([column.lengths for column in columns], 0)
    if isinstance(size, int) or whole:
        widths[:] = size if isinstance(size, int) else whole[0]
    elif multiple := multiple_of_symbol(size):
        widths += -widths % multiple[1]
    for column in columns:
        column.widths = widths
