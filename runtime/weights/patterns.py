"""Patterns that choose weights by name: a glob, which also matches everything below it."""

import re
from collections.abc import Collection, Iterable, Sequence
from fnmatch import translate
from itertools import islice

from netc.spec.diagnostics.suggest import did_you_mean
from netc.spec.ir.net import CheckedNet
from netc.spec.support.errors import NetcError
from netc.spec.support.options import option

# Of a name that hints look into. A file can hold a name of any length.
_MOST_PARTS = 24


def matching(net: CheckedNet, patterns: Iterable[str], keyword: str) -> set[str]:
    """The weights that the option `keyword` names. A batch norm's statistics go with its weights."""
    found = matching_names(net.weights, patterns, keyword, f"weight of {net.name}")
    return found | statistics_of(net, found)


def matching_names(names: Collection[str], patterns: Iterable[str], keyword: str, what: str) -> set[str]:
    """Each pattern must match. `what` says in an error what the names are."""
    found: set[str] = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        glob = re.compile(f"{translate(pattern)}|{translate(pattern.rstrip('.') + '.*')}")
        matches = set(filter(glob.match, names))
        if not matches:
            known = sorted({prefix for name in names for prefix in prefixes(name)})
            raise NetcError(
                f"`{option(keyword, pattern)}` matches no {what}",
                did_you_mean(pattern, known) or f"the names start with {first_parts(names)}",
            )
        found |= matches
    return found


def statistics_of(net: CheckedNet, names: set[str]) -> set[str]:
    """The running statistics of each batch norm whose weight and bias are both among the names."""
    layers = {name: name.rpartition(".")[0] for name in net.weights if net.weight(name).statistic}
    return {name for name, layer in layers.items() if {f"{layer}.weight", f"{layer}.bias"} <= names}


def frozen_weights(net: CheckedNet, freeze: Collection[str] = (), only: Collection[str] = ()) -> set[str]:
    """What `freeze` names, and all that `only` does not."""
    frozen = matching(net, freeze, "freeze")
    return frozen | (net.weights.keys() - matching(net, only, "only")) if only else frozen


def prefixes(name: str) -> list[str]:
    """`a`, `a.b` and `a.b.c` for `a.b.c`."""
    return [*(name[: dot.start()] for dot in islice(re.finditer(r"\.", name), _MOST_PARTS)), name]


def first_parts(names: Iterable[str]) -> str:
    return listed(list(dict.fromkeys(name.partition(".")[0] for name in names)), 20)


def listed(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
