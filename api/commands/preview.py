"""Writes a sheet of augmented samples: in each row an image as inference sees it, then as training does.

examples:
  netc preview --data photos/ --augment 'random_mirror -> random_rotate(10)' -o sheet.png
  netc preview zoo:lenet5 --data mnist/ --augment 'random_crop(28, pad = 2) -> random_warp(0.1)' -o sheet.png
  netc preview mine.net --data cat.jpg -o sheet.png
"""

import argparse
import os
from pathlib import Path

from netc.cli import UsageError
from netc.commands.augment_option import add_augment, with_augment
from netc.commands.numbers import count
from netc.commands.output_options import add_output, say_written, spare_inputs
from netc.commands.spec_options import add_settings, load_net
from netc.commands.weight_options import add_weights, weights_from
from netc.spec.loader import load_text

_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
_ANY_IMAGE = "net preview { input image: [N, C, H, W]  output same = image -> identity }"
_MOST = 32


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
    format = _FORMATS.get(Path(args.output).suffix.lower())
    if format is None:
        raise UsageError(f"-o {args.output} must end in .png or .jpg")
    if args.spec is None and args.augment is None:
        raise UsageError("give --augment, or a SPEC that has augmentation layers")
    if max(args.rows, args.columns) > _MOST:
        raise UsageError(f"a sheet has at most {_MOST} rows and columns")
    spare_inputs(args.output, ".png", args.data)
    if os.path.isdir(args.data) and Path(args.data).resolve() in Path(args.output).resolve().parents[1:]:
        raise UsageError(f"-o {args.output} lies among the data, where it would be taken for an example")
    net = load_net(args.spec, args) if args.spec else load_text(_ANY_IMAGE, dict(args.settings))
    net = with_augment(net, args)

    from netc.runtime.training.samples import augmented_samples
    from netc.views.sheet import write_sheet

    weights = weights_from(net, args, needed=(), quiet=True)
    plain, varied = augmented_samples(net, weights, Path(args.data), args.rows, args.columns, args.seed)
    write_sheet(plain, varied, args.output, format)
    say_written(args.output)
    return 0
