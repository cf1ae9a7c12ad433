"""Turns what was read from disk into data sets for one model."""

from dataclasses import replace

from netc.runtime.data.dataset import Dataset
from netc.runtime.data.needs import Needs
from netc.runtime.data.sources import Photos, Source
from netc.runtime.data.tables import array_dataset
from netc.spec.errors import NetcError

PHOTO_HOLDOUT = 0.2


def dataset_from(source: Source, needs: Needs, training: bool = False) -> Dataset:
    """Checks every example. Only `training` data may bring class names of its own."""
    if isinstance(source, Photos):
        from netc.runtime.data.photos import photo_dataset

        return photo_dataset(source, needs, training)
    return array_dataset(source, needs, training)


def training_sets(
    source: Source, held_out: Source | None, needs: Needs, holdout: float | None, seed: int
) -> tuple[Dataset, Dataset | None]:
    """With `holdout`, that share of the training data validates, and the data's own split is not used."""
    if holdout is not None and not 0 <= holdout < 1:
        raise NetcError(f"holdout is a share of the data from 0 up to 1, such as 0.1, not {holdout!r}")
    data = dataset_from(source, needs, training=True)
    if holdout is None and held_out is not None:
        learned = replace(needs.metadata, labels=data.classes, preprocessing=data.preprocessing)
        return data, dataset_from(held_out, replace(needs, metadata=learned))
    if holdout is None and isinstance(source, Photos):
        holdout = PHOTO_HOLDOUT
    return data.hold_out(holdout, seed) if holdout else (data, None)
