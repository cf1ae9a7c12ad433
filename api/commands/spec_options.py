"""The options that name a net, shared by every command that takes a SPEC."""

import argparse
import sys

from netc.net import Net, load
from netc.spec.diagnostics.render import render_full
from netc.spec.loader import parse_setting
from netc.terminal import wants_color

_SET_HELP = "give a setting a value (classes=5) or fix a symbolic size (H=224); can be repeated"


def add_spec(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("spec", metavar="SPEC", help="file.net, file.net:NET, zoo:NET or file.onnx")
    add_settings(parser)


def add_settings(parser: argparse.ArgumentParser, help: str = _SET_HELP) -> None:
    parser.add_argument(
        "--set",
        dest="settings",
        metavar="NAME=VALUE",
        type=_setting,
        action="append",
        default=[],
        help=help,
    )


def net_from(spec: str, args: argparse.Namespace) -> Net:
    """The net with the `--set` options applied. Its warnings go to standard error."""
    net = load(spec, **dict(args.settings))
    if net.warnings:
        print(render_full(net.warnings, wants_color(sys.stderr)), end="\n\n", file=sys.stderr)
    return net


def _setting(text: str) -> tuple[str, object]:
    name, equals, value = text.partition("=")
    if not (equals and name.strip() and value.strip()):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE, such as classes=5")
    return name.strip(), parse_setting(value)
