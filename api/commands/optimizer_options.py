"""The options that choose an optimizer, shared by `train` and `compile --step`."""

import argparse

from netc.commands.numbers import fraction, not_negative, positive

OPTIMIZER_OPTIONS = ("optimizer", "nesterov", "weight_decay", "clip", "ema")


def add_optimizer(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("optimizer")
    group.add_argument(
        "--optimizer",
        choices=["sgd", "momentum", "rmsprop", "adam", "adamw"],
        help="PyTorch's formulas and defaults; momentum is SGD with momentum 0.9 (default: adam)",
    )
    group.add_argument("--nesterov", action="store_true", help="Nesterov's form of --optimizer momentum")
    group.add_argument(
        "--weight-decay",
        type=not_negative,
        metavar="X",
        help="added to the gradient, or decoupled for adamw (default: 0, and 0.01 for adamw)",
    )
    group.add_argument("--clip", type=positive, metavar="NORM", help="limit the gradients' global norm")
    group.add_argument(
        "--ema",
        type=fraction,
        nargs="?",
        const=0.999,
        metavar="DECAY",
        help="keep an exponentially weighted average of the weights (DECAY: 0.999)",
    )
