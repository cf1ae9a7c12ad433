"""Training, as Python sees it."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Literal

from netc.compiler.training.optimizers import Optimizer
from netc.compiler.transforms.augmentation import augmented
from netc.net import Net
from netc.runtime.backend.engine import Engine
from netc.runtime.data.binding import dataset_from
from netc.runtime.data.sources import Data, read_held_out, read_training
from netc.runtime.training.learner import Learner
from netc.runtime.training.loop import DIVERGED_HELP, Diverged, Watcher
from netc.runtime.training.plan import Plan, check_number, default_lr
from netc.runtime.training.progress import Metrics, State
from netc.runtime.weights.loading import Source, frozen_weights, load_weights
from netc.runtime.weights.names import Renames
from netc.spec.support.errors import NetcError
from netc.views.training_progress import watching


class Trainer:
    """Holds a net's weights and its optimizer's state. The arguments are the options of `netc train`."""

    def __init__(
        self,
        net: Net,
        weights: Source | None = None,
        optimizer: Literal["sgd", "momentum", "rmsprop", "adam", "adamw"] = "adam",
        lr: float | None = None,
        seed: int = 0,
        *,
        weight_decay: float | None = None,
        clip: float | None = None,
        ema: float | None = None,
        nesterov: bool = False,
        freeze: str | Iterable[str] = (),
        only: str | Iterable[str] = (),
        fresh: Iterable[str] = (),
        rename: Renames = (),
        augment: str | None = None,
        cache: bool = True,
        provider: str = "cpu",
        threads: int | None = None,
        precision: Literal["fp32", "tf32"] = "fp32",
        tune: bool = False,
    ) -> None:
        if not isinstance(net, Net):
            raise NetcError(
                "a Trainer takes a net", 'make one with netc.load("file.net") or netc.parse(text)'
            )
        # The learning rate. It may be changed between steps.
        self.lr = default_lr(optimizer) if lr is None else lr
        Plan(lr=self.lr, seed=seed)
        check_number("weight_decay", weight_decay)
        check_number("clip", clip, above=0)
        check_number("ema", ema, above=0, below=1)
        if nesterov and optimizer != "momentum":
            raise NetcError(f'nesterov goes with optimizer="momentum", not {optimizer!r}')
        checked = net.checked if augment is None else augmented(net.checked, augment)
        self._learner = Learner(
            checked,
            load_weights(checked, weights, seed=seed, fresh=fresh, rename=rename),
            Optimizer(optimizer, weight_decay, clip, ema, nesterov),
            frozen_weights(checked, *[[p] if isinstance(p, str) else list(p) for p in (freeze, only)]),
            seed,
            Engine(provider, threads, precision, tune),
            cache=cache,
        )
        self._best: State = {}

    @property
    def steps(self) -> int:
        """The updates made so far."""
        return self._learner.steps

    def step(self, arrays: Mapping[str, Any] | None = None, /, **named: Any) -> float:
        """One update on a batch of inputs and targets, as keywords or a dict. Gives the loss before it."""
        check_number("lr", self.lr)
        loss = self._learner.stepper.step(
            self._learner.signature.convert({**(arrays or {}), **named}), self.lr
        )
        if not math.isfinite(loss):
            raise Diverged(
                f"the loss became {loss} at step {self.steps + 1}; no weight was changed", DIVERGED_HELP
            )
        return loss

    def fit(
        self,
        data: Data,
        epochs: int = 10,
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
        keep: Literal["accuracy", "loss"] | None = None,
        quiet: bool = False,
    ) -> list[Metrics]:
        """Trains on from the present weights, and gives each epoch's line of metrics.jsonl.

        `data` and `val` are paths, as for `--data`, or dicts with an array for each input and target.
        """
        if val is not None and holdout is not None:
            raise NetcError("give either val or holdout")
        learner = self._learner
        plan = Plan(
            epochs,
            batch,
            self.lr,
            schedule,
            warmup,
            lr_decay,
            lr_every,
            shuffle,
            learner.seed,
            keep,
            patience,
        )
        loop = learner.loop(*learner.data_sets(*read_training(data, val), holdout), plan)
        learner.precompute()
        try:
            with nullcontext(Watcher()) if quiet else watching(loop) as watcher:
                loop.run(watcher)
        finally:
            self._best = loop.progress.best_weights
        return loop.progress.history

    def evaluate(self, data: Data) -> dict[str, float | None]:
        """The `loss` of the present weights and, for a classifier, `accuracy` and `top5`."""
        return self._learner.score(
            dataset_from(read_held_out(data), self._learner.needs), self.weights()
        ).figures()

    def weights(self, which: Literal["last", "best", "raw"] = "last") -> State:
        """Every weight and running statistic, in PyTorch's names and layouts.

        With `ema` they are the averages, unless "raw". "best" validated best in the last `fit`.
        """
        if which not in ("last", "best", "raw"):
            raise NetcError(f"there are no {which!r} weights", "choose from last, best, raw")
        if which != "best":
            weights = self._learner.weights(which == "last" and self._learner.optimizer.ema is not None)
        elif self._best:
            weights = self._learner.with_frozen(self._best)
        else:
            raise NetcError("no weights have been validated", "give `fit` a val or a holdout")
        # The frozen and the best ones are the trainer's own arrays, which the caller may change.
        return {name: values.copy() for name, values in weights.items()}

    def save(self, path: str | os.PathLike[str], which: Literal["last", "best", "raw"] = "last") -> None:
        """Writes a model (.onnx) or weights (.safetensors), with the class names and preprocessing."""
        if os.fspath(path).lower().endswith(".onnx"):
            self._learner.save_model(Path(path), self.weights(which))
        elif os.fspath(path).lower().endswith(".safetensors"):
            self._learner.save_weights(Path(path), self.weights(which))
        else:
            raise NetcError(f"cannot tell what to write to {path}", "end the name in .onnx or .safetensors")

    def __repr__(self) -> str:
        return f"<trainer of {self._learner.net.name}, {self._learner.optimizer.kind} at {self.lr:g}>"
