"""Runs a net or an ONNX file on photos or arrays.

Several models form an ensemble, whose probabilities are averaged.

examples:
  netc run zoo:resnet50 --weights hf:timm/resnet50.a1_in1k cat.jpg holiday/
  netc run run/model.onnx new.jpg --top 1 --format json
  netc run a/model.onnx b/model.onnx c/model.onnx new.jpg --crops 10
  netc run tagger.onnx tokens=tokens.npy lengths=lengths.npy -o tags.npz
"""

from __future__ import annotations

import argparse
import json
import os
import re
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from netc.cli import UsageError
from netc.commands.model_options import add_model_options, models_from
from netc.commands.numbers import count
from netc.commands.output_options import add_output, note, say_written, spare_inputs
from netc.spec.diagnostics.render import printable
from netc.spec.diagnostics.suggest import did_you_mean
from netc.spec.ir.dims import show
from netc.spec.support.errors import NetcError

if TYPE_CHECKING:
    import numpy as np

    from netc.runtime.inference.predict import Guess

_MODEL = re.compile(r"^zoo:|\.(onnx|net(:\w+)?)$", re.IGNORECASE)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="an .onnx file, or file.net, file.net:NET or zoo:NET; more may follow"
    )
    parser.add_argument(
        "inputs", metavar="INPUT", nargs="+", help="an image, a folder of images, .npy, .npz, or NAME=FILE"
    )
    add_output(parser, "OUT.npz")
    parser.add_argument("--top", metavar="K", type=count, help="how many classes to show (5)")
    parser.add_argument("--format", choices=["text", "json"], default="text")
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    from netc.runtime.data.numpy_files import write_npz
    from netc.runtime.inference.ensemble import voters
    from netc.runtime.inference.predict import predict_all, top_classes

    names = [args.model, *takewhile(_is_model, args.inputs)]
    given = [_split(word) for word in args.inputs[len(names) - 1 :]]
    if not given:
        raise UsageError("give an INPUT after the models")
    if args.output:
        spare_inputs(args.output, ".npz", *[path for _, path in given])
    models = models_from(names, args)
    unsure = [model.name for model in models if model.metadata.preprocessing is None]
    if len(models) > 1 or args.crops > 1:
        models = voters(models, args.crops)
    model = models[0]
    inputs = _gather(given, list(model.signature.types))
    photos = [files for files in inputs.values() if isinstance(files, list)]
    outputs = predict_all(models, inputs)
    for name in unsure if photos else ():
        note(f"{name} does not say how to prepare photos; they went in as 0..1, not normalised")
    if args.output:
        write_npz(args.output, outputs)
        say_written(args.output, ", ".join(f"{name} {show(array.shape)}" for name, array in outputs.items()))

    as_json = args.format == "json"
    # Arrays often go to nets whose outputs are no classes, so for them it takes a sign that they are.
    classifies = model.metadata.labels or model.metadata.objective
    ranked = photos or args.top or (classifies and not (as_json or args.output))
    rows = top_classes(model, outputs, args.top or 5) if ranked else None
    if rows is None and args.top:
        output = model.first_output
        raise NetcError(
            f"--top needs a classifier, and `{output}` {show(outputs[output].shape)} holds no classes"
        )
    files = photos[0] if photos else None
    if rows is not None:
        _print_classes(rows, files if files and len(files) == len(rows) else None, as_json)
    if as_json and rows is None:
        print(json.dumps(_as_json(outputs, files)))
    elif not as_json and not args.output:
        # The classes stand for the first output.
        for name, array in list(outputs.items())[rows is not None :]:
            print(f"{printable(name)} {show(array.shape)}\n{array}")
    return 0


def _is_model(word: str) -> bool:
    return bool(_MODEL.search(word)) and not os.path.isdir(word)


def _split(word: str) -> tuple[str | None, str]:
    """An INPUT's name, if it has one, and its path."""
    name, equals, path = word.partition("=")
    if not equals or os.path.exists(word):
        name, path = "", word
    if not os.path.exists(path):
        raise NetcError(f"cannot read {path}: no such file or directory")
    return name or None, path


def _gather(given: Sequence[tuple[str | None, str]], names: list[str]) -> dict[str, Any]:
    """An array or a list of photos for each input."""
    from netc.runtime.data.numpy_files import read_npy, read_npz
    from netc.runtime.inference.predict import photos_in

    inputs: dict[str, Any] = {}
    named = {name for name, _ in given}
    for name, path in given:
        if name is not None and name not in names:
            help = did_you_mean(name, names) or f"its inputs are {', '.join(names)}"
            raise NetcError(f"the model has no input `{name}`", help)
        free = [name] if name else [other for other in names if other not in named] or names
        suffix = "" if os.path.isdir(path) else Path(path).suffix.lower()
        if suffix == ".npz":
            found: dict[str, Any] = _picked(read_npz(path), free, path)
        elif len(free) > 1:
            raise UsageError(f"say which of {', '.join(free)} gets {path}, as in {free[0]}={path}")
        else:
            found = {free[0]: read_npy(path) if suffix == ".npy" else photos_in(path)}
        for key, value in found.items():
            if key not in inputs:
                inputs[key] = value
            elif isinstance(value, list) and isinstance(inputs[key], list):
                inputs[key] += value
            else:
                raise UsageError(f"`{key}` is given twice; an input takes one array, or any number of photos")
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


def _print_classes(rows: list[list[Guess]], files: list[Path] | None, as_json: bool) -> None:
    if as_json:
        key, names = ("file", map(str, files)) if files else ("example", range(len(rows)))
        tops = [[guess.as_json() for guess in row] for row in rows]
        print(json.dumps([{key: name, "top": top} for name, top in zip(names, tops, strict=True)], indent=2))
        return
    for i, row in enumerate(rows):
        print(printable(str(files[i])) if files else f"example {i}")
        for number, label, probability in row:
            print(f"  {probability:6.1%}  {printable(label) if label else f'class {number}'}")


def _as_json(outputs: dict[str, np.ndarray], files: list[Path] | None) -> object:
    import numpy as np

    # JSON has no NaN or infinity.
    lists = {
        name: np.where(np.isfinite(a), a.astype(object), np.array(None)).tolist()
        for name, a in outputs.items()
    }
    if files and all(array.shape[:1] == (len(files),) for array in outputs.values()):
        return [
            {"file": str(file), "outputs": {name: rows[i] for name, rows in lists.items()}}
            for i, file in enumerate(files)
        ]
    return lists
