"""Loss, accuracy and the confusion matrix, summed over batches."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netc.runtime.schema.objective import Floats, Objective

# A language model's matrix would take gigabytes, and nobody could read it.
MOST_CONFUSED_CLASSES = 1000


class Scores:
    def __init__(self) -> None:
        self.examples = 0
        self.classes = 0
        # Rows are the true classes, and columns the predicted ones.
        self.confusion: NDArray[np.int64] | None = None
        self._loss_sum = self._loss_count = 0.0
        self._labels = self._top1 = self._top5 = 0
        self._soft_targets = False

    @property
    def loss(self) -> float:
        return self._loss_sum / self._loss_count if self._loss_count else 0.0

    @property
    def accuracy(self) -> float | None:
        return self._top1 / self._labels if self._labels else None

    @property
    def top5(self) -> float | None:
        return self._top5 / self._labels if self._labels and self.classes >= 5 else None

    def figures(self) -> dict[str, float | None]:
        """What applies of `loss`, `accuracy` and `top5`. JSON has no NaN, so such a loss is None."""
        shares = {"accuracy": self.accuracy, "top5": self.top5}
        loss = self.loss if math.isfinite(self.loss) else None
        return {"loss": loss} | {name: share for name, share in shares.items() if share is not None}

    def add(self, other: "Scores") -> None:
        """Takes in the scores of other examples."""
        self.add_loss(other.loss, other._loss_count)
        self.classes = max(self.classes, other.classes)
        self._labels += other._labels
        self._top1 += other._top1
        self._top5 += other._top5
        if other.confusion is not None:
            self.confusion = other.confusion + (0 if self.confusion is None else self.confusion)
        if self._soft_targets or other._soft_targets:
            self._soft_targets, self._labels, self.confusion = True, 0, None

    def add_loss(self, mean: float, count: float) -> None:
        self._loss_sum += mean * count
        self._loss_count += count

    def add_predictions(self, objective: Objective, prediction: Floats, target: NDArray[Any]) -> None:
        if objective.loss == "binary_cross_entropy" and not np.isin(target, (0, 1)).all():
            self._soft_targets, self._labels, self.confusion = True, 0, None
        if objective.loss in ("mse", "mae") or self._soft_targets:
            return
        counted = objective.counted(target)
        rows, labels = prediction[counted], target[counted].astype(np.int64)
        self.classes = classes = rows.shape[-1]
        right = np.take_along_axis(rows, labels[:, None], 1)
        # A tie goes to the first class, so a net that says nothing is not always right; nor is NaN.
        beaten = (rows < right) | ((rows == right) & (np.arange(classes) >= labels[:, None]))
        ahead = np.where(np.isnan(right[:, 0]), np.inf, classes - beaten.sum(1))
        self._labels += len(labels)
        self._top1 += int((ahead < 1).sum())
        self._top5 += int((ahead < 5).sum())
        if classes <= MOST_CONFUSED_CLASSES:
            if self.confusion is None:
                self.confusion = np.zeros((classes, classes), np.int64)
            np.add.at(self.confusion, (labels, rows.argmax(1)), 1)
