"""The options that open a MODEL: a SPEC with weights, or an ONNX file."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from netc.cli import UsageError
from netc.commands.numbers import count
from netc.commands.spec_options import add_settings, load_net
from netc.commands.weight_options import add_weights, say_untrained, weights_from

if TYPE_CHECKING:
    from netc.runtime.model import OpenModel


def add_model_options(parser: argparse.ArgumentParser) -> None:
    """All but the MODEL argument itself."""
    add_settings(parser)
    add_weights(parser)
    add_labels(parser)
    add_provider(parser)


def add_labels(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--labels", metavar="FILE", help="class names, one a line; or the word imagenet")


def add_provider(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--provider", metavar="P", default="cpu", help="cpu (the default), cuda or cuda:N")
    parser.add_argument("--threads", metavar="N", type=count, help="default: one for each core")


def model_from(name: str, args: argparse.Namespace, with_loss: bool = False) -> OpenModel:
    """`with_loss` applies to a SPEC that has a loss, and all the weights for it."""
    from netc.runtime.model import is_onnx, open_net, open_onnx

    if is_onnx(name):
        if args.weights or args.fresh or args.rename:
            raise UsageError(f"{name} holds its own weights; --weights, --fresh and --rename are for a SPEC")
        model = open_onnx(name, args.provider, args.threads)
        model.signature = model.signature.with_sizes(dict(args.settings))
        if model.metadata.untrained:
            say_untrained(f"{name} was compiled with initial weights")
    else:
        net = load_net(name, args)
        weights = weights_from(net, args, net.inference_weights)
        # A checkpoint may lack auxiliary heads, and a loss through drawn ones would mean nothing.
        lacks_heads = args.weights and not set(weights.drawn) <= set(net.inference_weights)
        with_loss = with_loss and net.loss is not None and not lacks_heads
        model = open_net(net, weights, args.provider, args.threads, with_loss=with_loss)
    if args.labels:
        model.metadata = model.metadata.with_labels(args.labels, model.outputs[model.first_output])
    return model
