"""Measures the principal components of the colours that reach each `pca_color` layer."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from netc.compiler.transforms.augmentation import Colors, color_nodes
from netc.runtime.backend.engine import Engine
from netc.runtime.backend.executor import Executor
from netc.runtime.data.dataset import Dataset
from netc.spec.ir.net import CheckedNet
from netc.spec.ir.primitives.spatial.colors import COMPONENTS

_MOST_EXAMPLES = 2000


def measure_colors(
    net: CheckedNet, weights: Mapping[str, np.ndarray], data: Dataset, engine: Engine
) -> Colors:
    """On examples from all over the data, without augmentation."""
    sample = replace(data, rows=data.rows[:: -(-len(data) // _MOST_EXAMPLES)])
    colors = {}
    for path, node in color_nodes(net).items():
        inputs = {name: x for name, x in (net.inputs | net.targets).items() if name in data.columns}
        before = replace(net, inputs=inputs, targets={}, outputs={"pca/pixels": node.inputs[0]}, loss=None)
        executor = Executor(before, weights, replace(engine, target="portable", tune=False))
        batches = (executor.run(batch)["pca/pixels"] for batch in sample.batches(sample.split(16)))
        colors[path] = _components(batches).tolist()
    return colors


def _components(batches: Iterable[np.ndarray]) -> np.ndarray:
    sums, products, count = np.zeros(1), np.zeros(1), 0
    for images in batches:
        pixels = images.swapaxes(0, 1).astype(np.float64, order="C").reshape(images.shape[1], -1)
        sums, products, count = sums + pixels.sum(1), products + pixels @ pixels.T, count + pixels.shape[1]
    covariance = np.nan_to_num(products / count - np.outer(sums, sums) / count**2, posinf=0, neginf=0)
    variances, directions = np.linalg.eigh(covariance)
    rows = (directions * np.sqrt(np.maximum(variances, 0))).T[::-1][:COMPONENTS]
    # A component has no sign of its own, and libraries differ in the one they give it.
    rows = rows * np.sign(np.take_along_axis(rows, np.abs(rows).argmax(1)[:, None], 1))
    return np.pad(rows, [(0, COMPONENTS - len(rows)), (0, 0)]).round(6)
