"""A profile as tables."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

from netc.runtime.backend.engine import Engine
from netc.runtime.profiling import Profile, profile_net
from netc.spec.ir.net import CheckedNet
from netc.views.costs import assumed_sizes
from netc.views.text import Table

_MOST_ROWS = 70
_OUTSIDE = "(outside any layer)"


class Timings:
    """The profiler slows small operators, so each one's time is its share of the run without it."""

    def __init__(self, profile: Profile, sizes: Mapping[str, int], training: bool, depth: int | None) -> None:
        self._profile = profile
        self._sizes = sizes
        self._training = training
        paths = {path for path, _ in profile.operators}
        deepest = max((path.count(".") + 1 for path in paths), default=1)
        fitting = [d for d in range(1, deepest + 1) if len({_cut(path, d) for path in paths}) <= _MOST_ROWS]
        depth = depth or max(fitting, default=1)
        scale = profile.milliseconds / (sum(profile.operators.values()) or 1)
        self._blocks: defaultdict[str, float] = defaultdict(float)
        self._operators: defaultdict[str, float] = defaultdict(float)
        for (path, kind), milliseconds in profile.operators.items():
            self._blocks[_cut(path, depth)] += milliseconds * scale
            self._operators[kind] += milliseconds * scale
        self._methods: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for path, method in profile.methods.items():
            self._methods[_cut(path, depth)][method] += 1

    def _lowering(self, block: str) -> str:
        return "; ".join(
            f"{method} ({count})" if count > 1 else method for method, count in self._methods[block].items()
        )

    def as_dict(self) -> dict[str, Any]:
        return {
            "milliseconds": self._profile.milliseconds,
            "sizes": dict(self._sizes),
            "blocks": dict(_slowest_first(self._blocks)),
            "operators": dict(_slowest_first(self._operators)),
            "lowerings": self._profile.methods,
        }

    def text(self, color: bool) -> str:
        def cells(name: str, milliseconds: float) -> list[str]:
            return [name, f"{milliseconds:.3f}", f"{milliseconds / self._profile.milliseconds:.1%}"]

        blocks = [[*cells(name, ms), self._lowering(name)] for name, ms in _slowest_first(self._blocks)]
        tables = [
            Table(("block", "ms", "share", "lowering"), blocks, ("ms", "share")).without_empty_columns(),
            Table(
                ("operator", "ms", "share"),
                [cells(*row) for row in _slowest_first(self._operators)],
                ("ms", "share"),
            ),
        ]
        sizes = ", ".join(f"{name} = {size}" for name, size in self._sizes.items())
        total = f"{self._profile.milliseconds:.3f} ms per {'training step' if self._training else 'run'}"
        return "\n\n".join(
            [*[table.text(color) for table in tables], f"{total} with {sizes}" if sizes else total]
        )


def measure(net: CheckedNet, train: bool, batch: int | None, depth: int | None, engine: Engine) -> Timings:
    """Profiles one run, or one training step. `depth` is how many levels of blocks to show."""
    sizes = assumed_sizes(net) | ({net.batch: batch or (64 if train else 1)} if net.batch else {})
    return Timings(profile_net(net, sizes, train, engine), sizes, train, depth)


def _cut(path: str, depth: int) -> str:
    return ".".join(path.split(".")[:depth]) or _OUTSIDE


def _slowest_first(times: Mapping[str, float]) -> list[tuple[str, float]]:
    return sorted(times.items(), key=lambda item: -item[1])
