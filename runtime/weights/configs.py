"""What the configs of timm and Transformers say about the weights beside them."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from netc.runtime.schema.labels import imagenet_labels
from netc.runtime.schema.metadata import Metadata
from netc.runtime.schema.preprocessing import Preprocessing
from netc.runtime.weights.formats.base import Entry
from netc.runtime.weights.normalization import normalization
from netc.spec.support.errors import NetcError

CONFIG = "config.json"
PREPROCESSOR = "preprocessor_config.json"

# By Pillow's number for each.
_RESAMPLING = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")
# The image processors for which a lone `size` is the shorter side. For the others it is both.
_BY_SHORTER_SIDE = ("Bit", "CLIP", "ChineseCLIP", "ConvNext", "Detr", "MobileNet", "MobileViT")
# How the names of word embeddings end, and what Transformers calls the weights that it ties to them.
_WORDS = re.compile(r"(^|\.)(wte|word_embeddings|embed_tokens|shared)\.weight$")
_TIED = ("lm_head", "lm_head.decoder", "cls.predictions.decoder", "vocab_projector")


def read_configs(folder: Path, photos: bool) -> Metadata:
    """The class names, and for a net that takes `photos` their preprocessing and normalisation."""
    with _reading(folder / CONFIG) as config:
        timm = config.get("pretrained_cfg", {})
        described = Metadata(labels=_labels(config, timm))
        if timm:
            return _with_timm(described, timm) if photos else described
    if not photos:
        return described
    with _reading(folder / PREPROCESSOR) as processor:
        return _with_processor(described, processor)


def tied_entries(folder: Path, entries: Mapping[str, Entry]) -> dict[str, Entry]:
    """The output layer of a language model, which Transformers leaves out if it is the word embedding."""
    with _reading(folder / CONFIG) as config:
        tied = "model_type" in config and config.get("tie_word_embeddings", True)
    words = [name for name, entry in entries.items() if entry.tied_to is None and _WORDS.search(name)]
    if not tied or len(words) != 1:
        return {}
    names = [f"{layer}.weight" for layer in _TIED]
    if words[0].endswith("shared.weight"):
        model = words[0].removesuffix("shared.weight")
        names += [f"{model}{half}.embed_tokens.weight" for half in ("encoder", "decoder")]
    return {name: entries[words[0]]._replace(tied_to=words[0]) for name in names if name not in entries}


def leaves_preprocessing_open(folder: Path) -> bool:
    """Whether the config is one that comes with a second one for photos."""
    with _reading(folder / CONFIG) as config:
        return bool(config) and "pretrained_cfg" not in config


@contextmanager
def _reading(path: Path) -> Iterator[dict[str, Any]]:
    """Gives the file's settings, or none if it is absent. A failure to use them blames the file."""
    try:
        yield json.loads(path.read_bytes()) if path.is_file() else {}
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        raise NetcError(f"{path}, which describes the weights beside it, is damaged") from error


def _labels(config: dict[str, Any], timm: dict[str, Any]) -> tuple[str, ...] | None:
    if names := config.get("label_names") or config.get("id2label"):
        return tuple(str(names[str(i) if isinstance(names, dict) else i]) for i in range(len(names)))
    # timm's tags end in the data set that the head was last trained on.
    if config.get("num_classes") == 1000 and re.search(r"in1k(_\d+)?$", timm.get("tag") or ""):
        return imagenet_labels()
    return None


def _with_timm(described: Metadata, timm: dict[str, Any]) -> Metadata:
    if "mean" in timm and "std" in timm:
        described = replace(described, normalization=normalization(timm["mean"], timm["std"]))
    if "input_size" not in timm:
        return described
    channels, height, width = timm["input_size"]
    mode = timm.get("crop_mode") or "center"
    if mode == "border":
        raise NetcError(
            "the checkpoint's config asks for `crop_mode: border`, and netc cannot pad photos",
            "to crop them instead, load a copy of the weights that has no config beside it",
        )
    crop, interpolation = min(timm.get("crop_pct") or 0.875, 1.0), timm.get("interpolation", "bicubic")
    return replace(
        described, preprocessing=Preprocessing((height, width), channels, crop, interpolation, mode)
    )


def _with_processor(described: Metadata, processor: dict[str, Any]) -> Metadata:
    if "image_mean" not in processor and "size" not in processor:
        return described
    mean, std = processor.get("image_mean"), processor.get("image_std")
    if not processor.get("do_normalize", True):
        mean, std = 0, 1
    if mean is not None and std is not None:
        # What the processor makes of white, before it normalises.
        white = 255 * processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 255
        stated = normalization(np.array(mean, float) * (1 / white), np.array(std, float) * (1 / white))
        described = replace(described, normalization=stated)
    if processor.get("do_resize", True) and processor.get("size"):
        described = replace(described, preprocessing=_resizing(processor))
    return described


def _resizing(processor: dict[str, Any]) -> Preprocessing | None:
    size = processor["size"]
    if isinstance(size, int):
        kind = processor.get("image_processor_type") or processor.get("feature_extractor_type") or ""
        by_shorter_side = "crop_pct" in processor or kind.startswith(_BY_SHORTER_SIDE)
        size = {"shortest_edge": size} if by_shorter_side else size
    if isinstance(size, dict) and "shortest_edge" in size:
        resized, mode = _sides(size["shortest_edge"]), "center"
    elif isinstance(size, dict) and "height" not in size:
        return None
    else:
        resized, mode = _sides(size), "squash"
    final, fraction = resized, 1.0
    if processor.get("crop_pct") and mode == "center":
        # ConvNeXt's processor, which ResNet's checkpoints use too, crops only below this size.
        fraction, mode = (processor["crop_pct"], "center") if resized[0] < 384 else (1.0, "squash")
    elif processor.get("do_center_crop") and processor.get("crop_size"):
        final = _sides(processor["crop_size"])
        fraction = min(final[0] / resized[0], 1.0)
        # `Preprocessing` divides by the fraction and rounds down, which must give the size back.
        if math.floor(final[0] / fraction) < resized[0]:
            fraction = math.nextafter(fraction, 0)
    return Preprocessing(final, 3, fraction, _RESAMPLING[processor.get("resample", 2)], mode)


def _sides(size: Any) -> tuple[int, int]:
    if isinstance(size, dict):
        return size["height"], size["width"]
    height, width = (size, size) if isinstance(size, int) else size
    return height, width
