"""The option that puts augmentation layers in front of a net."""

import argparse


def add_augment(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--augment",
        metavar="LAYERS",
        help="vary the images in training, as in 'random_mirror -> random_rotate(10)'",
    )
