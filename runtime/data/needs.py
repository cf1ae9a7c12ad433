"""What a model needs of a data set, be it a net or an ONNX file."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

from netc.runtime.schema.metadata import Metadata
from netc.runtime.schema.signature import Signature
from netc.spec.ir.net import CheckedNet
from netc.spec.ir.task import Task
from netc.spec.support.errors import NetcError
from netc.spec.support.options import option, setting


@dataclass
class Needs:
    # The inputs and the targets.
    signature: Signature
    metadata: Metadata
    # The net, where there is one whose settings could be changed.
    net: CheckedNet | None = None
    # Data is read and split as for format 1, whose run is being resumed or whose model is being scored.
    format1: bool = False

    def __post_init__(self) -> None:
        firsts = {shape[:1] for _, shape in self.signature.types.values()}
        if len(firsts) > 1 or not all(first and not isinstance(first[0], int) for first in firsts):
            raise NetcError(
                "the model's inputs and targets do not all start with the size of the batch",
                f"start each with N, as in `input image: [N, 1, 28, 28]`; {option('batch')} gives its value",
            )

    @property
    def task(self) -> Task:
        assert self.metadata.task is not None
        return self.metadata.task

    @property
    def label(self) -> str | None:
        """The target that holds classes."""
        if self.task.indices:
            return self.task.target
        return next((allowed.name for allowed in self.signature.ranges if allowed.role == "label"), None)

    @property
    def class_count(self) -> int | None:
        highs = [r.high for r in self.signature.ranges if r.name == self.label and r.role == "label"]
        return highs[0] + 1 if highs and isinstance(highs[0], int) else None

    def ignored(self, name: str) -> int | None:
        """The value that keeps a target out of every loss that reads it."""
        values = {allowed.ignore for allowed in self.signature.ranges if allowed.name == name}
        return values.pop() if len(values) == 1 else None

    def image_and_target(self, origin: str) -> tuple[str, str | None]:
        """The names for data that has just pictures and their classes."""
        targets = [name for name in self.signature.types if name in self.signature.targets]
        inputs = [name for name in self.signature.types if name not in targets]
        if len(inputs) != 1 or len(targets) > 1:
            raise NetcError(
                f"{origin} holds images and labels, but the model takes {', '.join(inputs + targets)}",
                "use an .npz file with an array for each",
            )
        return inputs[0], next(iter(targets), None)

    def setting_for(self, classes: int) -> str | None:
        """The setting that gives the net this many classes."""
        settings = self.net.root.settings if self.net else None
        if not (self.net and isinstance(settings, dict)):
            return None
        for name in [name for name, value in settings.items() if value == self.class_count]:
            with suppress(NetcError):
                other = self.net.rebuild({**self.net.settings, name: classes})
                if any(r.name == self.label and r.high == classes - 1 for r in other.ranges):
                    return setting(name, classes)
        return None

    def class_help(self, classes: int) -> str | None:
        if found := self.setting_for(classes):
            return f"use {found}"
        return f"give the net's last layer {classes} outputs" if self.net else None

    def wrong_class_count(self, origin: str, classes: int) -> NetcError:
        return NetcError(
            f"{origin} has {classes} class{'es' * (classes != 1)}, but the model has {self.class_count}",
            self.class_help(classes),
        )
