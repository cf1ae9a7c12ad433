"""A model's outputs for some examples, with what is needed to read them."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from netc.runtime.inference.probabilities import class_probabilities
from netc.runtime.inference.writers import writer_for
from netc.runtime.schema.preprocessing import Preprocessing
from netc.spec.ir.task import Task
from netc.spec.support.errors import NetcError
from netc.spec.support.options import option

# Each output for all examples. Photos that were taken at their own sizes give a list.
Outputs: TypeAlias = Mapping[str, np.ndarray | list[np.ndarray]]


@dataclass(frozen=True)
class Predictions:
    outputs: Outputs
    task: Task
    labels: Sequence[str] | None = None
    # The photos, if that is what the examples were.
    files: list[Path] | None = None
    # The real steps of each example, where the task's output is padded.
    lengths: np.ndarray | None = None
    preprocessing: Preprocessing | None = None

    @property
    def has_classes(self) -> bool:
        """Whether each example has one row of classes or labels."""
        y = self.outputs[self.task.output]
        is_array = isinstance(y, np.ndarray) and y.ndim > 0 and y.dtype.kind == "f"
        return self.task.kind != "values" and is_array and set(self.task.positions(np.shape(y))) <= {1}

    def as_classifier(self) -> Predictions:
        y = self.outputs[self.task.output]
        return replace(self, task=self.task.as_classifier(y.shape)) if isinstance(y, np.ndarray) else self

    def probabilities(self, example: int) -> np.ndarray:
        """One example's, as [..., classes or labels], without padding."""
        y = self.outputs[self.task.output][example]
        if np.isnan(y).any():
            raise NetcError(f"the model's `{self.task.output}` holds NaN", "its weights may have diverged")
        found = class_probabilities(self.task, np.asarray(y)[None])[0]
        return np.asarray(found if self.lengths is None else found[: self.lengths[example]])

    def label(self, index: int, count: int) -> str | None:
        return self.labels[index] if self.labels and len(self.labels) == count else None

    def top(self, count: int = 5) -> list[dict[str, Any]]:
        """Each example's likeliest classes, as `netc run --format json` gives them."""
        ranked = self.as_classifier()
        y = self.outputs[self.task.output]
        if not ranked.has_classes:
            raise NetcError(
                f"{option('top')} needs a classifier, and `{self.task.output}` holds no row of classes"
            )
        results = []
        for example in range(len(y)):
            row = ranked.probabilities(example).ravel()
            guesses = [
                {"index": int(i), "label": self.label(i, len(row)), "probability": float(row[i])}
                for i in np.argsort(-row, kind="stable")[:count]
            ]
            results.append(self.key(example) | {"top": guesses})
        return results

    def save(self, path: str | os.PathLike[str], top: int | None = None) -> None:
        """By the name: .npz, .json, .csv, or a folder of PNG masks. JSON takes the `top` classes if asked."""
        writer_for(path)(self, Path(path), top)

    def key(self, example: int) -> dict[str, Any]:
        """What an example goes by: its file, or its number."""
        named = self.files and len(self.files) == len(self.outputs[self.task.output])
        return {"file": str(self.files[example])} if self.files and named else {"example": example}

    def as_json(self) -> Any:
        """The outputs as lists: by photo for photos, and else by name."""
        lists = {name: _listed(rows) for name, rows in self.outputs.items()}
        count = len(self.files or ())
        if count and all(isinstance(rows, list) and len(rows) == count for rows in lists.values()):
            return [
                self.key(i) | {"outputs": {name: rows[i] for name, rows in lists.items()}}
                for i in range(count)
            ]
        return lists


def _listed(rows: np.ndarray | list[np.ndarray]) -> Any:
    if isinstance(rows, list):
        return list(map(_listed, rows))
    # JSON has no NaN or infinity.
    return np.where(np.isfinite(rows), rows.astype(object), np.array(None)).tolist()
