"""A checked net, as Python sees it."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from netc.spec.diagnostics.diagnostic import Diagnostic, SpecError
from netc.spec.ir.graph import Value
from netc.spec.ir.net import CheckedNet
from netc.spec.loader import load as load_checked
from netc.spec.loader import load_text
from netc.spec.support.errors import NetcError
from netc.spec.support.options import OptionError, option

if TYPE_CHECKING:
    from netc.compiler.training.optimizers import Kind
    from netc.model import Model
    from netc.runtime.schema.labels import Labels
    from netc.runtime.schema.metadata import Metadata
    from netc.runtime.weights.loading import Source, Weights
    from netc.runtime.weights.renames import Renames
    from netc.training_graph import TrainingGraph
    from netc.views.diff import Diff
    from netc.views.summary import Summary
    from netc.views.timings import Timings

# Of weights' names: one, or several.
Patterns = str | Iterable[str]
_SHEETS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
_MOST_SAMPLES = 32


def load(spec: str | os.PathLike[str], /, **settings: object) -> Net:
    """Checks `file.net`, `file.net:NET` or `zoo:NET`, or imports `file.onnx` with its weights.

    Keywords give settings and fix symbolic sizes.
    """
    if is_onnx(spec):
        from netc.runtime.importing.model import import_model

        imported = import_model(spec, _plain(settings))
        return Net(imported.net, imported.weights, os.fspath(spec))
    return Net(load_checked(os.fspath(spec), _plain(settings)))


def is_onnx(spec: str | os.PathLike[str]) -> bool:
    return os.fspath(spec).lower().endswith(".onnx")


def parse(text: str, name: str | None = None, /, **settings: object) -> Net:
    """Checks the text of a spec. `name` picks one of several nets."""
    return Net(load_text(text, _plain(settings), name))


class Net:
    """A net that has passed the check. Make one with `netc.load` or `netc.parse`."""

    def __init__(self, checked: CheckedNet, weights: Source | None = None, file: str | None = None) -> None:
        self.checked = checked
        # An imported ONNX file, and the weights that came with it.
        self.file = file
        self._own_weights = weights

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

    def summary(self, depth: int | None = None) -> Summary:
        """Shapes, parameters and cost by block. Print it, or let a notebook show it."""
        from netc.views.summary import Summary

        return Summary(self.checked, depth)

    def diff(self, other: Net, depth: int | None = None) -> Diff:
        """What `netc diff` shows of the change from this net to the other."""
        from netc.views.diff import Diff

        return Diff(self.checked, other.checked, depth)

    def draw(
        self,
        format: str = "svg",
        depth: int | None = None,
        block: str | None = None,
        loss: bool = False,
        horizontal: bool = False,
    ) -> bytes:
        """The drawing of `netc draw`, as "svg", "png", "dot" or "mermaid"."""
        from netc.views import drawing
        from netc.views.diagram import Diagram

        if format not in ("svg", "png", "dot", "mermaid"):
            raise OptionError(f"there is no format {format!r}", "choose from svg, png, dot, mermaid")
        diagram = Diagram(self.checked, depth, block, loss)
        if format in ("svg", "png"):
            return drawing.picture(diagram, format, horizontal)
        return (drawing.dot if format == "dot" else drawing.mermaid)(diagram, horizontal).encode()

    def profile(
        self, train: bool = False, batch: int | None = None, depth: int | None = None, **engine: Any
    ) -> Timings:
        """What `netc profile` measures. `engine` takes `provider`, `threads`, `precision` and `tune`."""
        from netc.runtime.backend.engine import Engine
        from netc.views.timings import measure

        if batch is not None and not (isinstance(batch, int) and batch > 0):
            raise OptionError(f"the batch must be a whole number above 0, not {batch!r}")
        return measure(self.checked, train, batch, depth, Engine(**engine))

    def with_outputs(self, *names: str) -> Net:
        """The net with these layers' results as its outputs, by the names that `summary` shows."""
        from netc.compiler.transforms.outputs import with_outputs

        return self._changed(with_outputs(self.checked, names)) if names else self

    def augmented(self, layers: str | None) -> Net:
        """The net with augmentation layers in front, such as "random_mirror -> random_rotate(10)"."""
        from netc.compiler.transforms.augmentation import augmented

        if layers is None:
            return self
        checked = augmented(self.checked, layers)
        # Layers that were asked for and would do nothing.
        if idle := checked.warnings[len(self.checked.warnings) :]:
            raise SpecError(idle)
        return self._changed(checked)

    def compile(
        self,
        weights: Source | None = None,
        target: str | None = None,
        batch: int = 1,
        *,
        seed: int = 0,
        fresh: Iterable[str] = (),
        rename: Renames = (),
        drop: Iterable[str] = (),
        labels: Labels | None = None,
        normalize: str | None = None,
        provider: str = "cpu",
        threads: int | None = None,
        precision: Literal["fp32", "tf32", "fp16"] = "fp32",
        tune: bool = False,
    ) -> Model:
        """The inference graph with its weights: a path, "hf:OWNER/REPO", a dict, or drawn from `seed`.

        Without a `target`, `Model.run` uses the provider's own and `Model.save` the portable one.
        `labels` are class names, or a file of them. `normalize` says how photos are scaled.
        """
        from netc.model import Model
        from netc.runtime.backend.engine import Engine
        from netc.runtime.inference.stored import CompiledNet

        engine, needed = Engine(provider, threads, precision, tune, target), self.checked.inference_weights
        store, metadata = self._weights(weights, seed, fresh, rename, drop, labels, normalize, needed)
        # A checkpoint may lack auxiliary heads, and a loss through drawn ones would mean nothing.
        has_loss = (weights is None and self.file is None) or set(store.drawn) <= set(needed)
        return Model([CompiledNet(self.checked, store, metadata, engine, batch, has_loss)])

    def gradient_graph(
        self, wrt: Sequence[str] = (), *, freeze: Patterns = (), only: Patterns = ()
    ) -> TrainingGraph:
        """The loss and its gradients, as `netc compile --grad` writes them; also those of inputs in `wrt`."""
        from netc.compiler.training.graphs import gradient
        from netc.training_graph import TrainingGraph

        return TrainingGraph(self, lambda net: gradient(net, self._frozen(freeze, only), _listed(wrt)))

    def step_graph(
        self,
        optimizer: Kind | None = None,
        *,
        weight_decay: float | None = None,
        clip: float | None = None,
        ema: float | None = None,
        nesterov: bool = False,
        freeze: Patterns = (),
        only: Patterns = (),
    ) -> TrainingGraph:
        """A whole training step, as `netc compile --step` writes it."""
        from netc.compiler.training.graphs import step
        from netc.training_graph import TrainingGraph, chosen_optimizer

        method = chosen_optimizer(optimizer, weight_decay, clip, ema, nesterov)
        return TrainingGraph(self, lambda net: step(net, method, self._frozen(freeze, only)))

    def save_weights(
        self, path: str | os.PathLike[str], weights: Source | None = None, seed: int = 0, **checkpoint: Any
    ) -> None:
        """Writes the weights that training would start from. `checkpoint` takes `fresh` and the like."""
        from netc.runtime.weights.loading import save_weights

        save_weights(path, *self._weights(weights, seed, **checkpoint))

    def preview(
        self,
        data: str | os.PathLike[str],
        path: str | os.PathLike[str],
        weights: Source | None = None,
        rows: int = 6,
        columns: int = 7,
        seed: int = 0,
        **checkpoint: Any,
    ) -> None:
        """Writes a sheet of augmented samples as .png or .jpg. `checkpoint` takes `fresh` and the like."""
        from netc.runtime.training.samples import augmented_samples
        from netc.views.sheet import write_sheet

        format = _SHEETS.get(Path(path).suffix.lower())
        if format is None:
            raise OptionError(f"{option('out', path)} must end in .png or .jpg")
        if not 0 < min(rows, columns) <= max(rows, columns) <= _MOST_SAMPLES:
            raise OptionError(f"a sheet has at most {_MOST_SAMPLES} rows and columns")
        store, _ = self._weights(weights, seed, **checkpoint, needed=())
        write_sheet(*augmented_samples(self.checked, store, Path(data), rows, columns, seed), path, format)

    def _changed(self, checked: CheckedNet) -> Net:
        return Net(checked, self._own_weights, self.file)

    def _frozen(self, freeze: Patterns, only: Patterns) -> set[str]:
        from netc.runtime.weights.loading import frozen_weights

        return frozen_weights(self.checked, _listed(freeze), _listed(only))

    def _weights(
        self,
        source: Source | None,
        seed: int = 0,
        fresh: Iterable[str] = (),
        rename: Renames = (),
        drop: Iterable[str] = (),
        labels: Labels | None = None,
        normalize: str | None = None,
        needed: Collection[str] | None = None,
    ) -> tuple[Weights, Metadata]:
        from netc.runtime.weights.loading import load_weights

        net, source = self.checked, self._own_weights if source is None else source
        store = load_weights(
            net, source, seed=seed, fresh=fresh, rename=rename, drop=drop, normalize=normalize, needed=needed
        )
        return store, store.metadata.with_labels(labels, {name: y.shape for name, y in net.outputs.items()})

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


def _listed(patterns: Patterns) -> list[str]:
    return [patterns] if isinstance(patterns, str) else list(patterns)


def _plain(settings: dict[str, object]) -> dict[str, object]:
    # `classes=labels.max() + 1` is a NumPy number.
    return {name: value.tolist() if hasattr(value, "tolist") else value for name, value in settings.items()}
