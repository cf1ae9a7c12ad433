"""Compare two nets by block: what was added, removed or reshaped, the cost, and if checkpoints load.

examples:
  netc diff zoo:resnet18 zoo:resnet34
  netc diff old.net new.net --format markdown
"""

import argparse
import json
import sys

from netc.commands.depth_option import add_depth
from netc.commands.spec_options import add_settings, net_from
from netc.spec.diagnostics.render import printable
from netc.terminal import wants_color


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="A", help="the earlier net: file.net, file.net:NET or zoo:NET")
    parser.add_argument("new", metavar="B", help="the later net")
    add_settings(parser)
    add_depth(parser)
    parser.add_argument("--format", choices=["text", "markdown", "json"], default="text")
    parser.add_argument("--exit-code", action="store_true", help="exit with 1 if the nets differ")


def run(args: argparse.Namespace) -> int:
    diff = net_from(args.old, args).diff(net_from(args.new, args), args.depth)
    names = [printable(args.old), printable(args.new)]
    if args.format == "json":
        print(json.dumps(diff.as_dict(), indent=2))
    else:
        print(
            diff.markdown(names) if args.format == "markdown" else diff.text(names, wants_color(sys.stdout))
        )
    return int(args.exit_code and diff.differs)
