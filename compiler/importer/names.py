"""Names that a spec may use. What a file calls things reaches the spec only through here."""

import re
from collections.abc import Collection
from itertools import count

from netc.spec.checker.language.functions import FUNCTIONS
from netc.spec.layers import LAYERS

_KEYWORDS = "and assert block bool const else false float32 for if import in input int64 loss net none not or"
_KEYWORDS += " output shared target true"
KEYWORDS = frozenset(_KEYWORDS.split())
# The training graphs take the first three, and the importer's own graph the rest.
_TAKEN = frozenset(["seed", "step", "lr", "item", "empty", "sequence", "variable", "const", "i", "_"])


def is_free(name: str) -> bool:
    return not (name in KEYWORDS or name in _TAKEN or name in LAYERS or name in FUNCTIONS)


def identifier(text: str, fallback: str) -> str:
    """The text as a name, or the fallback if nothing of use is left."""
    name = re.sub(r"[^A-Za-z0-9_]+", "_", text[:60]).strip("_")
    return name if name[:1].isalpha() and is_free(name) else fallback


def unused(name: str, taken: Collection[str]) -> str:
    """`name`, or else `name2`, `name3`, ..."""
    joint = "_" if name[-1].isdigit() else ""
    candidates = (name if number == 1 else f"{name}{joint}{number}" for number in count(1))
    return next(each for each in candidates if each not in taken and is_free(each))
