"""Finding and reading what `--data` names. Nothing here depends on the net."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from netc.runtime.data.idx import find_idx, read_idx
from netc.runtime.data.numpy_files import read_npy, read_npz
from netc.spec.support.errors import NetcError

# In order of preference: where a folder has both, the test set stays untouched.
_HELD_OUT = ("val", "valid", "validation", "dev", "test", "t10k")
_FORMS = "data is an .npz file, or a folder of .npy files, of IDX files, or of class folders with images"

Data: TypeAlias = "str | os.PathLike[str] | Mapping[str, ArrayLike]"


@dataclass
class Arrays:
    # Where they came from, for messages.
    origin: str
    arrays: dict[str, NDArray[Any]]
    # IDX files are called `images` and `labels`, whatever the net calls its input and its target.
    idx_files: dict[str, Path] = field(default_factory=dict)


@dataclass
class Photos:
    origin: str
    files: list[Path]
    # The name of each file's class folder.
    labels: list[str]


Source: TypeAlias = Arrays | Photos
# A file or folder that holds no split, or a set of IDX files by role.
_Part: TypeAlias = Path | dict[str, Path]


def read_training(data: Data, val: Data | None = None) -> tuple[Source, Source | None]:
    """The training examples, and the validation examples: those of `val`, or else the data's own."""
    if not isinstance(data, str | os.PathLike):
        return _in_memory(data, "the data"), None if val is None else read_held_out(val)
    training, held_out = _split(Path(data))
    if training is None:
        raise NetcError(f"{data} holds validation data, but no `train` part")
    return _read(training), read_held_out(val) if val is not None else _read(held_out) if held_out else None


def read_held_out(data: Data) -> Source:
    """The held-out part of data that has its own split, and all of any other data."""
    if not isinstance(data, str | os.PathLike):
        return _in_memory(data, "the validation data")
    training, held_out = _split(Path(data))
    part = held_out or training
    assert part is not None
    return _read(part)


def _in_memory(data: Mapping[str, ArrayLike], origin: str) -> Arrays:
    if not isinstance(data, Mapping):
        raise NetcError(f"{origin} must be a path, or a dict with an array for each input and target")
    arrays = {}
    for name, values in data.items():
        try:
            arrays[name] = values if isinstance(values, np.ndarray) else np.asarray(values)
        except ValueError:
            raise NetcError(
                f"{origin}: the examples of `{name}` differ in size",
                "join sequences with np.concatenate, and add an array `lengths`",
            ) from None
    return Arrays(origin, arrays)


def _entries(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))


def _images(folder: Path) -> list[Path]:
    from netc.runtime.data.images import find_images  # Other data need not wait for Pillow to load.

    return find_images(folder)


def _split(path: Path) -> tuple[_Part | None, _Part | None]:
    """The training part and the held-out part. Data without a split is all for training."""
    if not path.exists():
        raise NetcError(f"cannot read {path}: there is no such file or folder")
    if not path.is_dir():
        return path, None
    entries = _entries(path)
    parts: dict[str, _Part] = {}
    idx = find_idx([entry for entry in entries if entry.is_file()])
    for prefix, files in idx.items():
        name = prefix.replace("_", "-").rpartition("-")[2]
        if name in parts:
            raise NetcError(f"{path} holds the IDX files of several data sets", "give each its own folder")
        parts[name] = files
    if len(parts) == 1 and not parts.keys() & _HELD_OUT:
        return next(iter(parts.values())), None
    if not idx:
        parts = {entry.stem.lower(): entry for entry in entries if entry.suffix.lower() == ".npz"}
        parts |= {entry.name.lower(): entry for entry in entries if entry.is_dir()}
    training = parts.get("train") or parts.get("training")
    held_out = next((parts[name] for name in _HELD_OUT if name in parts), None)
    if idx and not (training or held_out):
        raise NetcError(f"{path} holds several sets of IDX files", "name them train-* and test-*")
    if idx or (training and (held_out or len(parts) == 1) and not _is_class_folder(training)):
        return training, held_out
    return path, None


def _is_class_folder(part: _Part) -> bool:
    """Beside `bus` and `car`, `train` is a class."""
    if not (isinstance(part, Path) and part.is_dir()):
        return False
    return not any(entry.is_dir() or entry.suffix.lower() == ".npy" for entry in _entries(part)) and bool(
        _images(part)
    )


def _read(part: _Part) -> Source:
    if not isinstance(part, Path):
        arrays = {role: read_idx(file) for role, file in part.items()}
        return Arrays(str(next(iter(part.values())).parent), arrays, part)
    if not part.is_dir():
        if part.suffix.lower() != ".npz":
            raise NetcError(f"cannot use {part} as data", _FORMS)
        return Arrays(str(part), read_npz(part))
    entries = _entries(part)
    if len(idx := find_idx([entry for entry in entries if entry.is_file()])) == 1:
        return _read(next(iter(idx.values())))
    classes = {entry.name: _images(entry) for entry in entries if entry.is_dir()}
    stored = [entry for entry in entries if entry.suffix.lower() == ".npy"]
    if any(classes.values()):
        files = [file for found in classes.values() for file in found]
        return Photos(str(part), files, [name for name, found in classes.items() for _ in found])
    if stored:
        return Arrays(str(part), {file.stem: read_npy(file) for file in stored})
    if _images(part):
        raise NetcError(f"the images in {part} are not in class folders", "make a folder for each class")
    raise NetcError(f"found no data in {part}", _FORMS)
