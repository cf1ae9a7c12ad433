"""A task's metrics, summed over batches. They do not depend on how the examples were batched."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from netc.runtime.inference.probabilities import Floats
from netc.spec.ir.task import Task

# A language model's matrix would take gigabytes, and nobody could read it.
MOST_CONFUSED_CLASSES = 1000


class Scores:
    def __init__(self) -> None:
        self.examples = 0
        # The part of the data that was scored.
        self.split = "all"
        self.names: Sequence[str] | None = None
        # For classes, and for one label: rows are the true classes, and columns the predicted ones.
        self.confusion: NDArray[np.int64] | None = None
        # For several labels: such a matrix for each, [labels, 2, 2].
        self.by_label: NDArray[np.int64] | None = None
        # Each term of the loss is a mean with a count of its own: its sums, then its counts.
        self._losses = np.zeros((2, 1))
        self._classes = self._counted = self._top1 = self._top5 = 0
        self._soft_targets = False

    @property
    def loss(self) -> float:
        sums, counts = self._losses
        return float((sums / np.maximum(counts, 1e-30)).sum())

    @property
    def accuracy(self) -> float | None:
        """For several labels, the mean of their accuracies."""
        return self._top1 / self._counted if self._counted and not self._soft_targets else None

    @property
    def top5(self) -> float | None:
        return self._top5 / self._counted if self._counted and self._classes >= 5 else None

    def figures(self) -> dict[str, float | None]:
        """What applies of `loss`, `accuracy` and `top5`. JSON has no NaN, so such a loss is None."""
        shares = {"accuracy": self.accuracy, "top5": self.top5}
        loss = self.loss if math.isfinite(self.loss) else None
        return {"loss": loss} | {name: share for name, share in shares.items() if share is not None}

    def per_class(self) -> list[dict[str, Any]] | None:
        """Precision, recall and F1 of each class or label. A share of nothing is 0, as in scikit-learn."""
        if self.confusion is not None:
            found, true, predicted = self.confusion.diagonal(), self.confusion.sum(1), self.confusion.sum(0)
        elif (counts := self.by_label) is not None:
            found, true, predicted = counts[:, 1, 1], counts[:, 1].sum(1), counts[:, :, 1].sum(1)
        else:
            return None
        return [
            {
                "class": name,
                "precision": right / max(said, 1),
                "recall": right / max(support, 1),
                "f1": 2 * right / max(said + support, 1),
                "support": support,
            }
            for name, right, support, said in zip(
                class_names(self.names, len(found)),
                found.tolist(),
                true.tolist(),
                predicted.tolist(),
                strict=True,
            )
        ]

    def as_dict(self) -> dict[str, Any]:
        """What `netc eval --format json` prints."""
        always = {
            "loss": None,
            "accuracy": None,
            "top5": None,
            "examples": self.examples,
            "split": self.split,
        }
        confusion = None if self.confusion is None else self.confusion.tolist()
        return (
            always
            | self.figures()
            | {
                "classes": self.names and list(self.names),
                "confusion": confusion,
                "per_class": self.per_class(),
            }
        )

    def add(self, other: Scores) -> None:
        """Takes in the scores of other examples."""
        self.examples += other.examples
        self._losses = self._losses + other._losses
        self._classes = max(self._classes, other._classes)
        self._counted += other._counted
        self._top1 += other._top1
        self._top5 += other._top5
        self._soft_targets |= other._soft_targets
        self._add_counts(other.confusion, other.by_label)

    def add_loss(self, means: ArrayLike, counts: ArrayLike) -> None:
        weights = np.atleast_1d(np.asarray(counts, np.float64))
        self._losses = self._losses + np.stack([np.asarray(means) * weights, weights])

    def add_predictions(self, task: Task, logits: Floats, target: NDArray[Any]) -> None:
        """`logits` is [M, classes or labels]. `target` has the same shape, or is [M] for classes' numbers."""
        if task.kind == "labels":
            self._add_labels(logits, target, task.ignore)
        elif task.indices:
            counted = target != task.ignore
            self._add_classes(logits[counted], target[counted])
        else:
            self._add_classes(logits, target.argmax(1))

    def _add_classes(self, logits: Floats, labels: NDArray[np.int64]) -> None:
        self._classes = classes = logits.shape[1]
        right = np.take_along_axis(logits, labels[:, None], 1)
        # A tie goes to the first class, so a net that says nothing is not always right; nor is NaN.
        beaten = (logits < right) | ((logits == right) & (np.arange(classes) >= labels[:, None]))
        ahead = np.where(np.isnan(right[:, 0]), np.inf, classes - beaten.sum(1))
        self._counted += len(labels)
        self._top1 += int((ahead < 1).sum())
        self._top5 += int((ahead < 5).sum())
        if classes <= MOST_CONFUSED_CLASSES:
            if self.confusion is None:
                self.confusion = np.zeros((classes, classes), np.int64)
            np.add.at(self.confusion, (labels, logits.argmax(1)), 1)

    def _add_labels(self, logits: Floats, target: NDArray[Any], ignore: int | None) -> None:
        counted = target != ignore
        self._soft_targets |= bool((counted & (target != 0) & (target != 1)).any())
        said = logits > 0
        counts = np.array(
            [[((target == true) & (said == word)).sum(0) for word in (0, 1)] for true in (0, 1)]
        )
        self._counted += int(counted.sum())
        self._top1 += int((counted & (said == target) & ~np.isnan(logits)).sum())
        if logits.shape[1] == 1:
            self._add_counts(counts[..., 0], None)
        else:
            self._add_counts(None, np.moveaxis(counts, -1, 0))

    def _add_counts(self, confusion: NDArray[np.int64] | None, by_label: NDArray[np.int64] | None) -> None:
        if self._soft_targets:
            self.confusion = self.by_label = None
            return
        if confusion is not None:
            self.confusion = confusion + (0 if self.confusion is None else self.confusion)
        if by_label is not None:
            self.by_label = by_label + (0 if self.by_label is None else self.by_label)


def class_names(classes: Sequence[str] | None, count: int) -> Sequence[str]:
    return classes if classes and len(classes) == count else [str(index) for index in range(count)]
