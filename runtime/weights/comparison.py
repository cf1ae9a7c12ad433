"""How a checkpoint's names and shapes fit a net's."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from netc.runtime.weights.advice import Misfit, advice, as_matrix
from netc.runtime.weights.formats.base import FLOAT_TYPES, Entry
from netc.runtime.weights.patterns import listed, matching_names, statistics_of
from netc.runtime.weights.renames import Renames, names_wrapper, renamed, rules_of, unwrapped
from netc.spec.ir.dims import show
from netc.spec.ir.net import CheckedNet
from netc.spec.support.errors import NetcError
from netc.spec.support.options import option

_LISTED = 8
# Counters, indices, masks and tables that models store beside their weights. Nothing in them was learned.
_BUFFERS = re.compile(
    r"(^|\.)(num_batches_tracked|position_ids|token_type_ids|relative_position_index"
    r"|attn_mask|masked_bias|inv_freq)$"
)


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
        lines = [f"missing from the checkpoint: {listed(self.missing, _LISTED)}"] if self.missing else []
        if self.left_over:
            lines.append(f"left over in the checkpoint: {listed(self.left_over, _LISTED)}")
        lines += [f"{name} {fault}" for name, fault in list(self.misshapen.items())[:_LISTED]]
        if len(self.misshapen) > _LISTED:
            lines.append(f"and {len(self.misshapen) - _LISTED} more are misshapen")
        return lines


def compare(
    net: CheckedNet,
    entries: Mapping[str, Entry],
    fresh: Iterable[str] = (),
    rename: Renames = (),
    needed: Collection[str] | None = None,
    drop: Iterable[str] = (),
) -> Comparison:
    """The checkpoint must hold the `needed` weights, by default all."""
    plain = unwrapped(entries, net.weights)
    dropped = matching_names([*plain.values(), *entries], drop, "drop", "tensor of the checkpoint")
    plain = {name: short for name, short in plain.items() if name not in dropped and short not in dropped}
    origins = _origins(net, entries, plain, rename)
    exempt = matching_names([*net.weights, *origins], fresh, "fresh", f"weight of {net.name}")
    # Statistics are drawn with their batch norm, unless they are all of it that could be loaded.
    present = exempt & origins.keys() & net.weights.keys()
    loadable = {name for name in present if not _fault(entries[origins[name]], net.weight(name).shape)}
    exempt |= statistics_of(net, loadable)
    required = set(net.weights if needed is None else needed)
    result = Comparison()
    wanted = {name: net.weight(name).shape for name in net.weights if name not in exempt}
    for name, shape in wanted.items():
        if name not in origins:
            if name in required:
                result.missing.append(name)
        elif not (fault := _fault(entries[origins[name]], shape)):
            result.loaded[name] = origins[name]
        elif name in required:
            result.misshapen[name] = fault

    # A tied weight is used if the net takes it under any of its names.
    used = {entries[stored].tied_to for stored in result.loaded.values()}
    known = {*net.weights, *net.spare_weights, *exempt}
    extra = {name: stored for name, stored in origins.items() if name not in known and stored not in used}
    result.left_over = sorted(
        (name for name, stored in extra.items() if _is_weight(name, entries[stored])), key=_natural_order
    )
    if not result.fits:
        misfit = Misfit(
            absent={name: shape for name, shape in wanted.items() if name not in result.loaded},
            required=required,
            left_over={plain[origins[name]]: entries[origins[name]] for name in result.left_over},
            misshapen={plain[origins[name]]: entries[origins[name]] for name in result.misshapen},
            placed={plain[stored]: name for name, stored in origins.items() if name in known},
            loaded=result.loaded.keys(),
        )
        result.help = advice(misfit)
    return result


def _origins(
    net: CheckedNet, entries: Mapping[str, Entry], plain: Mapping[str, str], rename: Renames
) -> dict[str, str]:
    """The stored name for each name after renaming. `plain` has each stored name without its wrappers."""
    rules = rules_of(rename)
    before = {name: name for name in plain} if any(names_wrapper(old) for old, _ in rules) else plain
    after = renamed(before.values(), rules)
    final = unwrapped(after.values(), net.weights)
    origins: dict[str, str] = {}
    # The second name of a tied weight gives way to a tensor that is stored.
    for stored in sorted(before, key=lambda stored: entries[stored].tied_to is not None):
        name = final[after[before[stored]]]
        if origins.setdefault(name, stored) != stored and entries[stored].tied_to is None:
            raise NetcError(
                f"`{option('rename')}` gives both `{origins[name]}` and `{stored}` the name `{name}`"
            )
    return origins


def _is_weight(name: str, entry: Entry) -> bool:
    """Whether leaving this tensor out could lose something learned."""
    if entry.tied_to is not None or _BUFFERS.search(name):
        return False
    # Quantized weights are integers too, but of 8 bits, or packed into 32.
    if entry.dtype in ("BOOL", "I64"):
        return False
    match name.split(".")[-2:], entry.shape:
        # GPT-2's causal mask.
        case ["attn" | "attention", "bias"], (1, 1, rows, columns):
            return rows != columns
    return True


def _fault(entry: Entry, shape: tuple[int, ...]) -> str | None:
    if entry.dtype not in FLOAT_TYPES:
        return f"holds {entry.dtype} values, not floats of 16 to 64 bits"
    if shape not in (entry.shape, as_matrix(entry.shape)):
        return f"is {show(entry.shape)} in the checkpoint and {show(shape)} in the net"
    return None


def _natural_order(name: str) -> list[tuple[int, str]]:
    """A sort key that puts `conv2` before `conv10`."""
    return [(len(part) if i % 2 else 0, part) for i, part in enumerate(re.split(r"([0-9]+)", name))]
