"""What a run is asked to do: its length, its batches and its learning rate at each step."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Literal

from netc.spec.support.options import OptionError, option

SCHEDULES = ("constant", "step", "exponential", "cosine")
KEEPS = ("accuracy", "loss", "last")
USUAL_EPOCHS = 10


def default_lr(optimizer: str) -> float:
    """PyTorch's."""
    return 1e-2 if optimizer == "rmsprop" else 1e-3


def check_number(name: str, value: float | None, above: float = -1, below: float = math.inf) -> None:
    """Refuses all but None and the numbers, 0 or more, that lie between the bounds."""
    if value is not None and not (isinstance(value, Real) and value >= 0 and above < value < below):
        wanted = (
            ", 0 or more" if above < 0 else f" above {above}" + f" and below {below}" * (below < math.inf)
        )
        raise OptionError(f"{name} must be a number{wanted}, not {value!r}")


@dataclass(frozen=True)
class FitOptions:
    """The fields are the options of `netc train` with the same names."""

    # None leaves it to the net and the data.
    epochs: int | None = None
    batch: int | Literal["full"] = 64
    lr: float = 1e-3
    schedule: str = "constant"
    warmup: float = 0
    lr_decay: float | None = None
    lr_every: int | None = None
    shuffle: bool = True
    holdout: float | None = None
    keep: str | None = None
    patience: int | None = None

    def __post_init__(self) -> None:
        for name in ("epochs", "batch", "lr_every", "patience"):
            value = getattr(self, name)
            unset = value == "full" if name == "batch" else value is None
            if not unset and not (isinstance(value, Integral) and int(value) > 0):
                raise OptionError(f"{name} must be a whole number above 0, not {value!r}")
        for name in ("lr", "warmup", "lr_decay"):
            check_number(name, getattr(self, name))
        if self.holdout is not None and not (isinstance(self.holdout, Real) and 0 <= self.holdout < 1):
            raise OptionError(
                f"{option('holdout')} is a share of the data below 1, such as 0.1, not {self.holdout!r}"
            )
        if self.schedule not in SCHEDULES:
            raise OptionError(
                f"there is no schedule {self.schedule!r}", f"choose from {', '.join(SCHEDULES)}"
            )
        if self.keep not in (None, *KEEPS):
            raise OptionError(f"cannot keep {self.keep!r}", f"choose from {', '.join(KEEPS)}")
        if self.lr_decay is not None and self.schedule not in ("step", "exponential"):
            raise OptionError(f"{option('lr_decay')} goes with {option('schedule')} step or exponential")
        if (self.lr_decay or 0) > 1:
            raise OptionError(
                f"{option('lr_decay')} is a factor of at most 1, such as 0.1, not {self.lr_decay:g}"
            )
        if self.lr_every is not None and self.schedule != "step":
            raise OptionError(f"{option('lr_every')} goes with {option('schedule', 'step')}")
        if self.warmup > (epochs := self.epochs or USUAL_EPOCHS):
            raise OptionError(
                f"a warm-up of {self.warmup:g} epochs does not fit into a run of {epochs}",
                f"{option('warmup')} counts epochs, and may be a fraction such as 0.5",
            )

    @property
    def picks_epoch(self) -> bool:
        """Whether validation decides which weights are kept, or when the run stops."""
        return self.keep != "last" or self.patience is not None

    @property
    def extendable(self) -> bool:
        """Whether a longer run would have begun with the same steps."""
        return self.schedule != "cosine" and not (self.schedule == "step" and self.lr_every is None)

    def rate(self, done: int, per_epoch: int, epochs: int) -> float:
        """The learning rate of the step that follows `done` steps."""
        warm = round(self.warmup * per_epoch)
        epoch = done // per_epoch
        factor = 1.0
        if self.schedule == "step":
            every = self.lr_every or math.ceil(epochs / 3)
            factor = (0.1 if self.lr_decay is None else self.lr_decay) ** (epoch // every)
        elif self.schedule == "exponential":
            factor = (0.95 if self.lr_decay is None else self.lr_decay) ** epoch
        elif self.schedule == "cosine" and done >= warm:
            factor = (1 + math.cos(math.pi * (done - warm) / (epochs * per_epoch - warm))) / 2
        return self.lr * factor * ((done + 1) / warm if done < warm else 1)
