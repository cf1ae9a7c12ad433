"""Lists of class names."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

from netc.spec.support.errors import NetcError
from netc.spec.support.folders import zoo_folder

# Class names, or a file of them.
Labels: TypeAlias = Sequence[str] | str | os.PathLike[str]


def imagenet_labels() -> tuple[str, ...]:
    return read_labels(zoo_folder() / "imagenet.txt")


def read_labels(path: str | os.PathLike[str]) -> tuple[str, ...]:
    """One name a line, in the order of the classes. The word `imagenet` gives ImageNet's 1,000."""
    if path == "imagenet":
        return imagenet_labels()
    try:
        names = tuple(line.strip() for line in Path(path).read_text("utf-8-sig").rstrip().split("\n"))
    except UnicodeDecodeError as error:
        raise NetcError(
            f"{path} is not UTF-8 text", "save it as UTF-8, with one class name a line"
        ) from error
    except OSError as error:
        raise NetcError(f"cannot read {path}: {str(error.strerror).lower()}") from error
    if "" in names:
        raise NetcError(f"line {names.index('') + 1} of {path} is empty", "write one class name a line")
    return names
