"""The option that says how far `summary`, `draw` and `diff` open blocks."""

import argparse
import sys

from netc.commands.numbers import count


def add_depth(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--depth",
        metavar="N|all",
        type=lambda text: sys.maxsize if text == "all" else count(text),
        help="how many levels of blocks to show (default: as many as fit a page)",
    )
