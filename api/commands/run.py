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
from itertools import takewhile

from netc.commands.model_options import ENGINE_OPTIONS, add_model_options, add_outputs, chosen, model_from
from netc.commands.numbers import count
from netc.commands.output_options import add_output, say_written, spare_inputs
from netc.spec.support.errors import NetcError
from netc.spec.support.options import OptionError

_MODEL = re.compile(r"^zoo:|\.(onnx|net(:\w+)?)$", re.IGNORECASE)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="an .onnx file, or file.net, file.net:NET or zoo:NET; more may follow"
    )
    parser.add_argument(
        "inputs", metavar="INPUT", nargs="+", help="an image, a folder of images, .npy, .npz, or NAME=FILE"
    )
    add_output(parser, "OUT.npz|OUT.json|OUT.csv|MASKS/", long="--out")
    add_outputs(parser)
    parser.add_argument("--top", metavar="K", type=count, help="how many classes to show (5)")
    parser.add_argument("--format", choices=["text", "json"], default="text")
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    from netc.runtime.inference.writers import writer_for
    from netc.views.predictions import classes_text, outputs_text, shapes_text

    names = [args.model, *takewhile(_is_model, args.inputs)]
    given = [_split(word) for word in args.inputs[len(names) - 1 :]]
    if not given:
        raise OptionError("give an INPUT after the models")
    if args.output:
        spare_inputs(args.output, ".npz", *[path for _, path in given])
        writer_for(args.output)
    results = model_from(names, args, **chosen(args, *ENGINE_OPTIONS))._predict(given, classes=bool(args.top))
    as_json = args.format == "json"
    # A program that gives arrays mostly wants arrays back.
    ranked = args.top or (results.has_classes and (results.files or not (as_json or args.output)))
    top = results.top(args.top or 5) if ranked else None
    if args.output:
        results.save(args.output, args.top)
        say_written(args.output, shapes_text(results))
    if as_json:
        print(json.dumps(top, indent=2) if top else json.dumps(results.as_json()))
        return 0
    if top:
        print(classes_text(top))
    if not args.output and (text := outputs_text(results, without_classes=bool(top))):
        print(text)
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
