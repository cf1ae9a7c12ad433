"""How one net differs from another: by block, in cost, and for the first one's checkpoints."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from netc.runtime.weights.comparison import compare
from netc.runtime.weights.formats.base import Entry
from netc.spec.ir.net import CheckedNet, Step
from netc.views.changes import Change, Matcher, weight_types
from netc.views.costs import Costs
from netc.views.steps import call_text, fitting_depth, full_name, local_name, shortened, types_text
from netc.views.text import Table, markdown_code, rounded

_MOST_ROWS = 40


class Diff:
    def __init__(self, old: CheckedNet, new: CheckedNet, depth: int | None = None) -> None:
        self._old, self._new = Costs(old), Costs(new)
        root = Change("inside", old.root, new.root, Matcher(old, new).changes)
        depth = depth or fitting_depth(root, _MOST_ROWS, lambda change: change.children)
        self._rows = [*_interface_rows(old, new), *self._step_rows(root.children, depth)]
        entries = {name: Entry("F32", old.weight(name).shape) for name in old.weights}
        self._inference = compare(new, entries, (), (), new.inference_weights)
        self._training = compare(new, entries, (), (), None)

    @property
    def differs(self) -> bool:
        return bool(self._rows) or not self._training.fits

    def as_dict(self) -> dict[str, Any]:
        totals = {name: {"old": old, "new": new} for name, old, new in self._totals()}
        fit = self._training
        return {
            "parameters": totals["parameters"],
            "macs": totals["multiply-adds"],
            "changes": self._rows,
            "checkpoints": {
                "load": fit.fits,
                "load_for_inference": self._inference.fits,
                "missing": fit.missing,
                "left_over": fit.left_over,
                "misshapen": fit.misshapen,
            },
        }

    def text(self, names: Sequence[str], color: bool = False) -> str:
        totals = [f"{name:15}{_movement(old, new, '->')}" for name, old, new in self._totals()]
        totals[-1] += f", {self._assumption()}"
        verdict = f"{'checkpoints':15}{self._verdict(*names)}"
        table = self._table().text(color) if self._rows else "no step differs"
        return "\n".join([table, "", *totals, verdict, *[f"{'':15}{line}" for line in self._misfits()]])

    def markdown(self, names: Sequence[str]) -> str:
        old_name, new_name = map(markdown_code, names)
        totals = [
            f"- **{name.capitalize()}:** {_movement(old, new, '→')}" for name, old, new in self._totals()
        ]
        totals[-1] += f", {self._assumption()}"
        totals.append(f"- **Checkpoints:** {self._verdict(old_name, new_name)}")
        totals += [f"  - {markdown_code(line)}" for line in self._misfits()]
        table = self._table().markdown() if self._rows else "No step differs."
        return "\n\n".join([f"### {old_name} → {new_name}", "\n".join(totals), table])

    def _step_rows(self, changes: Sequence[Change], depth: int) -> Iterator[dict[str, Any]]:
        for change in changes:
            folded = depth == 1 or not change.children
            yield {
                "change": "changed" if change.kind == "inside" else change.kind,
                "path": full_name(change.step),
                "detail": self._detail(change, folded),
                "parameters": _growth(self._old.parameters, self._new.parameters, change),
                "macs": _growth(self._old.macs, self._new.macs, change),
            }
            if not folded:
                yield from self._step_rows(change.children, depth - 1)

    def _detail(self, change: Change, folded: bool) -> str:
        a, b = change.old, change.new
        if a is None or b is None:
            return f"{shortened(call_text(change.step), 48)} {types_text(change.step.outputs)}"
        pairs = [(call_text(a), call_text(b)), (types_text(a.outputs), types_text(b.outputs))]
        parts = [f"{old} -> {new}" for old, new in pairs if old != new]
        weights = [
            ", ".join(weight_types(costs.net, step)) for costs, step in ((self._old, a), (self._new, b))
        ]
        if weights[0] != weights[1] and not parts:
            parts.append(f"weights {weights[0]} -> {weights[1]}")
        if local_name(a) != local_name(b) and (a.weights or a.children):
            parts.append(f"was {a.path}")
        if change.kind == "rewired":
            parts.append(f"reads {_reads(a)} -> {_reads(b)}")
        if folded and change.children:
            kinds = Counter(inner.kind for inner in change.children)
            inside = [f"{count} {'changed' if kind == 'inside' else kind}" for kind, count in kinds.items()]
            parts.append(f"inside: {', '.join(inside)}")
        return "; ".join(parts)

    def _table(self) -> Table:
        rows = [
            (
                row["change"],
                row["path"],
                _signed(row["parameters"], "{:,}".format),
                _signed(row["macs"], rounded),
                row["detail"],
            )
            for row in self._rows
        ]
        return Table(
            ("change", "name", "parameters", "mult-adds", "detail"), rows, ("parameters", "mult-adds")
        )

    def _totals(self) -> list[tuple[str, int, int]]:
        old, new = self._old, self._new
        return [
            ("parameters", old.parameters[old.net.root], new.parameters[new.net.root]),
            ("multiply-adds", old.macs[old.net.root], new.macs[new.net.root]),
        ]

    def _assumption(self) -> str:
        return "for " + " and ".join(dict.fromkeys([self._old.assumption(), self._new.assumption()]))

    def _verdict(self, old: str, new: str) -> str:
        if self._training.fits:
            return f"those of {old} load into {new}"
        if self._inference.fits:
            return f"those of {old} load into {new} for inference, but not for training"
        return f"those of {old} do not load into {new}"

    def _misfits(self) -> list[str]:
        fit = self._training
        return fit.lines() + ([f"help: {fit.help}"] if fit.help else [])


def _interface_rows(old: CheckedNet, new: CheckedNet) -> Iterator[dict[str, Any]]:
    """Callers see these change, whatever happens inside."""
    for role, before, after in [
        ("input", old.inputs, new.inputs),
        ("target", old.targets, new.targets),
        ("output", old.outputs, new.outputs),
    ]:
        for name in before | after:
            types = [repr(side[name]) for side in (before, after) if name in side]
            if len(types) == 1 or types[0] != types[1]:
                kind = "reshaped" if len(types) == 2 else "added" if name in after else "removed"
                row = {"change": kind, "path": f"{role} {name}", "detail": " -> ".join(types)}
                yield row | {"parameters": 0, "macs": 0}


def _growth(old: Counter[Step], new: Counter[Step], change: Change) -> int:
    return (new[change.new] if change.new else 0) - (old[change.old] if change.old else 0)


def _reads(step: Step) -> str:
    origins = [value.node.origin for value in step.inputs]
    return ", ".join([full_name(origin) for origin in origins if origin])


def _signed(number: int, spell: Callable[[int], str]) -> str:
    return "+" * (number > 0) + spell(number) if number else ""


def _movement(old: int, new: int, arrow: str) -> str:
    if old == new:
        return f"{old:,} (unchanged)"
    return f"{old:,} {arrow} {new:,} ({new - old:+,}" + (f", {new / old - 1:+.1%})" if old else ")")
