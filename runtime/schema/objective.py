"""Which output a net's loss compares with which target. It is what accuracy is measured on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netc.spec.ir.net import CheckedNet

LOSSES = ("cross_entropy", "binary_cross_entropy", "mse", "mae")
Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Objective:
    loss: str
    output: str
    target: str
    ignore: int | None = None
    smoothing: float = 0
    # The output is the softmax or sigmoid of what the loss reads. None if a foreign file does not say.
    probabilities: bool | None = False

    def prediction(self, output: NDArray[Any]) -> Floats:
        """For the entropies, log-probabilities with the classes on the last axis; else the output itself."""
        values = output.astype(np.float64)
        if self.loss == "cross_entropy":
            values = np.moveaxis(values, 1, -1) if values.ndim == 4 else values
        elif self.loss == "binary_cross_entropy":
            values = np.stack([1 - values if self.probabilities else np.zeros_like(values), values], -1)
        else:
            return values
        if self.probabilities or (self.probabilities is None and are_probabilities(values)):
            return np.log(np.maximum(values, np.finfo(np.float32).tiny))
        values -= values.max(-1, keepdims=True)
        return np.asarray(values - np.log(np.exp(values).sum(-1, keepdims=True)))

    def average(self, predictions: list[Floats]) -> Floats:
        """An ensemble's prediction: the mean of the probabilities, or of the outputs."""
        if len(predictions) == 1:
            return predictions[0]
        if self.loss in ("mse", "mae"):
            return np.asarray(np.mean(predictions, 0))
        return np.asarray(np.logaddexp.reduce(predictions, 0) - np.log(len(predictions)))

    def counted(self, target: NDArray[Any]) -> NDArray[np.bool_]:
        """Which targets the loss averages over."""
        return np.ones(target.shape, bool) if self.ignore is None else np.asarray(target != self.ignore)

    def losses(self, prediction: Floats, target: NDArray[Any]) -> Floats:
        """The loss at each target that counts. A model file holds no loss, so it is worked out here."""
        if self.loss == "cross_entropy":
            counted = self.counted(target)
            rows = prediction[counted]
            right = rows[np.arange(len(rows)), target[counted]]
            return np.asarray(-(1 - self.smoothing) * right - self.smoothing * rows.mean(-1))
        if self.loss == "binary_cross_entropy":
            return np.ravel(-target * prediction[..., 1] - (1 - target) * prediction[..., 0])
        return np.ravel(np.abs(prediction - target) ** (2 if self.loss == "mse" else 1))


def are_probabilities(rows: NDArray[Any]) -> bool:
    return bool(rows.min() >= 0 and np.allclose(rows.sum(-1), 1, atol=1e-3))


def objective_of(net: CheckedNet) -> Objective | None:
    """The first loss layer that reads an output and a target, with preference for a classifier's."""
    layers = [step for step in net.root.walk() if step.kind == "layer"]
    given = {value: name for name, value in (net.inputs | net.targets).items()}
    outputs = {value: name for name, value in net.outputs.items()}
    squashed = {
        (step.inputs[0], loss): outputs[step.outputs[0]]
        for step in layers
        for title, loss in (("softmax", LOSSES[0]), ("sigmoid", LOSSES[1]))
        if step.title == title and step.outputs[0] in outputs
    }
    found = []
    for step in layers:
        if step.title in LOSSES and step.inputs[1] in given:
            direct = outputs.get(step.inputs[0])
            if output := direct or squashed.get((step.inputs[0], step.title)):
                ignore, smoothing = (
                    getattr(step.settings, "ignore", None),
                    getattr(step.settings, "smoothing", 0),
                )
                found.append(
                    Objective(step.title, output, given[step.inputs[1]], ignore, smoothing, not direct)
                )
    return min(found, key=lambda objective: LOSSES.index(objective.loss), default=None)
