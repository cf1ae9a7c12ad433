"""What decides a run's result. A checkpoint is continued only by a run that agrees on all of it."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import asdict
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import numpy as np

from netc.runtime.data.dataset import Dataset, digest_of
from netc.runtime.training.storage.progress import State
from netc.spec.ir.fingerprint import fingerprint

if TYPE_CHECKING:
    from netc.runtime.training.run import Run

# The entry that holds the net's fingerprint.
SPEC = "the spec or its settings"
# The entry that says by which format's rules the data is read and split.
RULES = "rules"


def run_identity(run: Run, steps: int, present: Callable[[], State]) -> dict[str, Any]:
    """Options by their flags, and hashes of the rest. Paths play no part, so a run can be moved.

    A trainer that has made `steps` already starts from its `present` weights.
    """
    setup, initial = run.setup, run.setup.initial
    options = (
        asdict(run.options)
        | asdict(setup.optimizer)
        | {"optimizer": setup.optimizer.kind, "seed": setup.seed}
    )
    # Patience changes no step that has been taken, and the hashes of the data cover the holdout.
    del options["kind"], options["patience"], options["holdout"]
    options["epochs"] = None if run.options.extendable else run.epochs
    weights, drawn = (present(), set()) if steps else (initial, set(initial.drawn))
    scaling = sorted((name, way.effect) for name, way in run.metadata.scaling.items())
    return {f"--{name.replace('_', '-')}": value for name, value in options.items()} | {
        "netc": version("netc"),
        RULES: 1 if run.format1 else 2,
        SPEC: fingerprint(setup.net),
        "the weights' names or shapes": _hash(repr(sorted(initial.shapes.items()))),
        "the initial weights": _hash(repr([digest_of({n: weights[n]}) for n in weights if n not in drawn])),
        "the steps taken before the run": steps,
        "the frozen weights": _hash(repr(sorted(setup.frozen))),
        "the training data": _hash_data(run.data),
        "the scaling of the data": _hash(repr(scaling)),
        "the validation data": run.val and _hash_data(run.val),
    }


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _hash_data(data: Dataset) -> str:
    return _hash(data.digest() + digest_of({"rows": data.rows.astype(np.int64)}))
