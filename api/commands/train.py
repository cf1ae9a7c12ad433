"""Trains a net, and writes its weights, an ONNX model, metrics, a report and a checkpoint into a folder.

examples:
  netc train zoo:lenet5 --data mnist/ -o run --epochs 12 --lr 2e-3
  netc train zoo:lenet5 --data mnist/ -o run --epochs 12 --lr 2e-3 --resume
  netc train zoo:resnet18 --set classes=5 --weights hf:timm/resnet18.a1_in1k --fresh fc --only fc \\
      --data photos/ -o run
  netc train zoo:lenet5 --data mnist/ -o run --augment 'random_crop(28, pad = 2) -> random_rotate(10)'
"""

from __future__ import annotations

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING

from netc.cli import UsageError
from netc.commands.augment_option import add_augment, with_augment
from netc.commands.model_options import add_labels, add_provider, engine_from
from netc.commands.numbers import count, not_negative, positive
from netc.commands.optimizer_options import add_optimizer, optimizer_from
from netc.commands.spec_options import add_spec, load_net
from netc.commands.weight_options import add_freezing, add_weights, frozen_from, weights_from
from netc.runtime.backend.ranks import Ranks, joined
from netc.runtime.training.plan import KEEPS, SCHEDULES, Plan, default_lr
from netc.spec.diagnostics.render import printable
from netc.spec.support.errors import NetcError
from netc.spec.support.files import atomic
from netc.views.text import counted

if TYPE_CHECKING:
    from netc.runtime.data.dataset import Dataset
    from netc.runtime.training.folder import RunFolder
    from netc.runtime.training.learner import Learner
    from netc.runtime.training.loop import Loop
    from netc.views.report import Report

# Without validation data, the report's scores come from at most so many training examples.
_SAMPLE = 5000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_spec(parser)
    parser.add_argument(
        "-o", "--output", metavar="RUN", required=True, help="the folder that receives the run"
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
    add("--batch", metavar="N|full", type=_batch, default=Plan.batch, help="default: %(default)s")
    add("--no-shuffle", dest="shuffle", action="store_false", help="take the examples in their order")
    add("--no-cache", dest="cache", action="store_false", help="keep no results of frozen layers on disk")
    add_augment(parser)
    add_optimizer(parser)
    add = parser.add_argument_group("learning rate").add_argument
    add("--lr", metavar="X", type=not_negative, help="default: 1e-3, and 1e-2 for rmsprop")
    add("--schedule", choices=SCHEDULES, default=Plan.schedule, help="default: %(default)s")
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
        return _run(args, ranks)


def _run(args: argparse.Namespace, ranks: Ranks) -> int:
    if args.precision == "fp16":
        raise UsageError("--precision fp16 is for inference; train in fp32, or in tf32 on cuda")
    engine = ranks.divide(engine_from(args))
    optimizer = optimizer_from(args)
    plan = _plan(args, optimizer.kind)
    net = with_augment(load_net(args.spec, args), args)

    from netc.runtime.data.sources import read_training
    from netc.runtime.training.folder import RunFolder

    folder = RunFolder(Path(args.output), args.checkpoint_every)
    ranks.first(lambda: folder.check_free(args.resume, args.overwrite))
    if args.weights and folder.holds(Path(args.weights)):
        raise UsageError(f"-o {args.output} would overwrite the weights that the run starts from")
    with ThreadPoolExecutor(1) as pool:
        # Unpacking the data takes about as long as loading the runtime.
        reading = pool.submit(read_training, args.data, args.val)
        from netc.runtime.training.learner import Learner

        weights = weights_from(net, args, quiet=True)
        learner = Learner(
            net, weights, optimizer, frozen_from(net, args), args.seed, engine, ranks, args.cache
        )
        if args.labels:
            learner.metadata = learner.metadata.with_labels(
                args.labels, next(iter(net.outputs.values())).shape
            )
        data, val = learner.data_sets(*reading.result(), args.holdout)
    if args.epochs is None:
        plan = replace(plan, epochs=learner.usual_epochs(data, plan))
    loop = learner.loop(data, val, plan)
    with ExitStack() as stack:
        ranks.first(lambda: stack.enter_context(folder.locked()))
        learner.attach(loop, val, folder, args.resume, args.overwrite)
        if ranks.rank:
            learner.precompute()
            return _follow(loop)
        _introduce(learner, loop, val)
        learner.precompute(_say)
        return _train(learner, loop, val, folder, args)


def _batch(text: str) -> int | str:
    return text if text == "full" else count(text)


def _plan(args: argparse.Namespace, optimizer: str) -> Plan:
    if args.val and args.holdout is not None:
        raise UsageError("give either --val or --holdout")
    if (args.holdout or 0) >= 1:
        raise UsageError("--holdout is a share of the data below 1, such as 0.1")
    options = {field.name: getattr(args, field.name) for field in fields(Plan)}
    options["epochs"] = args.epochs or Plan.epochs
    options["lr"] = default_lr(optimizer) if args.lr is None else args.lr
    try:
        return Plan(**options)
    except NetcError as error:
        raise UsageError(error.message, error.help) from None


def _say(text: str) -> None:
    print(printable(text), file=sys.stderr)


def _introduce(learner: Learner, loop: Loop, val: Dataset | None) -> None:
    from netc.runtime.weights.loading import weight_bytes

    data, needs = loop.data, learner.needs
    parameters = counted(weight_bytes(learner.net, learner.trained) // 4, "parameter")
    checking = f", validating on {len(val):,}" if val else ""
    if loop.ranks.size > 1:
        checking += f", with {loop.ranks.size} ranks of {counted(learner.engine.threads or 1, 'thread')}"
    _say(f"training {parameters} of {learner.net.name} on {counted(len(data), 'example')}{checking}")
    if data.groups is not None:
        _say("note: padding would change this net's loss, so each batch holds sequences of one length")
    if data.labels is not None and 1 < (used := int(data.labels.max()) + 1) < (needs.class_count or 0):
        option = needs.setting_for(used)
        _say(
            f"note: the data has {used} of the net's {needs.class_count} classes"
            + f"; try {option}" * bool(option)
        )
    if steps := len(loop.progress.losses):
        _say(f"resuming after {counted(steps, 'step')}")


def _follow(loop: Loop) -> int:
    """The part of the ranks after the first, which leave the files and the exit status to it."""
    from netc.runtime.training.interrupts import Interrupted
    from netc.runtime.training.loop import Diverged, Watcher

    with suppress(Interrupted, Diverged):
        loop.run(Watcher())
    return 0


def _train(
    learner: Learner, loop: Loop, val: Dataset | None, folder: RunFolder, args: argparse.Namespace
) -> int:
    from netc.runtime.training.interrupts import Interrupted
    from netc.runtime.training.loop import Diverged
    from netc.views.report_text import metrics_line
    from netc.views.training_progress import watching

    try:
        with watching(loop) as watcher:
            loop.run(watcher)
    except Interrupted as stop:
        _say(
            f"stopped and saved after {counted(len(loop.progress.losses), 'step')}; add --resume to continue"
        )
        _write(_report(learner, loop, args, "The run was interrupted."), folder)
        return stop.status
    except Diverged as error:
        # With nothing to keep, the folder stays free for the next try.
        if folder.checkpoint.exists():
            _write(_report(learner, loop, args, f"The run failed: {error.message}."), folder)
        raise

    weights = learner.with_frozen(loop.kept_weights())
    learner.save_weights(folder.weights, weights)
    if loop.progress.best_weights:
        learner.save_weights(folder.last_weights, learner.with_frozen(loop.last_weights()))
    learner.save_model(folder.model, weights)

    outcome = f"trained for {counted(loop.progress.epochs, 'epoch')}"
    if loop.progress.epochs < loop.plan.epochs:
        outcome = f"stopped early after {counted(loop.progress.epochs, 'epoch')}"
    report = _report(learner, loop, args, f"{outcome.capitalize()}.")
    report.kept, report.scores = loop.kept_epoch, loop.kept_scores
    if val and report.scores is None:
        report.scores = learner.score(val, weights)
    elif not val and learner.needs.label:
        sample = replace(loop.data, rows=loop.data.rows[:: -(-len(loop.data) // _SAMPLE)])
        report.scores, report.scored_on = learner.score(sample, weights), "training"
    _write(report, folder)
    print(
        f"{outcome}; kept epoch {loop.kept_epoch}: {metrics_line(loop.progress.history[loop.kept_epoch - 1])}"
    )
    _say(f"wrote {folder.model}, {folder.weights.name} and {folder.report.name}")
    return 0


def _report(learner: Learner, loop: Loop, args: argparse.Namespace, outcome: str) -> Report:
    from netc.views.report import Report

    options = {"spec": args.spec, "set": [f"{name}={value}" for name, value in args.settings]}
    options |= {
        name: getattr(args, name)
        for name in ("data", "val", "holdout", "weights", "fresh", "freeze", "only", "augment")
    }
    options |= {
        "optimizer" if name == "kind" else name: value for name, value in asdict(learner.optimizer).items()
    }
    options |= asdict(loop.plan) | {"shuffle": "yes" if loop.plan.shuffle else "no"}
    shown = {
        name.replace("_", " "): ", ".join(value) if isinstance(value, list) else value
        for name, value in options.items()
        if value or name == "seed"
    }
    return Report(
        learner.net.name, outcome, loop.progress, loop.per_epoch, shown, classes=learner.metadata.labels
    )


def _write(report: Report, folder: RunFolder) -> None:
    with atomic(folder.report) as partial:
        # A folder's name may hold bytes that are no UTF-8.
        partial.write_text(report.html(), "utf-8", "replace")
