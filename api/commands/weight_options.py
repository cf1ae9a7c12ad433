"""The options that choose a net's weights, and those that freeze some of them."""

from __future__ import annotations

import argparse
from collections.abc import Collection
from typing import TYPE_CHECKING

from netc.cli import UsageError
from netc.commands.numbers import whole
from netc.commands.output_options import note
from netc.spec.ir.net import CheckedNet

if TYPE_CHECKING:
    from netc.runtime.weights.loading import Weights


def add_weights(parser: argparse.ArgumentParser, several: bool = False) -> None:
    add_checkpoint(parser, several)
    add_seed(parser)


def add_checkpoint(parser: argparse.ArgumentParser, several: bool = False) -> None:
    """With `several`, `--weights` gives a list, which `members_of` deals out."""
    help = "a .safetensors file or hf:OWNER/REPO" + "; repeat it for an ensemble" * several
    parser.add_argument("--weights", metavar="W", action="append" if several else "store", help=help)
    _add_patterns(parser, "--fresh", "draw these weights anew instead of loading them")
    _add_patterns(parser, "--drop", "leave these tensors of the checkpoint out")
    parser.add_argument(
        "--rename",
        metavar="OLD=NEW",
        type=_rename,
        action="append",
        default=[],
        help="change a prefix of the checkpoint's names; can be repeated",
    )


def check_checkpoint_options(args: argparse.Namespace) -> None:
    if args.weights is None and (args.fresh or args.rename or args.drop):
        raise UsageError("--drop, --fresh and --rename need --weights")


def add_seed(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", metavar="S", type=whole, default=0, help="seeds all that is random (0)")


def weights_from(
    net: CheckedNet, args: argparse.Namespace, needed: Collection[str] | None = None, quiet: bool = False
) -> Weights:
    """The chosen weights. Unless `quiet`, standard error says if the model is untrained."""
    from netc.runtime.weights.loading import load_weights

    check_checkpoint_options(args)
    weights = load_weights(
        net, args.weights, seed=args.seed, fresh=args.fresh, rename=args.rename, drop=args.drop, needed=needed
    )
    if weights.untrained and not quiet:
        if args.weights is None:
            say_untrained(f"its weights are drawn from seed {args.seed}; --weights loads trained ones")
        else:
            say_untrained(
                "--fresh draws weights anew" if args.fresh else f"{args.weights} holds initial weights"
            )
    return weights


def say_untrained(reason: str) -> None:
    note(f"the model is untrained: {reason}")


def add_freezing(parser: argparse.ArgumentParser) -> None:
    _add_patterns(parser, "--freeze", "keep these weights as they are")
    _add_patterns(parser, "--only", "train only these weights")


def frozen_from(net: CheckedNet, args: argparse.Namespace) -> set[str]:
    """The exact names of the frozen weights and statistics."""
    from netc.runtime.weights.loading import frozen_weights

    return frozen_weights(net, args.freeze, args.only)


def _add_patterns(parser: argparse.ArgumentParser, option: str, purpose: str) -> None:
    parser.add_argument(
        option, metavar="PATTERN", action="append", default=[], help=f"{purpose}; can be repeated"
    )


def _rename(text: str) -> str:
    if "=" not in text:
        raise argparse.ArgumentTypeError(f"{text!r} is not OLD=NEW, such as classifier=fc")
    return text
