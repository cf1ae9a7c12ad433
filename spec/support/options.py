"""Names options in messages. A message says `option("fresh", "fc")`, and the interface in use words it.

The command line shows that as `--fresh fc`, and Python as `fresh='fc'`.
"""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager

from netc.spec.support.errors import NetcError

# Not a context variable: threads that a command starts must word options as it does.
_as_flags = False


class OptionError(NetcError):
    """The options do not fit together. The command line shows its usage, and exits with status 2."""


def option(name: str, value: object = None) -> str:
    """`name` is the Python keyword. True and False stand for the flags `--name` and `--no-name`."""
    if not _as_flags:
        return name if value is None else f"{name}={value!r}"
    if isinstance(value, list):
        return " ".join(option(name, item) for item in value)
    flag = "-o" if name == "out" else f"--{'no-' if value is False else ''}{name.replace('_', '-')}"
    return flag if value is None or isinstance(value, bool) else f"{flag} {shlex.quote(str(value))}"


def setting(name: str, value: object = "...") -> str:
    """A net's setting or symbolic size: `--set classes=5`, or the keyword `classes=5`."""
    return f"--set {shlex.quote(f'{name}={value}')}" if _as_flags else f"{name}={value}"


@contextmanager
def worded_as_flags() -> Iterator[None]:
    global _as_flags
    before, _as_flags = _as_flags, True
    try:
        yield
    finally:
        _as_flags = before
