"""Checkpoints on the Hugging Face Hub, and the `config.json` that comes with them."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from netc.runtime.backend.resources import need_disk
from netc.runtime.schema.labels import imagenet_labels
from netc.runtime.schema.metadata import Metadata
from netc.runtime.schema.preprocessing import Preprocessing
from netc.runtime.weights.files import PICKLE_HELP, Entry
from netc.spec.support.errors import NetcError

WEIGHTS = "model.safetensors"
CONFIG = "config.json"


def download(source: str) -> Path:
    """The weights of `hf:OWNER/REPO[/FILE][@REVISION]` in the Hub's cache, with any config beside them."""
    with _asking(source) as (repo, file, revision):
        import huggingface_hub as hub

        if not isinstance(hub.try_to_load_from_cache(repo, file, revision=revision), str):
            # This fails at once where a download would retry for half a minute.
            about = hub.get_hf_file_metadata(hub.hf_hub_url(repo, file, revision=revision))
            need_disk(hub.constants.HF_HUB_CACHE, about.size or 0)
        path = Path(hub.hf_hub_download(repo, file, revision=revision))
        # The cache names a folder after its commit, and remembers which files a commit lacks.
        commit = path.parents[file.count("/")].name
        config = (Path(file).parent / CONFIG).as_posix()
        if hub.try_to_load_from_cache(repo, config, revision=commit) is None:
            # Without the config the preprocessing would silently differ, so only "there is none" may pass.
            with suppress(hub.errors.RemoteEntryNotFoundError):
                hub.hf_hub_download(repo, config, revision=commit)
        return path


def cached_or_header(source: str) -> Path | dict[str, Entry]:
    """The file if it was downloaded before; else its header, for which the weights are not fetched."""
    with _asking(source) as (repo, file, revision):
        from huggingface_hub import parse_safetensors_file_metadata, try_to_load_from_cache

        if isinstance(cached := try_to_load_from_cache(repo, file, revision=revision), str):
            return Path(cached)
        tensors = parse_safetensors_file_metadata(repo, file, revision=revision).tensors
        return {name: Entry(tensor.dtype, tuple(tensor.shape)) for name, tensor in tensors.items()}


def read_config(path: Path) -> Metadata:
    """The class names and preprocessing in a config of timm or of Transformers."""
    try:
        config = json.loads(path.read_bytes())
        timm = config.get("pretrained_cfg", {})
        preprocessing = None
        if "input_size" in timm:
            channels, height, width = timm["input_size"]
            crop, interpolation = timm.get("crop_pct") or 0.875, timm.get("interpolation", "bicubic")
            preprocessing = Preprocessing((height, width), channels, min(crop, 1.0), interpolation)
        return Metadata(_labels(config, timm), preprocessing)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise NetcError(f"{path}, which describes the weights beside it, is damaged") from error


def _labels(config: dict[str, Any], timm: dict[str, Any]) -> tuple[str, ...] | None:
    if names := config.get("label_names") or config.get("id2label"):
        return tuple(str(names[str(i) if isinstance(names, dict) else i]) for i in range(len(names)))
    # timm's tags end in the data set that the head was last trained on.
    if config.get("num_classes") == 1000 and re.search(r"in1k(_\d+)?$", timm.get("tag") or ""):
        return imagenet_labels()
    return None


@contextmanager
def _asking(source: str) -> Iterator[tuple[str, str, str | None]]:
    """Gives the repository, file and revision, and words the Hub's errors."""
    match = re.fullmatch(r"hf:(\w[\w.-]*/\w[\w.-]*)(?:/([^@]+))?(?:@(.+))?", source)
    if not match:
        raise NetcError(f"`{source}` is not hf:OWNER/REPO", "for example, hf:timm/resnet18.a1_in1k")
    repo, file, revision = match[1], match[2] or WEIGHTS, match[3]
    if not file.endswith(".safetensors"):
        raise NetcError(f"`{source}` does not name a safetensors file", PICKLE_HELP)
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import errors

    try:
        yield repo, file, revision
    except NetcError:
        raise
    except errors.RevisionNotFoundError as error:
        raise NetcError(f"{repo} has no revision `{revision}`") from error
    except errors.RemoteEntryNotFoundError as error:
        raise NetcError(
            f"{repo} has no {file}",
            f"name another as hf:{repo}/FILE.safetensors; a pickle is never opened, but {PICKLE_HELP}",
        ) from error
    except Exception as error:  # The Hub's client lets through those of whichever HTTP library it uses.
        if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError):
            raise NetcError(f"cannot download {source}: {str(error.strerror).lower()}") from error
        response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
        if isinstance(error, errors.HFValidationError) or (
            response and response.status_code in (401, 403, 404)
        ):
            raise NetcError(
                f"the Hugging Face Hub has no {source[3:]}, or does not let you read it",
                "check the name; for a private or gated model, set HF_TOKEN",
            ) from error
        raise NetcError(
            f"cannot reach the Hugging Face Hub for {source}",
            f"check the connection, or fetch {file} and {CONFIG} another way and name their folder",
        ) from error
