"""What a run tells its user: what it understood of the data, its progress, how it ended, and its report."""

import math
import sys
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import asdict

from netc.runtime.training.fit import Fit
from netc.runtime.training.interrupts import Interrupted
from netc.runtime.training.loop import Diverged, Loop, Watcher
from netc.runtime.training.run import Run
from netc.runtime.training.storage.checkpoint import Checkpoint
from netc.runtime.training.storage.folder import RunFolder
from netc.spec.diagnostics.render import printable
from netc.spec.ir.dims import show
from netc.spec.support.files import atomic
from netc.spec.support.options import option
from netc.views.text import counted
from netc.views.training.progress import watching
from netc.views.training.report import Report

_SHOWN_CLASSES = 10


class RunView:
    """`given` holds the options, by name, that the run itself does not know."""

    def __init__(self, run: Run, given: Mapping[str, object], folder: RunFolder | None, quiet: bool) -> None:
        self._run, self._given, self._quiet = run, given, quiet
        # The first rank writes the files.
        self._folder = None if run.setup.ranks.rank else folder

    def say(self, text: str) -> None:
        if not self._quiet:
            print(printable(text), file=sys.stderr)

    def introduce(self, saved: Checkpoint | None) -> None:
        for line in _understood(self._run):
            self.say(line)
        if saved and saved.progress.losses:
            self.say(f"resuming after {counted(len(saved.progress.losses), 'step')}")

    def follow(self, fit: Fit) -> str:
        """Runs the loop, and writes what comes of it. Gives a sentence on how it ended."""
        loop, folder = fit.loop, self._folder
        try:
            with nullcontext(Watcher()) if self._quiet else watching(loop) as watcher:
                loop.train(watcher)
        except (Interrupted, Diverged) as stop:
            # With nothing to keep, the folder stays as it was.
            if folder and folder.has_checkpoint:
                failed = isinstance(stop, Diverged) and f"The run failed: {stop.message}."
                _write(self._report(loop, failed or "The run was interrupted."), folder)
            if folder and isinstance(stop, Interrupted):
                steps = counted(len(loop.progress.losses), "step")
                self.say(f"stopped and saved after {steps}; add {option('resume', True)} to continue")
            raise
        epochs = counted(loop.progress.epochs, "epoch")
        outcome = (
            f"stopped early after {epochs}"
            if loop.progress.epochs < self._run.epochs
            else f"trained for {epochs}"
        )
        if folder:
            fit.save_results()
            report = self._report(loop, f"{outcome.capitalize()}.")
            report.kept, report.scores = loop.kept_epoch, fit.kept_scores()
            report.scored_on = {"": "training", "test": "test"}.get(self._run.val_source, "validation")
            _write(report, folder)
            self.say(f"wrote {folder.model}, {folder.weights.name} and {folder.report.name}")
        return outcome

    def _report(self, loop: Loop, outcome: str) -> Report:
        run, setup = self._run, self._run.setup
        options = {"set": [f"{name}={value}" for name, value in setup.net.settings.items()], **self._given}
        options |= {
            "optimizer" if name == "kind" else name: value for name, value in asdict(setup.optimizer).items()
        }
        options |= asdict(run.options) | {
            "epochs": run.epochs,
            "shuffle": "yes" if run.options.shuffle else "no",
        }
        shown = {
            name.replace("_", " "): ", ".join(value) if isinstance(value, list) else value
            for name, value in options.items()
            if value
        }
        return Report(
            setup.net.name,
            outcome,
            loop.progress,
            loop.per_epoch,
            shown | {"seed": setup.seed},
            classes=run.metadata.labels,
        )


def _write(report: Report, folder: RunFolder) -> None:
    with atomic(folder.report) as partial:
        # A folder's name may hold bytes that are no UTF-8.
        partial.write_text(report.html(), "utf-8", "replace")


def _understood(run: Run) -> Iterator[str]:
    setup, data, net = run.setup, run.data, run.setup.net
    parameters = counted(sum(math.prod(net.weight(name).shape) for name in setup.trained), "parameter")
    line = f"training {parameters} of {net.name} on {counted(len(data), 'example')}"
    if run.val:
        source = {"holdout": " held out of them", "test": " of the test set, which picks no epoch"}
        line += f", validating on {len(run.val):,}{source.get(run.val_source, '')}"
    if setup.ranks.size > 1:
        line += f", with {setup.ranks.size} ranks of {counted(setup.engine.thread_count, 'thread')}"
    yield line + "; the test set is left for `netc eval`" * run.spares_test
    for name, scaling in run.metadata.scaling.items():
        if name in net.inputs or scaling.kind != "numbers":
            yield f"  {name} {show((net.inputs | net.targets)[name].shape)}: {scaling}"
    yield f"  {net.task.output}: {_task_text(run)}"
    if data.groups is not None:
        yield "  the net takes no lengths, so each batch holds sequences of one length"
    needs = setup.needs(run.metadata)
    if data.strata is not None and 1 < (used := int(data.strata.max()) + 1) < (needs.class_count or 0):
        cure = needs.setting_for(used)
        yield f"note: the data has {used} of the net's {needs.class_count} classes" + f"; try {cure}" * bool(
            cure
        )


def _task_text(run: Run) -> str:
    net, names = run.setup.net, run.metadata.labels or ()
    task, shape = net.task, net.outputs[net.task.output].shape
    width = task.width(shape)
    text = {
        "classes": f"one of {width} classes",
        "labels": f"{width} labels, each true or false",
        "values": "values",
    }[task.kind]
    if task.kind == "labels" and width == 1:
        text = "one of 2 classes"
    if task.kind != "values" and set(task.positions(shape)) - {1}:
        text += " for each step" if len(task.positions(shape)) == 1 else " for each pixel"
    listed = ", ".join(names[:_SHOWN_CLASSES]) + ", ..." * (len(names) > _SHOWN_CLASSES)
    return f"{text} ({listed})" if names else text
