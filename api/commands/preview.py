"""Writes a sheet of augmented samples: in each row an image as inference sees it, then as training does.

examples:
  netc preview --data photos/ --augment 'random_mirror -> random_rotate(10)' -o sheet.png
  netc preview zoo:lenet5 --data mnist/ --augment 'random_crop(28, pad = 2) -> random_warp(0.1)' -o sheet.png
  netc preview mine.net --data cat.jpg -o sheet.png
"""

import argparse
import os
from pathlib import Path

from netc.commands.augment_option import add_augment
from netc.commands.model_options import CHECKPOINT_OPTIONS, chosen
from netc.commands.numbers import count
from netc.commands.output_options import add_output, say_written, spare_inputs
from netc.commands.spec_options import add_settings, net_from
from netc.commands.weight_options import add_weights
from netc.net import parse
from netc.spec.support.options import OptionError

_ANY_IMAGE = "net preview { input image: [N, C, H, W]  output same = image -> identity }"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "spec", metavar="SPEC", nargs="?", help="the net; without one, --augment alone is shown"
    )
    parser.add_argument("--data", metavar="D", required=True, help="what `netc train` takes, or any photos")
    add_output(parser, "SHEET.png", required=True)
    add_augment(parser)
    parser.add_argument("--rows", metavar="N", type=count, default=6, help="how many images (6)")
    parser.add_argument("--columns", metavar="N", type=count, default=7, help="how many samples of each (7)")
    add_settings(parser)
    add_weights(parser)


def run(args: argparse.Namespace) -> int:
    if args.spec is None and args.augment is None:
        raise OptionError("give --augment, or a SPEC that has augmentation layers")
    spare_inputs(args.output, ".png", args.data)
    if os.path.isdir(args.data) and Path(args.data).resolve() in Path(args.output).resolve().parents[1:]:
        raise OptionError(f"-o {args.output} lies among the data, where it would be taken for an example")
    net = net_from(args.spec, args) if args.spec else parse(_ANY_IMAGE, **dict(args.settings))
    options = chosen(args, "weights", "rows", "columns", *CHECKPOINT_OPTIONS)
    net.augmented(args.augment).preview(args.data, args.output, **options)
    say_written(args.output)
    return 0
