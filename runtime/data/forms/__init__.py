"""The forms that data comes in, with one adapter each. A path goes in; a Source of examples comes out."""

from pathlib import Path

from netc.runtime.data.forms.arrays import Arrays
from netc.runtime.data.forms.base import Source
from netc.runtime.data.forms.idx import Idx
from netc.runtime.data.forms.photos import Photos
from netc.spec.support.errors import NetcError

__all__ = ["FORMS", "Source", "read_source"]

# The first that recognises a path reads it.
FORMS: list[type[Source]] = [Idx, Photos, Arrays]


def read_source(path: Path) -> Source:
    """The examples of a file or folder that holds no split."""
    for form in FORMS:
        if source := form.read(path):
            return source
    problem = f"found no data in {path}" if path.is_dir() else f"cannot use {path} as data"
    raise NetcError(problem, "data is " + ", or ".join(form.description for form in reversed(FORMS)))
