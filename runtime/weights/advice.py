"""Suggests the options that make a checkpoint fit, and never one that discards a weight that could be used.

Weights that the net lacks are first paired with unused tensors of their shape, which gives the renames.
Only what then remains is drawn anew or dropped, each by the shortest prefix that covers nothing in use:

    net          body.0.weight [8, 3]      fc.weight [5, 8]
    checkpoint   features.0.weight [8, 3]  head.weight [1000, 8]
    advice       rename features=body      fresh fc, drop head
"""

import glob
import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import product
from typing import NamedTuple

from netc.runtime.weights.formats.base import FLOAT_TYPES, Entry
from netc.runtime.weights.patterns import prefixes
from netc.runtime.weights.renames import Rule, renamed
from netc.spec.support.options import option

_MOST_DISCARDED = 8
_MOST_RENAMES = 200
# Words by which frameworks mark the tensors of a layer that are not its weight.
_ROLES = {"bias": "bias", "beta": "bias", "mean": "mean", "var": "variance"}
_SYNONYMS = {"gamma": "weight", "beta": "bias"}


class Misfit(NamedTuple):
    # The net's weights that did not load, with their shapes.
    absent: Mapping[str, tuple[int, ...]]
    required: Collection[str]
    # The net's weights that did load.
    loaded: Collection[str]
    # The next three are by the checkpoint's names.
    left_over: Mapping[str, Entry]
    misshapen: Mapping[str, Entry]
    # The name in the net of each tensor that has one.
    placed: Mapping[str, str]


def advice(misfit: Misfit) -> str:
    # A misshapen tensor may belong elsewhere, but that is chance unless it mends every misshapen weight.
    pairs = _likely_pairs(misfit.absent, {**misfit.left_over, **misfit.misshapen})
    if any(misfit.placed[name] not in pairs for name in misfit.misshapen):
        pairs = _likely_pairs(misfit.absent, misfit.left_over)
    moves = {old: new for old, new in misfit.placed.items() if new not in pairs}
    moves |= {old: new for new, old in pairs.items()}
    unpaired = [name for name in misfit.absent if name in misfit.required and name not in pairs]
    fresh = _covering(unpaired, sparing=[*misfit.loaded, *pairs])
    unused = [name for name in [*misfit.left_over, *misfit.placed] if name not in moves]
    drop = _covering(unused, sparing=moves)

    another_net = "the checkpoint may belong to another net, or to other settings of this one"
    if len(fresh) + len(drop) > max(_MOST_DISCARDED, len(pairs)):
        return another_net
    parts = []
    if rules := _with_stars(_rules(moves), moves):
        renames = [f"{old}={new}" for old, new in rules]
        more = f" and {len(renames) - _MOST_RENAMES} more" if len(renames) > _MOST_RENAMES else ""
        parts.append(
            f"these pair names whose shapes agree: {option('rename', renames[:_MOST_RENAMES])}{more}"
        )
    if len(fresh) + len(drop) > _MOST_DISCARDED:
        parts.append(another_net)
    elif fresh or drop:
        options = [
            option(name, patterns) for name, patterns in (("fresh", fresh), ("drop", drop)) if patterns
        ]
        parts.append(f"to load without {'the rest' if rules else 'them'}, add {' '.join(options)}")
    return "; ".join(parts)


def as_matrix(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The shape of the `dense` that a kernel can load into."""
    return (shape[0], math.prod(shape[1:])) if len(shape) == 4 else shape


def _covering(names: Iterable[str], sparing: Iterable[str]) -> list[str]:
    """The shortest patterns that match the names and none of those to spare."""
    spared = {prefix for name in sparing for prefix in prefixes(name)}
    shortest = (next((prefix for prefix in prefixes(name) if prefix not in spared), name) for name in names)
    return [glob.escape(prefix) for prefix in dict.fromkeys(shortest)]


def _likely_pairs(absent: Mapping[str, tuple[int, ...]], unused: Mapping[str, Entry]) -> dict[str, str]:
    """For a weight, the first unused tensor of its shape and role whose name is most alike."""
    # Queues of tensors by their layer (None for any), a part of the name, their role and shape.
    queues: dict[tuple[object, ...], list[str]] = defaultdict(list)
    for name, entry in reversed(list(unused.items())):
        if entry.dtype in FLOAT_TYPES:
            shapes = {entry.shape, as_matrix(entry.shape)}
            for part, layer, shape in product(_likenesses(name), [None, _layer(name)], shapes):
                queues[layer, part, _role(name), shape].append(name)
    # Names that share the most are paired first, so that a guess takes no tensor from a surer pair.
    tries = [(name, part) for name in absent for part in _likenesses(name)]
    tries.sort(key=lambda item: (-item[1].count("."), not item[1].startswith(".")))
    pairs: dict[str, str] = {}
    taken: set[str] = set()
    # All weights of a layer come from one layer of the checkpoint.
    sources: dict[str, str] = {}
    for name, part in tries:
        queue = queues.get((sources.get(_layer(name)), part, _role(name), absent[name]), [])
        while queue and queue[-1] in taken:
            queue.pop()
        if queue and name not in pairs:
            pairs[name] = queue.pop()
            taken.add(pairs[name])
            if _layer(name):
                sources[_layer(name)] = _layer(pairs[name])
    return {name: pairs[name] for name in absent if name in pairs}


def _likenesses(name: str) -> list[str]:
    """What another name may share with `a.b`: `.a.b`, `.b`, `a.`, `a.b.` or nothing."""
    layer, dot, last = name.rpartition(".")
    name = layer + dot + _SYNONYMS.get(last, last)
    return [*(f".{ending}" for ending in _endings(name)), *(f"{prefix}." for prefix in prefixes(name)), ""]


def _layer(name: str) -> str:
    return name.rpartition(".")[0]


def _role(name: str) -> str:
    return next((role for word, role in _ROLES.items() if word in name.rpartition(".")[2]), "weight")


def _endings(name: str) -> list[str]:
    """`a.b.c`, `b.c` and `c` for `a.b.c`."""
    return [name, *(name[len(prefix) + 1 :] for prefix in prefixes(name)[:-1])]


def _rules(moves: Mapping[str, str]) -> list[Rule]:
    """The shortest renames that make these moves, and leave alone the names that map to themselves."""
    # For each name, every prefix with what must replace it; None where the rest of the name changes too.
    choices: dict[str, list[tuple[str, str | None]]] = defaultdict(list)
    replacements: dict[str, set[str | None]] = defaultdict(set)
    for old, new in moves.items():
        for ending in [*_endings(old), ""]:
            kept = not ending or f".{new}".endswith(f".{ending}")
            prefix = old.removesuffix(ending).rstrip(".")
            replacement = new.removesuffix(ending).rstrip(".") if kept else None
            choices[old].append((prefix, replacement))
            replacements[prefix].add(replacement)
    rules = (
        next(((a, b) for a, b in choices[old] if b is not None and len(replacements[a]) == 1), (old, new))
        for old, new in moves.items()
        if old != new
    )
    return list(dict.fromkeys(rules))


def _with_stars(rules: list[Rule], moves: Mapping[str, str]) -> list[Rule]:
    """Joins rules that differ only in their numbers, if that still makes the same moves."""
    number = re.compile(r"(?<=\.)[0-9]+(?=\.)")
    starred = {
        (old, new): (number.sub("*", old), number.sub("*", new))
        for old, new in rules
        if number.findall(old) == number.findall(new)
    }
    uses = Counter(starred.values())
    joined = list(dict.fromkeys(starred[r] if r in starred and uses[starred[r]] > 1 else r for r in rules))
    worth_trying = len(joined) < len(rules) and len(joined) <= _MOST_RENAMES
    if worth_trying and "*" not in "".join([*moves, *moves.values()]) and renamed(moves, joined) == moves:
        return joined
    return rules
