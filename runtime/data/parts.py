"""Finds the parts of a data set (train, val, test) by their names, and reads each when asked for."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Mapping
from functools import cache, partial
from itertools import combinations
from pathlib import Path
from typing import TypeAlias

from numpy.typing import ArrayLike

from netc.runtime.data.forms import FORMS, Source, read_source
from netc.runtime.data.forms.arrays import Arrays
from netc.runtime.data.forms.base import entries_of
from netc.runtime.data.forms.idx import Idx, find_idx
from netc.spec.support.errors import NetcError
from netc.spec.support.options import option

Data: TypeAlias = "str | os.PathLike[str] | Mapping[str, ArrayLike] | Parts"

# The one part of data that has no split.
WHOLE = "all"
# Each part's names, in order of preference. `eval` could be either, and a test set picks no epoch.
_NAMES = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation", "dev"),
    "test": ("test", "t10k", "testing", "eval", "evaluation"),
}


class Parts:
    """Has the parts "train", "val" and "test" that were found, or else only WHOLE."""

    def __init__(self, origin: str, readers: Mapping[str, Callable[[], Source]]) -> None:
        self.origin = origin
        self._readers = {name: cache(read) for name, read in readers.items()}
        self.names = list(readers)

    def __getitem__(self, name: str) -> Source:
        return self._readers[name]()

    def first(self, *names: str) -> str | None:
        return next((name for name in names if name in self.names), None)

    @property
    def training(self) -> str | None:
        return self.first("train", WHOLE)

    @property
    def held_out(self) -> str:
        """The part to score: the held-out one of data that has a split, and all of any other data."""
        return self.first("val", "test") or self.names[0]


def open_data(data: Data, classes: Collection[str] | None = None, origin: str = "the data") -> Parts:
    """`classes` are the class names that are known, which tell class folders from parts."""
    if isinstance(data, Parts):
        return data
    if not isinstance(data, str | os.PathLike):
        source = Arrays.in_memory(data, origin)
        return Parts(origin, {WHOLE: lambda: source})
    path = Path(data)
    if not path.exists():
        raise NetcError(f"cannot read {path}: there is no such file or folder")
    readers = _idx_parts(path) or _named_parts(path, classes or ())
    return Parts(str(path), readers or {WHOLE: partial(read_source, path)})


def _part_of(name: str) -> tuple[str, int] | None:
    """The part that a name stands for, such as `seg_train` or `TestSet`, and how well it does."""
    words = re.findall(r"t10k|[A-Z]?[a-z]+|[A-Z]+", name)
    words = [re.sub(r"(set|data|ing)$", "", word.lower()) for word in words]
    found = [
        (part, rank + 10 * (name.lower() != known))
        for part, names in _NAMES.items()
        for rank, known in enumerate(names)
        if known in words or known == name.lower()
    ]
    return min(found, key=lambda each: each[1]) if len({part for part, _ in found}) == 1 else None


def _idx_parts(folder: Path) -> dict[str, Callable[[], Source]]:
    sets = find_idx(folder)
    parts: dict[str, Callable[[], Source]] = {}
    for prefix, files in sets.items():
        found = _part_of(re.split(r"[-_.]", prefix)[-1])
        if not found and len(sets) > 1:
            raise NetcError(f"{folder} holds several sets of IDX files", "name them train-* and test-*")
        if found and found[0] in parts:
            raise NetcError(f"{folder} holds the IDX files of several data sets", "give each its own folder")
        parts[found[0] if found else WHOLE] = partial(Idx.of_files, files)
    return parts


def _named_parts(folder: Path, classes: Collection[str]) -> dict[str, Callable[[], Source]]:
    suffixes = {suffix for form in FORMS for suffix in form.suffixes}
    entries = [entry for entry in entries_of(folder) if entry.is_dir() or entry.suffix.lower() in suffixes]
    folders = [entry for entry in entries if entry.is_dir()]
    if folders and all(entry.name in classes for entry in folders):
        return {}
    found: dict[str, dict[int, list[Path]]] = {}
    for entry in entries:
        if part := _part_of(entry.name if entry.is_dir() else entry.stem):
            found.setdefault(part[0], {}).setdefault(part[1] * 2 + entry.is_file(), []).append(entry)
    best = {part: ranked[min(ranked)] for part, ranked in found.items()}
    only_parts = len(best) > 1 and all(_part_of(entry.name) for entry in folders)
    has_train = "train" in best and not _is_class_folder(best["train"][0])
    if only_parts or (has_train and (len(best) > 1 or len(folders) <= 1)):
        for first, *others in best.values():
            if others:
                raise NetcError(
                    f"both {first} and {others[0]} are named like the same part of the data",
                    f"give one as {option('data')}, and the validation data as {option('val')}",
                )
        return {part: partial(read_source, _unwrapped(paths[0])) for part, paths in best.items()}
    if has_train and sum(entry.is_dir() for entry in entries_of(best["train"][0])) > 1:
        raise NetcError(
            f"`{best['train'][0].name}` in {folder} could be a class or the training part",
            f"give that folder as {option('data')}, or list the classes in {option('labels', 'FILE')}",
        )
    _refuse_unnamed_parts(folder, folders)
    return {}


def _unwrapped(path: Path) -> Path:
    """Unpacking an archive often gives `train/train/cat`."""
    inner = entries_of(path)
    return inner[0] if len(inner) == 1 and inner[0].name == path.name else path


def _is_class_folder(path: Path) -> bool:
    """Beside `bus` and `car`, `train` is a class."""
    entries = entries_of(path)
    if not entries or find_idx(path):
        return False
    return not any(entry.is_dir() or entry.suffix.lower() == ".npy" for entry in entries)


def _refuse_unnamed_parts(folder: Path, folders: list[Path]) -> None:
    """Folders that hold the same subfolders may be classes, or parts whose subfolders are the classes."""
    holders: dict[str, list[Path]] = {}
    for each in folders:
        for inner in entries_of(each):
            if not inner.suffix[1:].isalpha() and inner.is_dir():
                holders.setdefault(inner.name, []).append(each)
    shared: dict[tuple[Path, Path], str] = {}
    for name, paths in holders.items():
        for pair in combinations(paths[:8], 2):
            if shared.setdefault(pair, name) != name:
                first, second = pair
                raise NetcError(
                    f"`{first.name}` and `{second.name}` in {folder} both hold the folders "
                    f"`{shared[pair]}` and `{name}`, so it is unclear which are the classes",
                    f"if they are parts of the data, call them train, val or test; "
                    f"if they are the classes, list the classes in {option('labels', 'FILE')}",
                )
