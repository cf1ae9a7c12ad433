"""The options that open a MODEL: a SPEC with weights, or an ONNX file."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from itertools import cycle
from typing import TYPE_CHECKING

from netc.cli import UsageError
from netc.commands.numbers import count
from netc.commands.spec_options import add_settings, load_net
from netc.commands.weight_options import add_weights, say_untrained, weights_from
from netc.runtime.backend.engine import PRECISIONS, Engine
from netc.spec.support.errors import NetcError

if TYPE_CHECKING:
    from netc.runtime.inference.model import OpenModel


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


def is_onnx(model: str) -> bool:
    """Whether a MODEL is an ONNX file and not a SPEC."""
    return model.lower().endswith(".onnx")


def members_of(names: Sequence[str], args: argparse.Namespace) -> list[tuple[str, argparse.Namespace]]:
    """Each model with its own options. A lone SPEC gets each of the --weights, and several get one each."""
    specs = [name for name in names if not is_onnx(name)]
    weights = args.weights or [None]
    if not specs and (args.weights or args.fresh or args.rename):
        raise UsageError(f"{names[0]} holds its own weights; --weights, --fresh and --rename are for a SPEC")
    if len(specs) > 1 and len(weights) not in (1, len(specs)):
        raise UsageError(f"there are {len(specs)} SPECs and {len(weights)} --weights; give each its own")
    turns, members = cycle(weights), []
    for name in names:
        own = [None] if name not in specs else weights if len(specs) == 1 else [next(turns)]
        members += [(name, argparse.Namespace(**vars(args) | {"weights": each})) for each in own]
    return members


def models_from(names: Sequence[str], args: argparse.Namespace, with_loss: bool = False) -> list[OpenModel]:
    """`with_loss` applies where one model takes whole images."""
    members = members_of(names, args)
    return [model_from(*member, with_loss and len(members) == args.crops == 1) for member in members]


def add_labels(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--labels", metavar="FILE", help="class names, one a line; or the word imagenet")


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


def engine_from(args: argparse.Namespace) -> Engine:
    """What the options of `add_provider` ask for."""
    try:
        return Engine(args.provider, args.threads, args.precision, args.tune)
    except NetcError as error:
        raise UsageError(error.message, error.help) from None


def model_from(name: str, args: argparse.Namespace, with_loss: bool = False) -> OpenModel:
    """`with_loss` applies to a SPEC that has a loss, and all the weights for it."""
    from netc.runtime.inference.model import open_net, open_onnx

    engine = engine_from(args)
    if is_onnx(name):
        if engine.tune or engine.precision == "fp16":
            option = "--tune" if engine.tune else "--precision fp16"
            raise UsageError(f"{name} is compiled already; give {option} to `netc compile`, or run the SPEC")
        model = open_onnx(name, engine)
        model.signature = model.signature.with_sizes(dict(args.settings))
        if model.metadata.untrained:
            say_untrained(f"{name} was compiled with initial weights")
    else:
        net = load_net(name, args)
        weights = weights_from(net, args, net.inference_weights)
        # A checkpoint may lack auxiliary heads, and a loss through drawn ones would mean nothing.
        lacks_heads = args.weights and not set(weights.drawn) <= set(net.inference_weights)
        with_loss = with_loss and net.loss is not None and not lacks_heads
        model = open_net(net, weights, engine, with_loss=with_loss)
    if args.labels:
        model.metadata = model.metadata.with_labels(args.labels, model.outputs[model.first_output])
    return model
