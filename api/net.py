"""A checked net, as Python sees it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Literal

from netc.spec.diagnostics.diagnostic import Diagnostic
from netc.spec.ir.graph import Value
from netc.spec.ir.net import CheckedNet
from netc.spec.loader import load as load_checked
from netc.spec.loader import load_text
from netc.spec.support.errors import NetcError

if TYPE_CHECKING:
    from netc.compiler.pipeline import Target
    from netc.model import Model
    from netc.runtime.weights.loading import Source
    from netc.runtime.weights.names import Renames
    from netc.views.summary import Summary


def load(spec: str | os.PathLike[str], /, **settings: object) -> Net:
    """Checks `file.net`, `file.net:NET` or `zoo:NET`. Keywords give settings and fix symbolic sizes."""
    return Net(load_checked(os.fspath(spec), _plain(settings)))


def parse(text: str, name: str | None = None, /, **settings: object) -> Net:
    """Checks the text of a spec. `name` picks one of several nets."""
    return Net(load_text(text, _plain(settings), name))


class Net:
    """A net that has passed the check. It holds no weights. Make one with `netc.load` or `netc.parse`."""

    def __init__(self, checked: CheckedNet) -> None:
        self.checked = checked

    @property
    def name(self) -> str:
        return self.checked.name

    @property
    def inputs(self) -> dict[str, Value]:
        """Each has a `dtype` and a `shape`, as have the targets and outputs."""
        return dict(self.checked.inputs)

    @property
    def targets(self) -> dict[str, Value]:
        return dict(self.checked.targets)

    @property
    def outputs(self) -> dict[str, Value]:
        return dict(self.checked.outputs)

    @property
    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        """Every weight and running statistic, by the name that a checkpoint gives it."""
        return {name: self.checked.weight(name).shape for name in self.checked.weights}

    @property
    def warnings(self) -> list[Diagnostic]:
        return list(self.checked.warnings)

    def summary(self) -> Summary:
        """Shapes, parameters and cost by block. Print it, or let a notebook show it."""
        from netc.views.summary import Summary

        return Summary(self.checked)

    def compile(
        self,
        weights: Source | None = None,
        target: Target = "portable",
        batch: int = 1,
        *,
        seed: int = 0,
        fresh: Iterable[str] = (),
        rename: Renames = (),
        labels: Sequence[str] | str | os.PathLike[str] | None = None,
        provider: str = "cpu",
        threads: int | None = None,
        precision: Literal["fp32", "tf32", "fp16"] = "fp32",
        tune: bool = False,
    ) -> Model:
        """The inference graph with its weights: a path, "hf:OWNER/REPO", a dict, or drawn from `seed`.

        `labels` are class names, or a file of them. `provider` and `threads` say where `Model.run` runs.
        `tune` times the "cpu" target's choices on this machine.
        """
        from netc.model import Model
        from netc.runtime.backend.engine import Engine
        from netc.runtime.weights.loading import load_weights

        engine = Engine(provider, threads, precision, tune)
        needed = self.checked.inference_weights
        store = load_weights(self.checked, weights, seed=seed, fresh=fresh, rename=rename, needed=needed)
        if labels is not None:
            store.metadata = store.metadata.with_labels(labels, next(iter(self.outputs.values())).shape)
        return Model(self.checked, store, target, batch, engine)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{name}: {value}" for name, value in side.items())
            for side in (self.inputs, self.outputs)
        )
        return f"<net {self.name}: {inputs} -> {outputs}>"

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        from netc.views.drawing import svg

        bundle = {"text/plain": repr(self)}
        with suppress(NetcError):  # Graphviz is optional.
            bundle["image/svg+xml"] = svg(self.checked)
        return bundle


def _plain(settings: dict[str, object]) -> dict[str, object]:
    # `classes=labels.max() + 1` is a NumPy number.
    return {name: value.tolist() if hasattr(value, "tolist") else value for name, value in settings.items()}
