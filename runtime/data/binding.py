"""Turns what was read from disk into data sets for one model."""

from dataclasses import replace

from netc.compiler.transforms.augmentation import leading_crop
from netc.runtime.data.arrays import array_dataset
from netc.runtime.data.dataset import Dataset
from netc.runtime.data.needs import Needs
from netc.runtime.data.sources import Photos, Source
from netc.spec.support.errors import NetcError

PHOTO_HOLDOUT = 0.2
# A random crop takes at most this part of a photo's shorter side: 224 of 256.
CROP_FRACTION = 0.875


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
    reading = needs
    if isinstance(source, Photos):
        needs, reading = with_room(needs)
        holdout = PHOTO_HOLDOUT if holdout is None and held_out is None else holdout
    data = dataset_from(source, reading, training=True)
    if reading is not needs:
        data.preprocessing = needs.metadata.preprocessing
    learned = replace(needs.metadata, labels=data.classes, preprocessing=data.preprocessing)
    if holdout is not None:
        data, val = data.hold_out(holdout, seed) if holdout else (data, None)
        if val is None or reading is needs or not isinstance(source, Photos):
            return data, val
        # Validation reads its photos as `eval` and `run` will.
        held_out = Photos(
            source.origin, [source.files[i] for i in val.rows], [source.labels[i] for i in val.rows]
        )
    return data, dataset_from(held_out, replace(needs, metadata=learned)) if held_out else None


def with_room(needs: Needs) -> tuple[Needs, Needs]:
    """How the model reads photos, and how training does: with a margin for a `random_crop` to move in."""
    crop, usual = leading_crop(needs.net) if needs.net else None, needs.metadata.preprocessing
    if crop is None or usual is None:
        return needs, needs
    fraction = usual.crop_fraction if crop.padded else min(usual.crop_fraction, CROP_FRACTION)
    cropped = replace(usual, size=crop.size, crop_fraction=fraction)
    model, training = (replace(needs.metadata, preprocessing=way) for way in (cropped, cropped.uncropped()))
    return replace(needs, metadata=model), replace(needs, metadata=training)
