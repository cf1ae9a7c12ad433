"""Show a net by block: output shapes, parameters, multiply-adds, receptive fields and activation memory.

examples:
  netc summary zoo:lenet5
  netc summary zoo:resnet50 --set H=224 --set W=224 --depth 2
"""

import argparse
import json
import sys

from netc.commands.depth_option import add_depth
from netc.commands.spec_options import add_spec, net_from
from netc.terminal import wants_color


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_spec(parser)
    add_depth(parser)
    parser.add_argument("--format", choices=["text", "json", "markdown"], default="text")


def run(args: argparse.Namespace) -> int:
    summary = net_from(args.spec, args).summary(args.depth)
    if args.format == "json":
        print(json.dumps(summary.as_dict(), indent=2))
    else:
        print(summary.markdown() if args.format == "markdown" else summary.text(wants_color(sys.stdout)))
    return 0
