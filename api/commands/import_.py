"""Turns an ONNX file into a readable spec and its weights, which can be edited and trained.

The result is run against the original first, and nothing is written if they differ.

examples:
  netc import model.onnx
  netc import model.onnx -o mobilenet.net --normalize imagenet
"""

import argparse
import shlex

from netc.commands.output_options import add_output, note, say_written
from netc.commands.spec_options import add_settings
from netc.spec.support.options import option, setting


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL.onnx", help="the file to import")
    add_output(parser, "SPEC.net")
    add_settings(parser, "fix a symbolic size (H=224); can be repeated")
    parser.add_argument(
        "--normalize",
        metavar="imagenet|none|MEAN:STD",
        help="how its training photos were normalised; the spec then does that itself",
    )
    parser.add_argument(
        "--task",
        choices=["classes", "labels", "values"],
        help="what the output means, which chooses the loss (by default, told from the last layers)",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace an existing spec and weights")


def run(args: argparse.Namespace) -> int:
    from netc.importing import import_onnx

    files = import_onnx(
        args.model,
        args.output,
        sizes=dict(args.settings),
        normalize=args.normalize,
        task=args.task,
        overwrite=args.overwrite,
    )
    lines = files.spec.read_text(encoding="utf-8").count("\n")
    say_written(
        f"{files.spec} and {files.weights}",
        f"{lines} lines; outputs differ by at most {files.difference:.1g}",
    )
    for text in files.notes:
        note(text)
    if files.heads:
        start = shlex.join(["netc", "train", str(files.spec), "--weights", str(files.weights)])
        head = f"{setting('classes', 'K')} {option('fresh', files.heads)} {option('only', files.heads)}"
        note(f"to train a new head: {start} {head} --data ...")
    return 0
