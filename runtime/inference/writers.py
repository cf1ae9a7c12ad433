"""Writes predictions in the format that a path's suffix names."""

from __future__ import annotations

import csv
import json
import os
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from netc.runtime.data.numpy_files import write_npz
from netc.spec.ir.dims import show
from netc.spec.support.errors import NetcError
from netc.spec.support.files import atomic
from netc.spec.support.options import OptionError

if TYPE_CHECKING:
    from netc.runtime.inference.predictions import Predictions

Writer = Callable[["Predictions", Path, int | None], None]
# A spreadsheet takes text that starts with one of these for a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def writer_for(path: str | os.PathLike[str]) -> Writer:
    is_folder = os.fspath(path).endswith(("/", os.sep)) or os.path.isdir(path)
    suffix = "" if is_folder else Path(path).suffix.lower()
    writers: dict[str, Writer] = {
        ".npz": _write_npz,
        ".json": _write_json,
        ".csv": _write_csv,
        "": _write_masks,
    }
    if suffix not in writers:
        raise OptionError(
            f"cannot write predictions as {path}", "name a .npz, .json or .csv file, or a folder for masks"
        )
    return writers[suffix]


def _write_npz(predictions: Predictions, path: Path, top: int | None) -> None:
    """Results of different sizes are stored one by one, as `NAME.0`, `NAME.1` and so on."""
    arrays: dict[str, np.ndarray] = {}
    for name, rows in predictions.outputs.items():
        arrays |= (
            {f"{name}.{i}": row for i, row in enumerate(rows)} if isinstance(rows, list) else {name: rows}
        )
    write_npz(path, arrays)


def _write_json(predictions: Predictions, path: Path, top: int | None) -> None:
    content = (
        predictions.top(top or 5)
        if top or (predictions.has_classes and predictions.files)
        else predictions.as_json()
    )
    with atomic(path) as partial:
        partial.write_text(json.dumps(content) + "\n")


def _write_csv(predictions: Predictions, path: Path, top: int | None) -> None:
    task, y = predictions.task, predictions.outputs[predictions.task.output]
    if isinstance(y, list) or not y.ndim or task.is_per_pixel(y.shape):
        raise NetcError(
            f"`{task.output}` does not have a row for each example", "write a .npz file, or a folder of masks"
        )
    rows = (predictions.key(example) | _cells(predictions, example) for example in range(len(y)))
    first = next(rows)
    with atomic(path) as partial, partial.open("w", encoding="utf-8", errors="replace", newline="") as file:
        table = csv.writer(file)
        table.writerows([map(_as_text, first), map(_as_text, first.values())])
        table.writerows(map(_as_text, row.values()) for row in rows)


def _cells(predictions: Predictions, example: int) -> dict[str, Any]:
    task = predictions.task
    if task.kind == "values":
        row = np.asarray(predictions.outputs[task.output][example])
        values = list(row.ravel())
        if predictions.lengths is not None:
            real = row[: predictions.lengths[example]].size
            values[real:] = [""] * (len(values) - real)
        return (
            {"prediction": values[0]}
            if len(values) == 1
            else {f"prediction_{i}": v for i, v in enumerate(values)}
        )
    found = predictions.probabilities(example)
    found = found.reshape(-1, found.shape[-1])
    names = [predictions.label(index, found.shape[1]) or str(index) for index in range(found.shape[1])]
    if task.kind == "labels" and task.width(np.shape(predictions.outputs[task.output])) != 1:
        cells = {"prediction": " ".join(";".join(np.compress(row > 0.5, names)) or "none" for row in found)}
        return cells | {f"probability_{name}": _figures(found[:, at]) for at, name in enumerate(names)}
    return {
        "prediction": " ".join(names[at] for at in found.argmax(1)),
        "probability": _figures(found.max(1)),
    }


def _figures(values: np.ndarray) -> str:
    """One for each step of a sequence."""
    return " ".join(f"{value:.6g}" for value in values)


def _as_text(cell: object) -> object:
    is_formula = (
        isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS) and not cell[1:].isdecimal()
    )
    return f"'{cell}" if is_formula else cell


def _write_masks(predictions: Predictions, folder: Path, top: int | None) -> None:
    """A PNG file at each photo's size: class numbers with a palette, or 0 and 255 for one label."""
    from PIL import Image

    from netc.runtime.data.images import photo_size

    task, rows = predictions.task, predictions.outputs[predictions.task.output]
    shape = (len(rows), *np.shape(rows[0]))
    several = task.kind == "labels" and task.width(shape) != 1
    if task.kind == "values" or several or not task.is_per_pixel(shape) or int(str(task.width(shape))) > 256:
        raise NetcError(
            f"a folder takes masks, and `{task.output}` {show(shape)} is not one class of 256 a pixel",
            "name a .npz, .json or .csv file",
        )
    files = predictions.files
    sizes = [photo_size(file) for file in files or ()]
    _refuse_cropped(predictions, sizes)
    palette = np.random.RandomState(0).randint(48, 256, (256, 3)).astype(np.uint8)
    palette[0] = 0
    for example, path in enumerate(_mask_paths(folder, files, len(rows))):
        classes = predictions.probabilities(example).argmax(-1).astype(np.uint8)
        mask = Image.fromarray(classes * 255 if task.kind == "labels" else classes)
        if task.kind == "classes":
            mask.putpalette(palette.tobytes())
        with atomic(path) as partial:
            mask.resize(sizes[example][::-1] if sizes else mask.size, Image.Resampling.NEAREST).save(
                partial, "PNG"
            )


def _refuse_cropped(predictions: Predictions, sizes: list[tuple[int, int]]) -> None:
    """A mask of a photo's centre cannot be laid over the whole photo."""
    way, rows = predictions.preprocessing, predictions.outputs[predictions.task.output]
    for file, row, (height, width) in zip(predictions.files or (), rows, sizes, strict=False):
        down, across = row.shape[-2:]
        same_form = abs(across * height - down * width) <= max(height, width)
        if way and not (way.crop_fraction == 1 and way.crop_mode == "squash") and not same_form:
            raise NetcError(
                f"the model sees only the centre of {file}, so it gives no mask for all of it",
                f"cut the photos to the proportions of {show(way.size)}, or write a .npz file",
            )


def _mask_paths(folder: Path, files: list[Path] | None, count: int) -> list[Path]:
    """The photos' names below the folder that they share. `a.jpg` beside `a.png` gives `a.jpg.png`."""
    if files is None:
        return [folder / f"{example:0{len(str(count))}}.png" for example in range(count)]
    whole = [Path(os.path.abspath(file)) for file in files]
    root = os.path.commonpath([file.parent for file in whole])
    names = [file.relative_to(root) for file in whole]
    uses = Counter(name.with_suffix("") for name in set(names))
    paths = [
        folder / (name.with_suffix(".png") if uses[name.with_suffix("")] == 1 else f"{name}.png")
        for name in names
    ]
    # Masks that were drawn by hand have the same names, and could not be made again.
    if taken := next((path for path in paths if path.exists()), None):
        raise NetcError(f"{taken} exists already", "remove the earlier masks, or choose another folder")
    return paths
