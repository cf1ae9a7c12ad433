"""The option that puts augmentation layers in front of a net."""

import argparse

from netc.spec.ir.net import CheckedNet


def add_augment(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--augment",
        metavar="LAYERS",
        help="vary the images in training, as in 'random_mirror -> random_rotate(10)'",
    )


def with_augment(net: CheckedNet, args: argparse.Namespace) -> CheckedNet:
    if args.augment is None:
        return net
    from netc.compiler.transforms.augmentation import augmented

    return augmented(net, args.augment)
