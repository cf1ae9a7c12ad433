"""Draw a net, with shapes on the arrows and blocks folded to a depth.

examples:
  netc draw zoo:resnet50 --set H=224 --set W=224 -o resnet50.svg
  netc draw zoo:googlenet --block inception1 --format mermaid
"""

import argparse
import sys
from pathlib import Path

from netc.commands.depth_option import add_depth
from netc.commands.spec_options import add_spec, net_from
from netc.spec.support.files import atomic
from netc.spec.support.options import OptionError

_FORMATS = {
    ".svg": "svg",
    ".png": "png",
    ".dot": "dot",
    ".gv": "dot",
    ".mmd": "mermaid",
    ".mermaid": "mermaid",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_spec(parser)
    parser.add_argument("-o", "--output", metavar="FILE", help="where to write (default: standard output)")
    parser.add_argument(
        "--format",
        choices=list(dict.fromkeys(_FORMATS.values())),
        help="default: by the file's ending, else svg; svg and png need Graphviz",
    )
    add_depth(parser)
    part = parser.add_mutually_exclusive_group()
    part.add_argument("--block", metavar="PATH", help="draw only this block, such as layer2.0")
    part.add_argument(
        "--loss", action="store_true", help="also draw the targets, the loss and what only it uses"
    )
    parser.add_argument("--horizontal", action="store_true", help="run from left to right")


def run(args: argparse.Namespace) -> int:
    format = args.format or _FORMATS.get(Path(args.output).suffix.lower() if args.output else ".svg")
    if format is None:
        raise OptionError(f"name the file .svg, .png, .dot or .mmd, or give --format, for {args.output}")
    if format == "png" and not args.output and sys.stdout.isatty():
        raise OptionError("a PNG cannot be shown here; name a file with -o")
    data = net_from(args.spec, args).draw(format, args.depth, args.block, args.loss, args.horizontal)
    if args.output:
        with atomic(args.output) as partial:
            partial.write_bytes(data)
    else:
        sys.stdout.buffer.write(data)
    return 0
