"""The options that open a MODEL: a SPEC with weights, or an ONNX file."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from itertools import cycle
from typing import TYPE_CHECKING, Any

from netc.commands.numbers import count
from netc.commands.output_options import note
from netc.commands.spec_options import add_settings, net_from
from netc.commands.weight_options import add_normalize, add_weights, check_checkpoint_options
from netc.net import is_onnx
from netc.runtime.backend.engine import PRECISIONS
from netc.spec.support.options import OptionError

if TYPE_CHECKING:
    from netc.model import Model

# The options of `add_weights` beside --weights, and those of `add_provider`.
CHECKPOINT_OPTIONS = ("seed", "fresh", "rename", "drop")
ENGINE_OPTIONS = ("provider", "threads", "precision", "tune")


def add_model_options(parser: argparse.ArgumentParser) -> None:
    """All but the MODEL argument itself."""
    add_settings(parser)
    add_weights(parser, several=True)
    add_crops(parser)
    add_labels(parser)
    add_provider(parser)


def add_crops(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--crops",
        type=int,
        choices=[1, 2, 5, 10],
        default=1,
        help="average the centre and corners (5), each mirrored too (10), or the centre both ways (2)",
    )


def _members(names: Sequence[str], args: argparse.Namespace) -> list[tuple[str, str | None]]:
    """Each model with its weights. A lone SPEC gets each of the --weights, and several get one each."""
    specs = [name for name in names if not is_onnx(name)] or (names if args.weights else [])
    weights = args.weights or [None]
    if len(specs) > 1 and len(weights) not in (1, len(specs)):
        raise OptionError(f"there are {len(specs)} SPECs and {len(weights)} --weights; give each its own")
    turns, members = cycle(weights), []
    for name in names:
        own = [None] if name not in specs else weights if len(specs) == 1 else [next(turns)]
        members += [(name, each) for each in own]
    return members


def model_from(names: Sequence[str], args: argparse.Namespace, **options: Any) -> Model:
    """One model, or the ensemble of several. `options` are those of `Net.compile` that the command has."""
    from netc.model import ensemble

    return ensemble(
        [_member(name, weights, args, options) for name, weights in _members(names, args)], args.crops
    )


def _member(name: str, weights: str | None, args: argparse.Namespace, options: dict[str, Any]) -> Model:
    from netc.model import open_model

    if not is_onnx(name):
        check_checkpoint_options(args)
    outputs = getattr(args, "outputs", [])
    # An ONNX file runs as it is, unless an option needs its layers.
    changes = [
        weights,
        outputs,
        args.fresh,
        args.rename,
        args.drop,
        options.get("target"),
        options.get("tune"),
    ]
    if is_onnx(name) and not any(changes) and options["precision"] != "fp16":
        engine = {key: value for key, value in options.items() if key in ("provider", "threads", "precision")}
        model = open_model(
            name, labels=args.labels, normalize=args.normalize, **engine, sizes=dict(args.settings)
        )
    else:
        net = net_from(name, args).with_outputs(*outputs)
        model = net.compile(weights, **chosen(args, *CHECKPOINT_OPTIONS, "labels", "normalize"), **options)
    if model.untrained:
        reason = f"its weights are drawn from seed {args.seed}; --weights loads trained ones"
        if weights or is_onnx(name):
            reason = (
                "--fresh draws weights anew" if args.fresh else f"{weights or name} holds initial weights"
            )
        note(f"the model is untrained: {reason}")
    return model


def chosen(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    """These options, as keywords for the Python API."""
    return {name: getattr(args, name) for name in names}


def add_outputs(parser: argparse.ArgumentParser) -> None:
    help = "give this layer's result instead, by the name that `netc summary` shows; can be repeated"
    parser.add_argument("--output", dest="outputs", metavar="NAME", action="append", default=[], help=help)


def add_labels(parser: argparse.ArgumentParser) -> None:
    """What a user may know of a model that it does not know itself."""
    parser.add_argument("--labels", metavar="FILE", help="class names, one a line; or the word imagenet")
    add_normalize(parser)


def add_provider(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--provider", metavar="P", default="cpu", help="cpu (the default), cuda or cuda:N")
    parser.add_argument("--threads", metavar="N", type=count, help="default: one for each core")
    parser.add_argument(
        "--precision",
        choices=PRECISIONS,
        default="fp32",
        help="tf32 needs cuda; fp16 is for inference (fp32)",
    )
    add_tune(parser)


def add_tune(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tune", action="store_true", help="choose each convolution's method by timing it on this CPU"
    )
