"""Measures loss and accuracy on the part of a data set that the model was not trained on.

Several models form an ensemble, whose probabilities are averaged.

examples:
  netc eval run/model.onnx --data mnist/
  netc eval lenet5.net --weights run/weights.safetensors --data test.npz --format json
  netc eval a/model.onnx b/model.onnx c/model.onnx --data photos/test --crops 10
"""

import argparse
import json

from netc.commands.model_options import ENGINE_OPTIONS, add_model_options, chosen, model_from
from netc.commands.numbers import count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", metavar="MODEL", nargs="+", help="an .onnx file, or a SPEC with --weights")
    parser.add_argument("--data", metavar="D", required=True, help="data in any form that `netc train` takes")
    parser.add_argument(
        "--split",
        choices=["train", "val", "test", "all"],
        help="default: the data's held-out part, or else the examples that the model was not trained on",
    )
    parser.add_argument("--batch", metavar="N", type=count, help="default: chosen by the size of an example")
    parser.add_argument("--format", choices=["text", "json"], default="text")
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    from netc.views.training.metrics_text import scores_text

    scores = model_from(args.models, args, **chosen(args, *ENGINE_OPTIONS))._score(
        args.data, args.split, args.batch
    )
    print(scores_text(scores) if args.format == "text" else json.dumps(scores.as_dict()))
    return 0
