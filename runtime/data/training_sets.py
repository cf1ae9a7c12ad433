"""The training and the validation set of a run, and what they decide about the model."""

from dataclasses import replace
from typing import NamedTuple

from netc.compiler.transforms.augmentation import leading_crop
from netc.runtime.data.dataset import Dataset
from netc.runtime.data.forms.photos import Photos
from netc.runtime.data.needs import Needs
from netc.runtime.data.parts import Parts
from netc.runtime.data.splits import hold_out, record_of
from netc.runtime.schema.metadata import Metadata
from netc.spec.support.errors import NetcError

# The share that validates where the only held-out part is a test set.
_HOLDOUT = 0.1
# A random crop takes at most this part of a photo's shorter side: 224 of 256.
_CROP_FRACTION = 0.875


class TrainingSets(NamedTuple):
    data: Dataset
    val: Dataset | None
    # The model's, with the class names, scaling and preprocessing that the data decided.
    metadata: Metadata
    # Where `val` comes from: "holdout", "val" or "test".
    val_source: str


def training_sets(
    parts: Parts, val: Parts | None, needs: Needs, holdout: float | None, seed: int, picks_epoch: bool
) -> TrainingSets:
    """Validation takes `val`, or a share `holdout` of the training data, or else the data's own part.

    The data's own test set is taken only where validation `picks_epoch` is false.
    """
    if parts.training is None:
        raise NetcError(f"{parts.origin} holds validation data, but no `train` part")
    source, reading = parts[parts.training], needs
    own = parts.first("val") if picks_epoch and not needs.format1 else parts.first("val", "test")
    if holdout is None and not (val or own):
        holdout = source.usual_holdout or (_HOLDOUT if "test" in parts.names else 0)
    if isinstance(source, Photos):
        needs, reading = with_room(needs)
    data = source.dataset(reading, training=True)
    learned = replace(
        needs.metadata,
        labels=data.classes,
        preprocessing=data.preprocessing if reading is needs else needs.metadata.preprocessing,
        scaling=data.scaling,
    )
    served, held = replace(needs, metadata=learned), None
    if holdout:
        data, held = hold_out(data, holdout, seed, learned.trained_on)
        if held and reading is not needs and isinstance(source, Photos):
            # Validation reads its photos as `eval` and `run` will.
            held = source.subset(held.rows).dataset(served)
    elif val:
        held = val[val.held_out].dataset(served)
    elif own and holdout is None:
        held = parts[own].dataset(served)
    learned = replace(learned, trained_on=tuple(dict.fromkeys([*learned.trained_on, record_of(data)])))
    return TrainingSets(data, held, learned, "holdout" if holdout else "val" if val else own or "")


def with_room(needs: Needs) -> tuple[Needs, Needs]:
    """How the model reads photos, and how training does: with a margin for a `random_crop` to move in."""
    crop, usual = leading_crop(needs.net) if needs.net else None, needs.metadata.preprocessing
    if crop is None or usual is None:
        return needs, needs
    fraction = usual.crop_fraction if crop.padded else min(usual.crop_fraction, _CROP_FRACTION)
    cropped = replace(usual, size=crop.size, crop_fraction=fraction)
    model, training = (replace(needs.metadata, preprocessing=way) for way in (cropped, cropped.uncropped()))
    return replace(needs, metadata=model), replace(needs, metadata=training)
