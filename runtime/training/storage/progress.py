"""How far a run has come. With the stepper's state, it is all that a checkpoint holds."""

from array import array
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

# One line of metrics.jsonl.
Metrics = dict[str, Any]
# Weights, statistics or optimizer state, by name.
State = dict[str, NDArray[np.float32]]


@dataclass
class Progress:
    # One entry for each finished epoch.
    history: list[Metrics] = field(default_factory=list)
    # The loss of each step.
    losses: "array[float]" = field(default_factory=lambda: array("f"))
    # The epoch under way: its batches done, the sum and count of their loss, and their time.
    batches: int = 0
    loss_sum: float = 0
    loss_count: float = 0
    seconds: float = 0
    # The epoch that validated best (0 if none), and its weights unless the last ones are to be kept.
    best_epoch: int = 0
    best_weights: State = field(default_factory=dict)

    @property
    def epochs(self) -> int:
        return len(self.history)

    def finish_epoch(self, metrics: Metrics) -> None:
        self.history.append(metrics)
        self.batches, self.loss_sum, self.loss_count, self.seconds = 0, 0, 0, 0
