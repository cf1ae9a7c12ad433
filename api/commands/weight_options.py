"""The options that choose a net's weights, and those that freeze some of them."""

import argparse

from netc.commands.numbers import whole
from netc.spec.support.options import OptionError


def add_weights(parser: argparse.ArgumentParser, several: bool = False) -> None:
    add_checkpoint(parser, several)
    add_seed(parser)


def add_checkpoint(parser: argparse.ArgumentParser, several: bool = False) -> None:
    """With `several`, `--weights` gives a list, for an ensemble."""
    help = (
        "a checkpoint (.safetensors, .pt, .onnx, ...), its folder or hf:OWNER/REPO"
        + "; repeat it for an ensemble" * several
    )
    parser.add_argument("--weights", metavar="W", action="append" if several else "store", help=help)
    _add_patterns(parser, "--fresh", "draw these weights anew instead of loading them")
    _add_patterns(parser, "--drop", "leave these tensors of the checkpoint out")
    parser.add_argument(
        "--rename",
        metavar="OLD=NEW",
        type=_rename,
        action="append",
        default=[],
        help="change a prefix of the checkpoint's names, in which * is any text; can be repeated",
    )


def check_checkpoint_options(args: argparse.Namespace) -> None:
    if args.weights is None and (args.fresh or args.rename or args.drop):
        raise OptionError("--drop, --fresh and --rename need --weights")


def add_normalize(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--normalize",
        metavar="HOW",
        help="how photos are scaled, in place of what the weights say: imagenet, none or MEAN:STD",
    )


def add_seed(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", metavar="S", type=whole, default=0, help="seeds all that is random (0)")


def add_freezing(parser: argparse.ArgumentParser) -> None:
    _add_patterns(parser, "--freeze", "keep these weights as they are")
    _add_patterns(parser, "--only", "train only these weights")


def _add_patterns(parser: argparse.ArgumentParser, option: str, purpose: str) -> None:
    parser.add_argument(
        option, metavar="PATTERN", action="append", default=[], help=f"{purpose}; can be repeated"
    )


def _rename(text: str) -> str:
    if "=" not in text:
        raise argparse.ArgumentTypeError(f"{text!r} is not OLD=NEW, such as classifier=fc")
    return text
