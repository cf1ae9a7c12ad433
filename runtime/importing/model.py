"""Imports an ONNX file: decompiles it, checks the spec, and tries it against the original."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple, cast, get_args

import numpy as np

from netc.compiler.importer.decompile import Hints, decompile
from netc.compiler.importer.graph.constants import Const
from netc.compiler.importer.onnx_file.model import OnnxModel, read_model
from netc.runtime.importing.trial import Original, largest_difference
from netc.runtime.schema.metadata import ANY, Metadata
from netc.runtime.schema.scaling import Scaling
from netc.runtime.weights.loading import Weights
from netc.spec.diagnostics.diagnostic import SpecError
from netc.spec.ir.dims import symbol
from netc.spec.ir.net import CheckedNet
from netc.spec.ir.task import Kind
from netc.spec.loader import load_text
from netc.spec.support.errors import NetcError
from netc.spec.support.options import option


class Imported(NamedTuple):
    # With the settings applied.
    net: CheckedNet
    # The file's own, which need not fit a net with other settings.
    weights: Weights
    text: str
    # How the net differs from the file.
    notes: list[str]
    # The layers whose width is the setting `classes`.
    heads: list[str]
    # The largest that the trial found.
    difference: float


def import_model(
    path: str | os.PathLike[str],
    settings: Mapping[str, object] | None = None,
    normalize: str | None = None,
    task: str | None = None,
) -> Imported:
    """`settings` may fix symbolic sizes, and set `classes`. `task` is "classes", "labels" or "values"."""
    if task is not None and task not in get_args(Kind):
        raise NetcError(f"there is no {option('task', task)}", f"choose from {', '.join(get_args(Kind))}")
    settings, colors = settings or {}, Scaling.parse(normalize) if normalize else None
    model = read_model(path)
    metadata = _metadata(model, colors)
    numbers = (colors.mean, colors.std) if colors and colors.mean else None
    found = decompile(model, Hints(settings, numbers, cast(Kind | None, task), metadata.task))
    try:
        net = load_text(found.text)
    except SpecError as error:
        first = next(each for each in error.diagnostics if each.severity == "error")
        raise NetcError(f"cannot import {path}: {first.message}") from error
    weights = Weights(net, 0, _Reader(found.weights), {name: name for name in found.weights}, metadata)
    assert not weights.drawn, weights.drawn
    difference = largest_difference(Original(model, found.changes, numbers, metadata.ranges), net, weights)
    notes = found.remarks + ["The file's batch of 1 is now N."] * found.changes.freed_batch
    rest = {name: value for name, value in settings.items() if name not in found.changes.fixed_sizes}
    return Imported(net.rebuild(rest) if rest else net, weights, found.text, notes, found.heads, difference)


def _metadata(model: OnnxModel, colors: Scaling | None) -> Metadata:
    shapes = {
        y.name: tuple(size if isinstance(size, int) else symbol("_") for size in y.shape or ())
        for y in model.graph.outputs
    }
    metadata = Metadata.decode(model.metadata, model.path, shapes)
    if colors:
        return replace(metadata, scaling={ANY: Scaling("unit")})
    if "netc.format" in model.metadata:
        return metadata
    return replace(metadata, scaling={ANY: Scaling("standardized")})


class _Reader:
    """Gives parts of weights. A large one is asked for part after part, so the last is kept until its end."""

    def __init__(self, weights: Mapping[str, Const]) -> None:
        self._weights = weights
        self._kept: tuple[str, np.ndarray] | None = None

    def __call__(self, name: str, start: int, stop: int) -> np.ndarray:
        kept = self._kept
        values = kept[1] if kept and kept[0] == name else self._weights[name].array.reshape(-1)
        self._kept = (name, values) if stop < values.size else None
        return values[start:stop].astype(np.float32)
