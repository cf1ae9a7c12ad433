"""Turns an ONNX file into a spec and a weights file."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from netc.editor.formatter import format_source
from netc.runtime.importing.model import import_model
from netc.runtime.weights.loading import save_weights
from netc.spec.diagnostics.source import Source
from netc.spec.support.errors import NetcError
from netc.spec.support.files import atomic
from netc.spec.support.options import OptionError, option


class ImportedFiles(NamedTuple):
    spec: Path
    weights: Path
    # The layers whose width is the setting `classes`: what `fresh` takes to fine-tune the net.
    heads: list[str]
    # How the net differs from the file.
    notes: list[str]
    # The largest between its outputs and the file's, as a share of the largest output where that is above 1.
    difference: float


def import_onnx(
    model: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    sizes: Mapping[str, object] | None = None,
    normalize: str | None = None,
    task: str | None = None,
    overwrite: bool = False,
) -> ImportedFiles:
    """Writes the spec `out`, by default beside the model, and its weights under the same name.

    `sizes` fixes symbolic sizes. Nothing is written unless the net gives the model's own results.
    """
    spec = Path(out) if out is not None else Path(f"{os.path.splitext(model)[0]}.net")
    if spec.suffix != ".net":
        raise OptionError(f"{option('out', str(spec))} must be the name of a .net file")
    weights = spec.with_suffix(".safetensors")
    for path in (spec, weights):
        if os.path.lexists(path) and not overwrite:
            raise NetcError(
                f"{path} exists already",
                f"choose another {option('out')}, or add {option('overwrite', True)}",
            )
        if os.path.exists(path) and os.path.exists(model) and os.path.samefile(path, model):
            raise OptionError(f"{path} would overwrite the model")
    imported = import_model(model, sizes, normalize, task)
    if others := list(imported.net.settings):
        raise OptionError(
            f"`{others[0]}` is no symbolic size of {model}", "give settings to the command that uses the spec"
        )
    with atomic(spec) as partial:
        partial.write_text(format_source(Source(spec.name, imported.text)), encoding="utf-8")
        save_weights(weights, imported.weights)
    return ImportedFiles(spec, weights, imported.heads, imported.notes, imported.difference)
