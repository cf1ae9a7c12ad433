"""Where netc keeps its own files."""

from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

from netc import zoo


def cache_folder() -> Path:
    """The user's own cache. Anything in it may be deleted at any time."""
    return user_cache_path("netc", appauthor=False)


@cache
def zoo_folder() -> Path:
    return Path(zoo.__file__).parent
