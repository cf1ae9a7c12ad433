"""What an output means. Target checks, splits, metrics and the printing of results all follow from it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias, get_args

from netc.spec.ir.dims import Dim, Shape

# "classes" exclude each other (softmax), "labels" are each true or false (sigmoid), "values" are numbers.
Kind: TypeAlias = Literal["classes", "labels", "values"]
# What the net itself has applied to the logits.
Activation: TypeAlias = Literal["none", "softmax", "log_softmax", "sigmoid"]


@dataclass(frozen=True)
class Task:
    kind: Kind
    output: str
    # The axis of the output that counts classes or labels. None where each value is the one label's.
    axis: int | None = None
    activation: Activation = "none"
    # The input or target that the loss compares the output with; None for a net without a loss.
    target: str | None = None
    # The target's value that does not count.
    ignore: int | None = None
    # The target holds the number of a class, and not a value for each class.
    indices: bool = False
    # The net crops its images, so the target has their size, and the output that of their centre.
    cropped: bool = False
    # The loss layer and its settings, so that a file without the loss can be scored. None for one's own loss.
    loss: str | None = None
    settings: Mapping[str, object] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.kind not in get_args(Kind) or self.activation not in get_args(Activation):
            raise ValueError(f"not a possible task: {self}")

    def width(self, shape: Shape) -> Dim:
        """The classes or labels in an output of this shape."""
        return 1 if self.axis is None else shape[self.axis]

    def positions(self, shape: Shape) -> Shape:
        """The sizes that one example has a result for each element of: none, its steps or its pixels."""
        return tuple(size for axis, size in enumerate(shape) if axis not in (0, self.axis))

    def is_per_pixel(self, shape: Shape) -> bool:
        sizes = self.positions(shape)
        return len(sizes) == 2 and sizes != (1, 1)

    def as_classifier(self, shape: Shape) -> Task:
        """For an output that no loss explains, once the user has asked for its classes."""
        if self.target is not None or self.kind != "values":
            return self
        binary = self.activation == "sigmoid" or self.width(shape) == 1
        return replace(self, kind="labels" if binary else "classes")


def class_axis(shape: Shape) -> int | None:
    """Where [N, K], [N, T, K] and [N, K, H, W] have their K."""
    return None if len(shape) < 2 else 2 if len(shape) == 3 else 1
