"""The names of weights: patterns, renames, and how a checkpoint's names and shapes fit a net's."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import translate
from typing import TypeAlias

from netc.runtime.weights.files import FLOAT_TYPES, Entry
from netc.spec.diagnostics.suggest import did_you_mean
from netc.spec.ir.dims import show
from netc.spec.ir.net import CheckedNet
from netc.spec.support.errors import NetcError

# "OLD=NEW" strings, (old, new) pairs or a dict.
Renames: TypeAlias = Iterable[str | tuple[str, str]] | Mapping[str, str]

_LISTED = 8


def matching(net: CheckedNet, patterns: Iterable[str], option: str, others: Collection[str] = ()) -> set[str]:
    """The weights, and `others`, that the patterns name. A batch norm's statistics go with its weights."""
    names = [*net.weights, *others]
    found: set[str] = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        glob = re.compile(f"{translate(pattern)}|{translate(pattern.rstrip('.') + '.*')}")
        matches = set(filter(glob.match, names))
        if not matches:
            prefixes = {name[: dot.start()] for name in names for dot in re.finditer(r"\.|$", name)}
            tops = list(dict.fromkeys(name.partition(".")[0] for name in net.weights))
            raise NetcError(
                f"`{option} {pattern}` matches no weight of {net.name}",
                did_you_mean(pattern, sorted(prefixes)) or f"its weights are under {_some(tops, 20)}",
            )
        found |= matches
    for name in net.weights:
        layer = name.rpartition(".")[0]
        if net.weight(name).statistic and {f"{layer}.weight", f"{layer}.bias"} <= found:
            found.add(name)
    return found


def frozen_weights(net: CheckedNet, freeze: Collection[str] = (), only: Collection[str] = ()) -> set[str]:
    """What `--freeze` names, and all that `--only` does not."""
    frozen = matching(net, freeze, "--freeze")
    return frozen | (net.weights.keys() - matching(net, only, "--only")) if only else frozen


def renamed(names: Collection[str], renames: Renames) -> dict[str, str]:
    """The checkpoint's name for each new name. The longest prefix wins, so two names can be swapped."""
    rules: dict[str, tuple[int, str]] = {}
    for old, new in _pairs(renames):
        # `features.1` leaves `features.10` alone, while `layer` reaches `layer1` if it is no whole name.
        whole = [name for name in names if name == old or name.startswith(f"{old}.")]
        reached = whole or [name for name in names if name.startswith(old)]
        if not reached:
            tops = list(dict.fromkeys(name.partition(".")[0] for name in names))
            raise NetcError(
                f"`--rename {old}={new}` matches no name in the checkpoint",
                f"OLD is the checkpoint's name and NEW the net's; its names start with {_some(tops, 20)}",
            )
        joint = "." if not old or old.endswith(".") else ""
        for name in reached:
            result = (new.rstrip(".") + joint + name[len(old) :]).lstrip(".")
            rules[name] = max(rules.get(name, (-1, "")), (len(old), result))
    origins: dict[str, str] = {}
    for name in names:
        result = rules[name][1] if name in rules else name
        if origins.setdefault(result, name) != name:
            raise NetcError(f"`--rename` gives both `{origins[result]}` and `{name}` the name `{result}`")
    return origins


@dataclass
class Comparison:
    """How a checkpoint fits a net. Names are the net's, or the checkpoint's after renaming."""

    # The checkpoint's name for each weight that is taken from it.
    loaded: dict[str, str] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)
    left_over: list[str] = field(default_factory=list)
    # Each with what is wrong: "is [1000, 512] in the checkpoint and [5, 512] in the net".
    misshapen: dict[str, str] = field(default_factory=dict)
    # The options that would make it fit.
    help: str | None = None

    @property
    def fits(self) -> bool:
        return not (self.missing or self.left_over or self.misshapen)

    def lines(self) -> list[str]:
        lines = [f"missing from the checkpoint: {_some(self.missing)}"] if self.missing else []
        lines += [f"left over in the checkpoint: {_some(self.left_over)}"] if self.left_over else []
        lines += [f"{name} {fault}" for name, fault in list(self.misshapen.items())[:_LISTED]]
        if len(self.misshapen) > _LISTED:
            lines.append(f"and {len(self.misshapen) - _LISTED} more are misshapen")
        return lines


def compare(
    net: CheckedNet,
    entries: Mapping[str, Entry],
    fresh: Iterable[str],
    rename: Renames,
    needed: Collection[str] | None,
    drop: Iterable[str] = (),
) -> Comparison:
    globs = [re.compile(f"{translate(p)}|{translate(p.rstrip('.') + '.*')}") for p in drop]
    origins = renamed([name for name in entries if not any(glob.match(name) for glob in globs)], rename)
    exempt = matching(net, fresh, "--fresh", origins)
    required = set(net.weights if needed is None else needed)
    result = Comparison()
    for name in net.weights:
        if name in exempt:
            continue
        if name not in origins:
            result.missing += [name] * (name in required)
        elif not (fault := _fault(entries[origins[name]], net.weight(name).shape)):
            result.loaded[name] = origins[name]
        elif name in required:
            result.misshapen[name] = fault
    known = {*net.weights, *net.spare_weights, *exempt}
    result.left_over = sorted(
        (name for name in origins if name not in known and not name.endswith("num_batches_tracked")),
        key=natural_order,
    )
    if not result.fits:
        result.help = _advice(
            net, result, {origins[name]: entries[origins[name]] for name in result.left_over}
        )
    return result


def natural_order(name: str) -> list[tuple[int, str]]:
    """A sort key that puts `conv2` before `conv10`."""
    return [(len(part) if i % 2 else 0, part) for i, part in enumerate(re.split(r"([0-9]+)", name))]


def _pairs(renames: Renames) -> Iterable[tuple[str, str]]:
    if isinstance(renames, Mapping):
        yield from renames.items()
        return
    for rule in [renames] if isinstance(renames, str) else renames:
        if isinstance(rule, str) and "=" not in rule:
            raise NetcError(f"`--rename {rule}` is not OLD=NEW, such as classifier=fc")
        yield rule.partition("=")[::2] if isinstance(rule, str) else rule


def _as_matrix(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (shape[0], math.prod(shape[1:])) if len(shape) == 4 else shape


def _fault(entry: Entry, shape: tuple[int, ...]) -> str | None:
    if shape not in (entry.shape, _as_matrix(entry.shape)):
        return f"is {show(entry.shape)} in the checkpoint and {show(shape)} in the net"
    return None if entry.dtype in FLOAT_TYPES else f"holds {entry.dtype} values, not floats of 16 to 64 bits"


def _advice(net: CheckedNet, result: Comparison, spare: Mapping[str, Entry]) -> str:
    pairs = _likely_pairs({name: net.weight(name).shape for name in result.missing}, spare)
    renames = _rules({old: new for new, old in (result.loaded | pairs).items()})
    paired = {*pairs, *pairs.values()}
    rest = [name for name in [*result.misshapen, *result.missing, *spare] if name not in paired]
    fresh = [f"--fresh {layer}" for layer in dict.fromkeys(name.rpartition(".")[0] or name for name in rest)]
    advice = [f"these pair names whose shapes agree: {_some(renames, 200, ' ')}"] if renames else []
    if len(fresh) > _LISTED:
        advice.append("the checkpoint may belong to another net, or to other settings of this one")
    elif fresh:
        advice.append(f"to load without {'the rest' if renames else 'them'}, add {' '.join(fresh)}")
    return "; ".join(advice)


def _likely_pairs(missing: Mapping[str, tuple[int, ...]], spare: Mapping[str, Entry]) -> dict[str, str]:
    """For a missing name, the first spare one of its shape that shares the longest ending with it."""
    by_ending: dict[tuple[str, tuple[int, ...]], list[str]] = defaultdict(list)
    for name in reversed(list(spare)):
        for ending in _endings(name):
            by_ending[ending, _as_matrix(spare[name].shape)].append(name)
    pairs: dict[str, str] = {}
    taken: set[str] = set()
    # A rename moves a whole layer, so all of a layer's weights must come from one layer.
    layers: dict[str, str] = {}
    for name, shape in missing.items():
        layer, dot, last = name.rpartition(".")
        if layer in layers:
            options = [[layers[layer] + dot + last] if layers[layer] else []]
        else:
            options = [by_ending[ending, _as_matrix(shape)] for ending in _endings(name)]
        for queue in options:
            while queue and (queue[-1] in taken or queue[-1] not in spare):
                queue.pop()
            if queue and not _fault(spare[queue[-1]], shape):
                pairs[name] = queue.pop()
                taken.add(pairs[name])
                break
        if layer:
            layers.setdefault(layer, pairs.get(name, "").rpartition(".")[0])
    return pairs


def _endings(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[i:]) for i in range(len(parts))]


def _rules(moves: Mapping[str, str]) -> list[str]:
    """The shortest renames that make these moves, and leave alone the names that map to themselves."""
    options: dict[str, list[tuple[str, str | None]]] = defaultdict(list)
    wanted: dict[str, set[str | None]] = defaultdict(set)
    for old, new in moves.items():
        for ending in [*_endings(old), ""]:
            kept = not ending or f".{new}".endswith(f".{ending}")
            prefix = old.removesuffix(ending).rstrip(".")
            replacement = new.removesuffix(ending).rstrip(".") if kept else None
            options[old].append((prefix, replacement))
            wanted[prefix].add(replacement)
    rules = (
        next((f"--rename {a}={b}" for a, b in options[old] if b is not None and len(wanted[a]) == 1), "")
        for old, new in moves.items()
        if old != new
    )
    return list(dict.fromkeys(filter(None, rules)))


def _some(names: list[str], most: int = _LISTED, between: str = ", ") -> str:
    return between.join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
