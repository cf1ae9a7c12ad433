"""Trains a net, and writes its weights, an ONNX model, metrics, a report and a checkpoint into a folder.

examples:
  netc train zoo:lenet5 --data mnist/ -o run --epochs 12 --lr 2e-3
  netc train zoo:lenet5 --data mnist/ -o run --epochs 12 --lr 2e-3 --resume
  netc train zoo:resnet18 --set classes=5 --weights hf:timm/resnet18.a1_in1k --fresh fc --only fc \\
      --data photos/ -o run
  netc train zoo:lenet5 --data mnist/ -o run --augment 'random_crop(28, pad = 2) -> random_rotate(10)'
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from netc.commands.augment_option import add_augment
from netc.commands.model_options import (
    CHECKPOINT_OPTIONS,
    ENGINE_OPTIONS,
    add_labels,
    add_provider,
    chosen,
)
from netc.commands.numbers import count, not_negative, positive
from netc.commands.optimizer_options import OPTIMIZER_OPTIONS, add_optimizer
from netc.commands.spec_options import add_spec, net_from
from netc.commands.weight_options import add_freezing, add_weights
from netc.runtime.backend.mpi import joined
from netc.runtime.backend.ranks import Ranks
from netc.runtime.training.options import KEEPS, SCHEDULES, FitOptions
from netc.spec.support.errors import NetcError

_TRAINER_OPTIONS = (
    *("weights", "lr", "freeze", "only", "labels", "normalize", "augment", "cache"),
    *(*CHECKPOINT_OPTIONS, *OPTIMIZER_OPTIONS, *ENGINE_OPTIONS),
)
_FIT_OPTIONS = (
    *("epochs", "batch", "val", "holdout", "shuffle", "schedule", "warmup", "lr_decay", "lr_every"),
    *("patience", "keep", "out", "resume", "overwrite", "checkpoint_every"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_spec(parser)
    parser.add_argument(
        "-o", "--output", dest="out", metavar="RUN", required=True, help="the folder that receives the run"
    )
    add = parser.add_argument_group("data").add_argument
    add(
        "--data",
        metavar="D",
        required=True,
        help="an .npz, or a folder of .npy files, IDX files or class folders",
    )
    add("--val", metavar="D", help="validation data, where --data holds no split of its own")
    add(
        "--holdout",
        metavar="X",
        type=not_negative,
        help="validate on this share of the training data instead",
    )
    add(
        "--epochs",
        metavar="N",
        type=count,
        help="default: 10, and up to 100 for a small head on frozen layers",
    )
    add("--batch", metavar="N|full", type=_batch, default=FitOptions.batch, help="default: %(default)s")
    add("--no-shuffle", dest="shuffle", action="store_false", help="take the examples in their order")
    add("--no-cache", dest="cache", action="store_false", help="keep no results of frozen layers on disk")
    add_augment(parser)
    add_optimizer(parser)
    add = parser.add_argument_group("learning rate").add_argument
    add("--lr", metavar="X", type=not_negative, help="default: 1e-3, and 1e-2 for rmsprop")
    add("--schedule", choices=SCHEDULES, default=FitOptions.schedule, help="default: %(default)s")
    add("--warmup", metavar="EPOCHS", type=not_negative, default=0, help="rise from 0 over so many epochs")
    add("--lr-decay", metavar="X", type=positive, help="the factor of step (0.1) and exponential (0.95)")
    add("--lr-every", metavar="EPOCHS", type=count, help="the period of step (a third of the run)")
    add = parser.add_argument_group("the run").add_argument
    add("--keep", choices=KEEPS, help="the epoch to save: the best by accuracy (else by loss), or the last")
    add("--patience", metavar="EPOCHS", type=count, help="stop after so many epochs without a new best")
    add("--resume", action="store_true", help="continue from RUN's checkpoint, if it has one")
    add("--overwrite", action="store_true", help="replace a run that RUN holds")
    add("--checkpoint-every", metavar="SECONDS", type=not_negative, default=60, help="within an epoch (60)")
    add_weights(parser)
    add_freezing(parser)
    add_labels(parser)
    add_provider(parser)


def run(args: argparse.Namespace) -> int:
    with joined() as ranks:
        from netc.runtime.training.interrupts import Interrupted
        from netc.runtime.training.loop import Diverged

        try:
            _train(args, ranks)
        except (Interrupted, Diverged) as stop:
            # All ranks stop together, and leave the message and the exit status to the first.
            if ranks.rank:
                return 0
            if isinstance(stop, Diverged):
                raise
            return stop.status
    return 0


def _train(args: argparse.Namespace, ranks: Ranks) -> None:
    net = net_from(args.spec, args)
    from netc.runtime.data.parts import open_data
    from netc.runtime.schema.labels import read_labels

    data = args.data
    with ThreadPoolExecutor(1) as pool:
        # Unpacking the data takes about as long as loading the runtime. `fit` reports what fails here.
        with suppress(NetcError):
            data = open_data(args.data, args.labels and read_labels(args.labels))
            pool.submit(data.__getitem__, data.training or "")
        from netc.trainer import Trainer
        from netc.views.training.metrics_text import metrics_line

        trainer = Trainer(net, **chosen(args, *_TRAINER_OPTIONS), ranks=ranks)
    history = trainer.fit(data, **chosen(args, *_FIT_OPTIONS))
    print(
        f"{trainer.outcome}; kept epoch {trainer.kept_epoch}: {metrics_line(history[trainer.kept_epoch - 1])}"
    )


def _batch(text: str) -> int | str:
    return text if text == "full" else count(text)
