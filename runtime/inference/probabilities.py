"""Between an output, its logits and its probabilities. The task says which of them the net gives."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from netc.spec.ir.task import Task

Floats = NDArray[np.float64]
_TINY = float(np.finfo(np.float32).tiny)


def logits(task: Task, output: NDArray[Any]) -> Floats:
    """What the loss read: the output without its final softmax or sigmoid."""
    values = output.astype(np.float64)
    if task.activation == "softmax":
        return np.log(np.maximum(values, _TINY))
    if task.activation == "sigmoid":
        return np.asarray(np.log(np.maximum(values, _TINY)) - np.log(np.maximum(1 - values, _TINY)))
    return values


def probabilities(task: Task, output: NDArray[Any]) -> Floats:
    """In the output's shape. For a task of classes or labels."""
    values = output.astype(np.float64)
    if task.activation in ("softmax", "sigmoid"):
        return values
    if task.kind == "labels":
        return np.exp(-np.logaddexp(0, -values))
    values = np.exp(values - values.max(task.axis, keepdims=True))
    return np.asarray(values / values.sum(task.axis, keepdims=True))


def classes_last(task: Task, array: NDArray[Any]) -> NDArray[Any]:
    """An array in the output's shape as [N, ..., classes or labels]."""
    return array[..., None] if task.axis is None else np.moveaxis(array, task.axis, -1)


def class_probabilities(task: Task, output: NDArray[Any]) -> Floats:
    """As [N, ..., classes or labels]. A single label counts as two classes."""
    found = classes_last(task, probabilities(task, output))
    return np.concatenate([1 - found, found], -1) if found.shape[-1] == 1 and task.kind == "labels" else found
