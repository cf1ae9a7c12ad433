"""Where netc keeps its own files."""

import os
from functools import cache
from pathlib import Path

from netc import zoo


def cache_folder() -> Path:
    """The user's own cache. Anything in it may be deleted at any time."""
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "netc"


@cache
def zoo_folder() -> Path:
    return Path(zoo.__file__).parent
