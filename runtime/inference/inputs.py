"""Reads the files that are given to a model, and says which input gets each."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from netc.runtime.data.numpy_files import read_npy, read_npz
from netc.runtime.inference.predict import photos_in
from netc.runtime.schema.signature import as_array
from netc.spec.diagnostics.suggest import did_you_mean
from netc.spec.support.errors import NetcError
from netc.spec.support.options import OptionError


def gather(given: Sequence[tuple[str | None, Any]], names: list[str]) -> dict[str, Any]:
    """An array or a list of photos for each input, from paths and arrays with or without a name."""
    inputs: dict[str, Any] = {}
    named = {name for name, _ in given}
    for name, path in given:
        if name is not None and name not in names:
            help = did_you_mean(name, names) or f"its inputs are {', '.join(names)}"
            raise NetcError(f"the model has no input `{name}`", help)
        free = [name] if name else [other for other in names if other not in named] or names
        is_path = isinstance(path, str | os.PathLike)
        if is_path and not os.path.exists(path):
            raise NetcError(f"cannot read {path}: no such file or directory")
        suffix = Path(path).suffix.lower() if is_path and not os.path.isdir(path) else ""
        if suffix == ".npz":
            found: dict[str, Any] = _picked(read_npz(path), free, path)
        elif len(free) > 1:
            what = path if is_path else "..."
            raise OptionError(f"say which of {', '.join(free)} gets {what}, as in {free[0]}={what}")
        elif not is_path:
            found = {free[0]: as_array(free[0], path)}
        else:
            found = {free[0]: read_npy(path) if suffix == ".npy" else photos_in(path)}
        for key, value in found.items():
            if key not in inputs:
                inputs[key] = value
            elif isinstance(value, list) and isinstance(inputs[key], list):
                inputs[key] += value
            else:
                raise OptionError(
                    f"`{key}` is given twice; an input takes one array, or any number of photos"
                )
    return inputs


def _picked(arrays: dict[str, np.ndarray], names: list[str], path: str) -> dict[str, np.ndarray]:
    """The arrays that are inputs. Others, such as a data set's labels, are passed over."""
    if picked := {name: arrays[name] for name in names if name in arrays}:
        return picked
    if len(arrays) == 1 == len(names):
        return {names[0]: next(iter(arrays.values()))}
    raise NetcError(
        f"{path} holds {', '.join(arrays)}, but the model takes {', '.join(names)}",
        f"name the arrays after the inputs: numpy.savez(file, {names[0]}=...)",
    )
