"""Shows where a net spends its time, by block and by operator, and how each convolution is computed.

It runs the net as `netc run` or `netc train` would, with initial weights on random data.

examples:
  netc profile zoo:resnet18 --batch 8
  netc profile zoo:lenet5 --train --batch 64
"""

import argparse
import json
import sys

from netc.commands.depth_option import add_depth
from netc.commands.model_options import ENGINE_OPTIONS, add_provider, chosen
from netc.commands.numbers import count
from netc.commands.spec_options import add_spec, net_from
from netc.terminal import wants_color


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_spec(parser)
    parser.add_argument("--train", action="store_true", help="time a training step with Adam")
    parser.add_argument("--batch", metavar="B", type=count, help="default: 1, or 64 with --train")
    add_depth(parser)
    add_provider(parser)
    parser.add_argument("--format", choices=["text", "json"], default="text")


def run(args: argparse.Namespace) -> int:
    timings = net_from(args.spec, args).profile(
        args.train, args.batch, args.depth, **chosen(args, *ENGINE_OPTIONS)
    )
    print(
        json.dumps(timings.as_dict(), indent=2)
        if args.format == "json"
        else timings.text(wants_color(sys.stdout))
    )
    return 0
