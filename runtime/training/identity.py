"""What decides a run's result. A checkpoint is continued only by a run that agrees on all of it."""

import hashlib
from collections.abc import Collection, Iterable
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import numpy as np

from netc.compiler.training.optimizers import Optimizer
from netc.runtime.data.arrays import digest_of
from netc.runtime.data.dataset import Dataset
from netc.runtime.training.checkpoint import SPEC
from netc.runtime.training.plan import Plan
from netc.runtime.weights.loading import Weights
from netc.spec.ir.graph import Graph, Node
from netc.spec.ir.net import CheckedNet
from netc.spec.ir.primitives.scan import Scan


def run_identity(
    net: CheckedNet,
    weights: Weights,
    frozen: Collection[str],
    optimizer: Optimizer,
    plan: Plan,
    data: Dataset,
    val: Dataset | None,
) -> dict[str, Any]:
    """Options by their names, and hashes of the rest. Paths play no part, so a run can be moved."""
    assert net.loss is not None
    options = asdict(plan) | asdict(optimizer) | {"optimizer": optimizer.kind}
    # Neither changes a step that has been taken, so a finished run can be continued with more of them.
    del options["kind"], options["patience"]
    options["epochs"] = None if plan.extendable else plan.epochs
    graph = Graph("", net.inputs | net.targets, net.outputs | net.updates | {"loss": net.loss})
    drawn = set(weights.drawn)
    return {f"--{name.replace('_', '-')}": value for name, value in options.items()} | {
        "netc": version("netc"),
        SPEC: _hash(str(graph) + _bodies(graph.nodes())),
        "the weights' names or shapes": _hash(repr(sorted(weights.shapes.items()))),
        "the initial weights": _hash(repr([digest_of({n: weights[n]}) for n in weights if n not in drawn])),
        "the frozen weights": _hash(repr(sorted(frozen))),
        "the training data": _hash_data(data),
        "the validation data": val and _hash_data(val),
    }


def _bodies(nodes: Iterable[Node]) -> str:
    """The insides of scans, which a graph's text leaves out."""
    scans = [node.op for node in nodes if isinstance(node.op, Scan)]
    return "".join(repr([node.op for node in scan.body]) + _bodies(scan.body) for scan in scans)


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _hash_data(data: Dataset) -> str:
    return _hash(data.digest() + digest_of({"rows": data.rows.astype(np.int64)}))
