"""The interface of a data adapter."""

from __future__ import annotations

from pathlib import Path
from typing import ClassVar

from netc.runtime.data.dataset import Dataset
from netc.runtime.data.needs import Needs


class Source:
    """Examples as they were found, before any model has looked at them."""

    # For messages: "an .npz file".
    description: ClassVar[str]
    # The suffixes of its files, by which `train.npz` counts as a part of a split.
    suffixes: ClassVar[tuple[str, ...]] = ()
    # The share that validates when the data has no split of its own.
    usual_holdout: ClassVar[float] = 0
    # Where they came from, for messages.
    origin: str

    @classmethod
    def read(cls, path: Path) -> Source | None:
        """None if the path holds another form."""
        raise NotImplementedError

    def dataset(self, needs: Needs, training: bool = False) -> Dataset:
        """Checks every example. Only `training` data decides class names and how inputs are scaled."""
        raise NotImplementedError

    def label_name(self, inputs: list[str]) -> str | None:
        """What holds the classes, for a model that names no target."""
        return "label"


def entries_of(folder: Path) -> list[Path]:
    """Sorted, and without hidden files and the litter of other systems."""
    if not folder.is_dir():
        return []
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX", "@eaDir")))
