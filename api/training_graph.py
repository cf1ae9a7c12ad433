"""A net's gradient or step graph, as Python sees it: a file that trains without netc."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from netc.compiler.passes.constant_folding import stored_weights
from netc.compiler.training.optimizers import Kind, Optimizer
from netc.compiler.transforms.augmentation import color_nodes, with_colors
from netc.runtime.backend.engine import Engine
from netc.runtime.inference.stored import CompiledNet
from netc.runtime.schema.labels import Labels
from netc.runtime.training.options import check_number
from netc.runtime.weights.loading import Source
from netc.runtime.weights.renames import Renames
from netc.spec.ir.graph import Graph
from netc.spec.ir.net import CheckedNet
from netc.spec.support.options import OptionError, option

if TYPE_CHECKING:
    from netc.net import Net


def chosen_optimizer(
    kind: Kind | None, weight_decay: float | None, clip: float | None, ema: float | None, nesterov: bool
) -> Optimizer:
    """Adam, unless another is named or `nesterov` asks for momentum."""
    check_number("weight_decay", weight_decay)
    check_number("clip", clip, above=0)
    check_number("ema", ema, above=0, below=1)
    if nesterov and kind not in (None, "momentum"):
        raise OptionError(
            f"{option('nesterov', True)} goes with {option('optimizer', 'momentum')}, not {kind}"
        )
    return Optimizer(kind or ("momentum" if nesterov else "adam"), weight_decay, clip, ema, nesterov)


class TrainingGraph:
    """`Net.gradient_graph` and `Net.step_graph` make one."""

    def __init__(self, net: Net, build: Callable[[CheckedNet], Graph]) -> None:
        self._net, self._build = net, build

    def save(
        self,
        path: str | os.PathLike[str],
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
        precision: str = "fp32",
        tune: bool = False,
    ) -> list[str]:
        """Writes the ONNX file, which holds the frozen `weights` and takes the others. Gives notes on it."""
        engine, net = Engine(precision=precision, tune=tune, target=target), self._net.checked
        engine.require_training()
        options = weights, seed, fresh, rename, drop, labels, normalize
        colors = self._net._weights(*options, needed=())[1].colors if color_nodes(net) else {}
        graph = self._build(with_colors(net, colors))
        stored = stored_weights(graph)
        store, metadata = self._net._weights(*options, needed=stored)
        compiled = CompiledNet(net, store, replace(metadata, untrained=False), engine, batch)
        compiled.write(path, graph)
        notes = compiled.advice()
        if weights is not None and not stored:
            notes.append(
                f"this graph takes all its weights as inputs, so it holds none from {option('weights')}"
            )
        elif stored and set(stored) <= set(store.drawn):
            notes.append(f"the frozen weights are untrained, drawn from seed {seed}; add {option('weights')}")
        return notes
