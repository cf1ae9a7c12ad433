"""Training, as Python sees it. `netc train` calls it too."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing
from numbers import Integral
from pathlib import Path
from typing import Any, Literal

from netc.compiler.training.optimizers import Kind
from netc.model import Model
from netc.net import Net, Patterns
from netc.runtime.backend.engine import Engine
from netc.runtime.backend.ranks import ALONE, Ranks
from netc.runtime.data.parts import Data, open_data
from netc.runtime.schema.labels import Labels
from netc.runtime.schema.metadata import DescribedWeights
from netc.runtime.training.fit import Fit
from netc.runtime.training.loop import Diverged, diverged_help
from netc.runtime.training.options import FitOptions, check_number, default_lr
from netc.runtime.training.run import Setup, prepare_run
from netc.runtime.training.state import TrainingState
from netc.runtime.training.storage.folder import RunFolder
from netc.runtime.training.storage.progress import Metrics, State
from netc.runtime.weights.loading import Source, save_weights
from netc.runtime.weights.renames import Renames
from netc.spec.support.errors import NetcError
from netc.spec.support.options import OptionError, option
from netc.training_graph import chosen_optimizer
from netc.views.training.run import RunView

Which = Literal["last", "best", "raw"]


class Trainer:
    """Holds a net's weights and its optimizer's state. The arguments are the options of `netc train`."""

    def __init__(
        self,
        net: Net,
        weights: Source | None = None,
        optimizer: Kind | None = None,
        lr: float | None = None,
        seed: int = 0,
        *,
        weight_decay: float | None = None,
        clip: float | None = None,
        ema: float | None = None,
        nesterov: bool = False,
        freeze: Patterns = (),
        only: Patterns = (),
        fresh: Iterable[str] = (),
        rename: Renames = (),
        drop: Iterable[str] = (),
        labels: Labels | None = None,
        normalize: str | None = None,
        augment: str | None = None,
        cache: bool = True,
        provider: str = "cpu",
        threads: int | None = None,
        precision: Literal["fp32", "tf32"] = "fp32",
        tune: bool = False,
        ranks: Ranks = ALONE,
    ) -> None:
        if not isinstance(net, Net):
            raise NetcError(
                "a Trainer takes a net", 'make one with netc.load("file.net") or netc.parse(text)'
            )
        method = chosen_optimizer(optimizer, weight_decay, clip, ema, nesterov)
        # The learning rate. It may be changed between steps.
        self.lr = default_lr(method.kind) if lr is None else lr
        check_number("lr", self.lr)
        if not (isinstance(seed, Integral) and 0 <= seed < 2**63):
            raise OptionError(f"the seed must be a whole number, 0 or more, not {seed!r}")
        engine = ranks.divide(Engine(provider, threads, precision, tune))
        engine.require_training()
        net = net.augmented(augment)
        initial, metadata = net._weights(weights, seed, fresh, rename, drop, labels, normalize)
        frozen = net._frozen(freeze, only)
        self._state: TrainingState = TrainingState(
            Setup(net.checked, initial, method, frozen, seed, engine, ranks, cache), metadata
        )
        self._best: State = {}
        self._source: str | os.PathLike[str] | None = (
            weights if isinstance(weights, str | os.PathLike) else net.file
        )
        # For a run's report.
        self._given: dict[str, object] = {
            "weights": self._source,
            "fresh": fresh,
            "freeze": freeze,
            "only": only,
            "augment": augment,
        }
        # The epoch whose weights the last `fit` kept, and a sentence on how it ended.
        self.kept_epoch: int = 0
        self.outcome: str = ""

    @property
    def steps(self) -> int:
        """The updates made so far."""
        return self._state.steps

    def step(self, arrays: Mapping[str, Any] | None = None, /, **named: Any) -> float:
        """One update on a batch of inputs and targets, as keywords or a dict. Gives the loss before it."""
        check_number("lr", self.lr)
        if self._state.setup.ranks.size > 1:
            raise NetcError("ranks share the batches of `fit`, and cannot take single steps")
        loss = self._state.step({**(arrays or {}), **named}, self.lr)
        if not math.isfinite(loss):
            raise Diverged(
                f"the loss became {loss} at step {self.steps + 1}; no weight was changed", diverged_help()
            )
        return loss

    def fit(
        self,
        data: Data,
        epochs: int | None = None,
        batch: int | Literal["full"] = 64,
        *,
        val: Data | None = None,
        holdout: float | None = None,
        shuffle: bool = True,
        schedule: str = "constant",
        warmup: float = 0,
        lr_decay: float | None = None,
        lr_every: int | None = None,
        patience: int | None = None,
        keep: Literal["accuracy", "loss", "last"] | None = None,
        out: str | os.PathLike[str] | None = None,
        resume: bool = False,
        overwrite: bool = False,
        checkpoint_every: float = 60,
        quiet: bool = False,
    ) -> list[Metrics]:
        """Trains on from the present weights, and gives each epoch's line of metrics.jsonl.

        `data` and `val` are paths, as for `--data`, or dicts with an array for each input and target.
        `out` is a folder for the model, the report and the checkpoint that `resume` continues from.
        """
        state, ranks = self._state, self._state.setup.ranks
        options = FitOptions(
            epochs, batch, self.lr, schedule, warmup, lr_decay, lr_every, shuffle, holdout, keep, patience
        )
        if val is not None and holdout is not None:
            raise OptionError(f"give either {option('val')} or {option('holdout')}")
        if out is None and (resume or overwrite):
            raise OptionError(f"{option('resume' if resume else 'overwrite')} needs {option('out')}")
        with ExitStack() as stack:
            folder, saved = None, None
            if out is not None:
                folder = stack.enter_context(
                    closing(RunFolder(Path(out), resume, overwrite, checkpoint_every))
                )
                saved = ranks.first(folder.saved_run)
                if self._source and folder.holds(Path(self._source)):
                    raise OptionError(
                        f"{option('out', out)} would overwrite the weights that the run starts from"
                    )
            parts = open_data(data, state.metadata.labels)
            held_out = None if val is None else open_data(val, state.metadata.labels, "the validation data")
            run = prepare_run(
                state.setup, state.metadata, parts, held_out, options, bool(saved and saved.format1)
            )
            origins = {"data": parts.origin, "val": held_out and held_out.origin}
            view = RunView(run, origins | self._given, folder, quiet or ranks.rank > 0)
            view.introduce(saved)
            fit = Fit(state, run, folder, saved, view.say)
            try:
                self.outcome = view.follow(fit)
            finally:
                self._best, self.kept_epoch = fit.loop.progress.best_weights, fit.loop.kept_epoch
        return fit.loop.progress.history

    def evaluate(self, data: Data, split: str | None = None) -> dict[str, Any]:
        """The present weights' `loss`, a classifier's `accuracy` and `top5`, and the `split` scored."""
        scores = self.model()._score(data, split, None)
        return scores.figures() | {"split": scores.split}

    def weights(self, which: Which = "last") -> State:
        """Every weight and running statistic, in PyTorch's names and layouts.

        With `ema` they are the averages, unless "raw". "best" validated best in the last `fit`.
        """
        if which not in ("last", "best", "raw"):
            raise NetcError(f"there are no {which!r} weights", "choose from last, best, raw")
        if which != "best":
            weights = self._state.weights(which == "last" and self._state.setup.optimizer.ema is not None)
        elif self._best:
            weights = self._state.with_backbone(self._best)
        else:
            raise NetcError("no weights have been validated", "give `fit` a val or a holdout")
        # The frozen and the best ones are the trainer's own arrays, which the caller may change.
        return DescribedWeights(
            {name: values.copy() for name, values in weights.items()}, self._state.metadata
        )

    def model(self, which: Which = "last") -> Model:
        """A model with a copy of these weights."""
        return Model([self._state.compiled(self.weights(which))])

    def save(self, path: str | os.PathLike[str], which: Which = "last") -> None:
        """Writes a model (.onnx) or weights (.safetensors), with the class names and preprocessing."""
        if os.fspath(path).lower().endswith(".onnx"):
            self._state.compiled(self.weights(which)).write_portable(path)
        elif os.fspath(path).lower().endswith(".safetensors"):
            save_weights(path, self.weights(which), self._state.metadata)
        else:
            raise NetcError(f"cannot tell what to write to {path}", "end the name in .onnx or .safetensors")

    def __repr__(self) -> str:
        setup = self._state.setup
        return f"<trainer of {setup.net.name}, {setup.optimizer.kind} at {self.lr:g}>"
