"""Which examples train and which are held out, and the record of that which a model keeps."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from netc.runtime.data.dataset import Dataset, digest_of
from netc.runtime.schema.seen import Seen

# Arrays are recognised by so many of their examples.
_RECOGNISED_BY = 64


def hold_out(
    data: Dataset, fraction: float, seed: int, earlier: Iterable[Seen] = ()
) -> tuple[Dataset, Dataset | None]:
    """A training and a validation set. Each stratum with two examples or more is in both.

    Examples that the weights were trained on `earlier` are the last to be held out.
    """
    rows = np.random.default_rng([seed, len(data), 1]).permutation(data.rows)
    strata = np.zeros(len(rows)) if data.strata is None else data.strata[rows]
    order = np.lexsort((were_trained_on(data, earlier)[rows], strata))
    counts = np.unique(strata, return_counts=True)[1]
    wanted = np.minimum(np.maximum(np.round(fraction * counts), 1), counts - 1)
    place_in_stratum = np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts, counts)
    held = np.sort(rows[order][place_in_stratum < np.repeat(wanted, counts)])
    rest = replace(data, rows=np.setdiff1d(data.rows, held))
    return rest, replace(data, rows=held) if len(held) else None


def label_strata(targets: NDArray[np.generic]) -> NDArray[np.int64]:
    """For targets [N, labels] in 0..1: each example's rarest label, counted from 1, or 0 if it has none."""
    present = np.asarray(targets > (targets.max() / 2))
    rarity = np.where(present, present.sum(0), len(present) + 1)
    return np.where(present.any(1), rarity.argmin(1) + 1, 0)


def record_of(data: Dataset) -> Seen:
    """That the rows of this set were trained on."""
    if data.keys is not None:
        return Seen.of_keys(data.keys[data.rows])
    return Seen.of_rows(np.isin(np.arange(data.count), data.rows), _digest(data, data.count))


def were_trained_on(data: Dataset, records: Iterable[Seen]) -> NDArray[np.bool_]:
    """For each row of the columns. Arrays may have grown since."""
    trained = np.zeros(data.count, bool)
    for seen in records:
        if data.keys is not None and not seen.digest:
            trained |= np.isin(data.keys, seen.keys())
        elif data.keys is None and seen.count <= data.count and seen.digest == _digest(data, seen.count):
            trained[: seen.count] |= seen.rows()
    return trained


def _digest(data: Dataset, count: int) -> str:
    """Of the inputs before any normalisation. The type that they are stored in plays no part."""
    scaling = data.signature.scaling
    data = replace(data, signature=data.signature.scaled(lambda name, _: scaling[name].unnormalized()))
    rows = np.unique(np.linspace(0, count - 1, _RECOGNISED_BY).round().astype(np.int64))
    inputs = sorted(data.signature.types.keys() - set(data.signature.targets))
    digests = []
    for row in rows:
        example = data.take(np.array([row]))
        digests.append(digest_of({str(at): example[name].ravel() for at, name in enumerate(inputs)}))
    return digest_of({"examples": np.array(digests)})[:32]
