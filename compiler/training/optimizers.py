"""The optimizers, as graphs. Formulas and defaults are PyTorch's."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, get_args

from netc.spec.diagnostics.suggest import did_you_mean
from netc.spec.ir.graph import Value
from netc.spec.ir.primitives.elementwise import binary, cast, unary
from netc.spec.support.errors import NetcError

Kind = Literal["sgd", "momentum", "rmsprop", "adam", "adamw"]
KINDS: tuple[str, ...] = get_args(Kind)

_MOMENTUM = 0.9
_RMSPROP_DECAY = 0.99
_BETAS = (0.9, 0.999)
_EPSILON = 1e-8
_ADAMW_DECAY = 0.01
# Each state is a decaying sum, of gradients or of their squares. Leaving out the factor that makes it
# an average saves a pass over every weight; the update's scalars make up for it.
_SLOTS = {"sgd": (), "momentum": ("sum",), "rmsprop": ("squares",), "adam": ("sum", "squares")}
# The slot of the moving average.
AVERAGE = "ema"
# Until it reaches its own decay, the average covers about the last 1 / _WARM_UP of the steps so far.
_WARM_UP = 9


@dataclass(frozen=True)
class Optimizer:
    kind: Kind = "adam"
    # None is PyTorch's default: 0.01 for adamw, else 0.
    weight_decay: float | None = None
    # The largest norm that all gradients together may have.
    clip: float | None = None
    # The decay of an exponential moving average of the weights and the running statistics.
    ema: float | None = None
    nesterov: bool = False

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            help = did_you_mean(str(self.kind), KINDS) or f"there are {', '.join(KINDS)}"
            raise NetcError(f"there is no optimizer `{self.kind}`", help)
        if self.nesterov and self.kind != "momentum":
            raise NetcError("Nesterov's method needs the `momentum` optimizer")
        for name, holds, wanted in (
            ("weight_decay", 0 <= (self.weight_decay or 0) < math.inf, "0 or more"),
            ("clip", self.clip is None or 0 < self.clip < math.inf, "positive"),
            ("ema", 0 <= (self.ema or 0) < 1, "at least 0 and below 1"),
        ):
            if not holds:
                raise NetcError(f"`{name}` must be {wanted}, not {getattr(self, name)}")

    @property
    def slots(self) -> tuple[str, ...]:
        """The names of the tensors kept for each weight, which may all start as zeros."""
        slots = _SLOTS[self.kind.removesuffix("w")]
        return slots if self.ema is None else (*slots, AVERAGE)

    def clipping(self, squares: Value) -> Value:
        """The factor that brings gradients with this sum of squares within the largest norm."""
        assert self.clip is not None
        return binary("Min", self.clip / (unary("Sqrt", squares) + 1e-6), 1)

    def update(
        self, weight: Value, gradient: Value, state: Mapping[str, Value], step: Value, lr: Value
    ) -> tuple[Value, dict[str, Value]]:
        """The next weight and state, element by element. `step` counts from 1."""
        g, new = gradient, {}
        if self.kind == "adamw":
            weight = weight * (1 - lr * (_ADAMW_DECAY if self.weight_decay is None else self.weight_decay))
        elif self.weight_decay:
            g = g + weight * self.weight_decay
        if self.kind == "sgd":
            change = g * lr
        elif self.kind == "momentum":
            new["sum"] = state["sum"] * _MOMENTUM + g
            change = (g + new["sum"] * _MOMENTUM if self.nesterov else new["sum"]) * lr
        elif self.kind == "rmsprop":
            new["squares"] = state["squares"] * _RMSPROP_DECAY + g * g
            scale = math.sqrt(1 - _RMSPROP_DECAY)
            change = g / (unary("Sqrt", new["squares"]) + _EPSILON / scale) * (lr / scale)
        else:
            new["sum"] = state["sum"] * _BETAS[0] + g
            new["squares"] = state["squares"] * _BETAS[1] + g * g
            to_mean, to_square = (_to_average(beta, step) for beta in _BETAS)
            root = unary("Sqrt", to_square)
            change = new["sum"] / (unary("Sqrt", new["squares"]) + _EPSILON / root) * (lr * to_mean / root)
        weight = weight - change
        if self.ema is not None:
            new[AVERAGE] = self.averaged(state[AVERAGE], weight, step)
        return weight, new

    def averaged(self, average: Value, new: Value, step: Value) -> Value:
        """The next moving average. Step 1 replaces it whole, so it has no bias toward the initial weights."""
        assert self.ema is not None
        rate = binary("Max", _WARM_UP / (cast(step) + (_WARM_UP - 1)), 1 - self.ema)
        return average + (new - average) * rate


def _to_average(beta: float, step: Value) -> Value:
    """(1 - beta) / (1 - beta ** step): Adam's bias correction, on a decaying sum."""
    # In float32, 1 - 0.999 ** step loses four digits at first. This form of it loses none.
    half = unary("Tanh", cast(step) * (-math.log(beta) / 2))
    return (1 + half) / half * ((1 - beta) / 2)
