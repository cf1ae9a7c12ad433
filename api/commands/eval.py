"""Measures loss and accuracy on a data set, or on its held-out part if it has one.

Several models form an ensemble, whose probabilities are averaged.

examples:
  netc eval run/model.onnx --data mnist/
  netc eval lenet5.net --weights run/weights.safetensors --data test.npz --format json
  netc eval a/model.onnx b/model.onnx c/model.onnx --data photos/test --crops 10
"""

import argparse
import json

from netc.commands.model_options import add_model_options, models_from
from netc.commands.numbers import count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", metavar="MODEL", nargs="+", help="an .onnx file, or a SPEC with --weights")
    parser.add_argument("--data", metavar="D", required=True, help="data in any form that `netc train` takes")
    parser.add_argument("--batch", metavar="N", type=count, help="default: chosen by the size of an example")
    parser.add_argument("--format", choices=["text", "json"], default="text")
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    from netc.runtime.data.sources import read_held_out
    from netc.runtime.inference.ensemble import voters
    from netc.runtime.inference.evaluation import evaluate, members_for
    from netc.views.report_text import scores_text

    source = read_held_out(args.data)
    models = models_from(args.models, args, with_loss=True)
    members = members_for(voters(models, args.crops) if args.crops > 1 else models, source)
    scores, classes = evaluate(members, args.batch), members[0].data.classes
    if args.format == "text":
        print(scores_text(scores, classes))
        return 0
    confusion = None if scores.confusion is None else scores.confusion.tolist()
    always = {"loss": None, "accuracy": None, "top5": None, "examples": scores.examples}
    print(json.dumps(always | scores.figures() | {"classes": classes, "confusion": confusion}))
    return 0
