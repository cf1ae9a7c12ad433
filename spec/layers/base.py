"""What a layer is, and what it may ask of the checker."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import ClassVar, Protocol

from pydantic import BaseModel, ConfigDict

from netc.spec.diagnostics.diagnostic import WarningCode
from netc.spec.ir.dims import Dim, Shape
from netc.spec.ir.graph import Value
from netc.spec.ir.primitives.leaves import Init
from netc.spec.ir.task import Kind


class Loop(Protocol):
    """A scan whose cell is being applied."""

    def state(self, initial: Value) -> Value:
        """Stands for a state that starts as `initial`."""

    def item(self, sequence: Value) -> Value:
        """Stands for one step of a time-major sequence."""

    def close(
        self, new_states: Sequence[Value], outputs: Sequence[Value], reverse: bool, unroll: bool
    ) -> tuple[Sequence[Value], Sequence[Value]]:
        """The last states and the stacked outputs."""


class Site(Protocol):
    """One application of a layer."""

    @property
    def batch(self) -> Dim | None:
        """The symbolic size of the batch, if the net has one."""

    def weight(self, name: str, shape: Shape, init: Init) -> Value: ...

    def statistic(self, name: str, shape: Shape, init: Init) -> Value:
        """A running statistic, as earlier applications of a shared layer left it."""

    def update(self, name: str, value: Value) -> None: ...

    def uniform(self, shape: Shape) -> Value:
        """New random numbers in (0, 1) at every training step."""

    def require_range(self, x: Value, role: str, low: int, high: Dim, ignore: int | None = None) -> None: ...

    def use_lengths(self, x: Value, lengths: Value | None, axis: int = 1) -> None:
        """Declares that x is padded along `axis`, unless `lengths` is None. `spec.padding` then masks it."""

    def warn(self, code: WarningCode, message: str, help: str, about: Sequence[Value] = ()) -> None: ...

    def count_nodes(self, count: int) -> None:
        """Counts nodes that unrolling will make against the limit."""

    def loop(self, steps: Dim) -> AbstractContextManager[Loop]: ...

    def apply(self, layer: object, inputs: Sequence[Value]) -> list[Value]:
        """Applies a layer that was passed as a setting, in this layer's scope."""


class Layer(BaseModel):
    """The fields are the settings, in positional order, and the docstring is the reference entry.

    `apply(site, *tensors)` checks the inputs, declares the weights and applies primitives.
    Its signature says how many tensors the layer takes.
    """

    # Building a validator takes a while, so only the layers that a spec uses get one.
    model_config = ConfigDict(strict=True, extra="forbid", defer_build=True, arbitrary_types_allowed=True)

    name: ClassVar[str] = ""
    # The extra evaluation steps that it counts as, if it is much slower to check than `dense`.
    cost: ClassVar[int] = 0
    # Whether `apply` keeps the padding out of its result by itself. For other layers, `spec.padding` does.
    masks_padding: ClassVar[bool] = False
    apply: ClassVar[Callable[..., Value | Sequence[Value]]]

    @classmethod
    def setting_names(cls) -> list[str]:
        """In positional order."""
        return list(cls.model_fields)

    @classmethod
    def signature(cls) -> str:
        """The call as a spec writes it: `dense(units, bias = true, ...)`."""
        fields = {name: cls.model_fields[name] for name in cls.setting_names()}
        settings = [
            name if field.is_required() else f"{name} = {field.title or literal(field.default)}"
            for name, field in fields.items()
        ]
        return f"{cls.name}({', '.join(settings)})" if settings else cls.name

    def given(self, setting: str) -> bool:
        return setting in self.model_fields_set


class Loss(Layer):
    """A layer that compares `[prediction, target]`. It declares the net's task by what it `predicts`."""

    predicts: ClassVar[Kind] = "values"


def literal(value: object, depth: int = 2) -> str:
    """A plain value as a spec writes it, cut short if it is long."""
    if isinstance(value, list):
        shown = [literal(item, depth - 1) for item in value[: 9 if depth else 0]]
        return f"[{', '.join(shown + ['...'] * (len(value) > len(shown)))}]"
    if isinstance(value, str):
        return f'"{value[:60]}"'
    return str(value).lower() if value is None or isinstance(value, bool) else str(value).replace("e-0", "e-")
