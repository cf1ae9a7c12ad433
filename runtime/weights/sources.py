"""Opens whatever a user names as weights: a file, a folder, a repository on the Hub, or arrays."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from netc.runtime.schema.metadata import Metadata
from netc.runtime.weights import hub
from netc.runtime.weights.configs import read_configs, tied_entries
from netc.runtime.weights.formats.arrays import Arrays
from netc.runtime.weights.formats.base import Checkpoint, Entry
from netc.runtime.weights.formats.detect import PUBLISHED_NAMES, locate, open_checkpoint
from netc.spec.support.errors import NetcError

Source: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | Checkpoint


class Header(NamedTuple):
    """What a checkpoint and its configs say, apart from the numbers."""

    entries: Mapping[str, Entry]
    metadata: Metadata


def open_source(source: Source, photos: bool) -> tuple[Checkpoint, Header]:
    """`photos` says whether the net takes any, and so whether their preprocessing is read."""
    if isinstance(source, Checkpoint):
        return source, _header(source, "the weights", None, photos)
    if isinstance(source, Mapping):
        arrays, metadata = Arrays(source), getattr(source, "metadata", None)
        return arrays, Header(arrays.entries, metadata if isinstance(metadata, Metadata) else Metadata())
    if not isinstance(source, str | os.PathLike):
        raise NetcError(f'weights are a path, "hf:OWNER/REPO" or a dict, not a {type(source).__name__}')
    if _on_hub(source):
        path, configs = hub.download(str(source), photos)
    else:
        path = _local_file(source)
        # A config describes the published weights beside it, and not every file that shares its folder.
        configs = path.parent if path.name in PUBLISHED_NAMES else None
    checkpoint = open_checkpoint(path)
    return checkpoint, _header(checkpoint, path, configs, photos)


def read_header(source: Source, photos: bool) -> Header:
    """Reads no tensor, and downloads none if the format allows."""
    if _on_hub(source) and (found := hub.read_header(str(source), photos)):
        return _described(*found, photos)
    return open_source(source, photos)[1]


def _on_hub(source: Source) -> bool:
    return isinstance(source, str) and source.startswith("hf:")


def _local_file(source: str | os.PathLike[str]) -> Path:
    path = Path(source)
    if isinstance(source, str) and source.count("/") == 1 and not path.parent.exists():
        raise NetcError(
            f"cannot read {path}: no such file", f"on the Hugging Face Hub it would be hf:{source}"
        )
    return locate(path)


def _header(checkpoint: Checkpoint, name: object, configs: Path | None, photos: bool) -> Header:
    if "netc.format" in checkpoint.metadata:
        return Header(checkpoint.entries, Metadata.decode(checkpoint.metadata, name))
    return _described(checkpoint.entries, configs, photos)


def _described(entries: Mapping[str, Entry], configs: Path | None, photos: bool) -> Header:
    if configs is None:
        return Header(entries, Metadata())
    return Header({**entries, **tied_entries(configs, entries)}, read_configs(configs, photos))
