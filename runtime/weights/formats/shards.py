"""A checkpoint split over several files, with an index that says which one holds each tensor."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from netc.runtime.weights.formats.base import Checkpoint, Entry, damaged
from netc.spec.support.errors import NetcError
from netc.spec.support.open_file import OpenFile

INDEX = ".index.json"
_LARGEST_INDEX = 100_000_000


class Shards(Checkpoint):
    def __init__(self, index: Path, open_shard: Callable[[Path], Checkpoint]) -> None:
        files = read_index(index)
        shards = {file: open_shard(index.with_name(file)) for file in dict.fromkeys(files.values())}
        self.entries = joined(index, files, {file: shard.entries for file, shard in shards.items()})
        self._shards = {name: shard for shard in shards.values() for name in shard.entries}

    def read_part(self, name: str, start: int, stop: int) -> np.ndarray:
        return self._shards[name].read_part(name, start, stop)


def read_index(index: Path) -> dict[str, str]:
    """The name of the file that holds each tensor."""
    try:
        files = dict(json.loads(OpenFile(index).read_bytes(0, _LARGEST_INDEX))["weight_map"].items())
    except (KeyError, TypeError, AttributeError) as error:
        raise NetcError(f"{index} is no index of shards: it has no `weight_map`") from error
    except (ValueError, RecursionError) as error:
        raise damaged(index) from error
    for file in files.values():
        if (
            not isinstance(file, str)
            or not file.isprintable()
            or not file.strip(".")
            or set(file) & set("/\\:")
        ):
            raise NetcError(f"{index} names the shard {file!r:.200}, which is not a file beside it")
    return files


def joined(
    index: Path, files: Mapping[str, str], shards: Mapping[str, Mapping[str, Entry]]
) -> dict[str, Entry]:
    """The entries of all shards, which must be where the index says."""
    entries: dict[str, Entry] = {}
    for file, shard in shards.items():
        if twice := entries.keys() & shard.keys():
            raise NetcError(f"{min(twice)} is in {file} and in another shard of {index}")
        entries |= shard
    for name, file in files.items():
        if name not in shards[file]:
            raise NetcError(f"{index} lists {name}, but {file} lacks it", "copy or download them again")
    return entries
