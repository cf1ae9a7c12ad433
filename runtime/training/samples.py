"""A few examples as a net's augmentation layers leave them."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from netc.compiler.passes.modes import resolve
from netc.compiler.passes.rewrite import fix_sizes, rewrite
from netc.compiler.transforms.augmentation import with_colors
from netc.runtime.backend.engine import Engine
from netc.runtime.backend.resources import need_memory
from netc.runtime.data.forms import Source
from netc.runtime.data.forms.arrays import Arrays
from netc.runtime.data.forms.photos import Photos
from netc.runtime.data.image_files import find_images, is_image
from netc.runtime.data.needs import Needs
from netc.runtime.data.parts import open_data
from netc.runtime.data.training_sets import with_room
from netc.runtime.schema.signature import Signature
from netc.runtime.training.colors import measure_colors
from netc.runtime.weights.loading import Weights
from netc.spec.ir.graph import Graph, Value, trace
from netc.spec.ir.net import CheckedNet
from netc.spec.ir.primitives.leaves import Weight, scalar
from netc.spec.layers.augment import Augmentation
from netc.spec.layers.noise import Dropout
from netc.spec.support.errors import NetcError
from netc.spec.support.options import option

# So many photos are read, to measure their colours on.
_MOST_PHOTOS = 64


def augmented_samples(
    net: CheckedNet, weights: Weights, data: Path, rows: int, columns: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Examples as inference sees them, [rows, C, H, W], and as training does, [rows, columns, C, H, W]."""
    shown = _last_image(net)
    source, needs = _examples(data, net), Needs(Signature.of(net), weights.metadata, net)
    dataset = source.dataset(with_room(needs)[1] if isinstance(source, Photos) else needs, training=True)
    chosen = dataset.rows[np.linspace(0, len(dataset) - 1, min(rows, len(dataset))).round().astype(int)]
    arrays, sizes = dataset.signature.arrange(dataset.take(chosen))
    net.with_sizes({name: size for name, size in sizes.items() if name != net.batch})
    need_memory(3 * (columns + 1) * sum(array.nbytes for array in arrays.values()), "the sheet")

    front = replace(net, outputs={"preview/image": shown}, loss=None, updates={})
    front = with_colors(front, weights.metadata.colors or measure_colors(front, weights, dataset, Engine()))
    graph = Graph(net.name, net.inputs | {"seed": net.seed}, front.outputs)
    graph = fix_sizes(rewrite(graph, None, {net.first_example: scalar(0, "int64")}), sizes)
    results = []
    for training, count in ((False, 1), (True, columns)):
        session = Engine().session(resolve(graph, training), weights)
        seeds = [np.array((seed * columns + column) % 2**62) for column in range(count)]
        results.append([session.run(arrays | {"seed": each})["preview/image"] for each in seeds])
    plain, varied = results[0][0], np.stack(results[1], 1)
    # Of other channels than grey or RGB, the first is shown.
    return (plain, varied) if plain.shape[1] == 3 else (plain[:, :1], varied[:, :, :1])


def _last_image(net: CheckedNet) -> Value:
    """The result of the last augmentation before any weight."""
    varying = [step for step in net.root.walk() if isinstance(step.settings, Augmentation | Dropout)]
    outermost = {value for node in trace(net.outputs.values()) for value in node.outputs}
    for step in reversed(varying):
        image = step.outputs[0]
        if (
            image.rank == 4
            and image in outermost
            and not any(isinstance(n.op, Weight) for n in trace([image]))
        ):
            return image
    raise NetcError(
        f"{net.name} does not augment its images",
        f"add {option('augment', 'random_mirror -> random_rotate(10)')} or the like",
    )


def _examples(data: Path, net: CheckedNet) -> Source:
    """Photos need no classes here."""
    files = find_images(data) if data.is_dir() else [data] * is_image(data)
    if files:
        files = files[:: -(-len(files) // _MOST_PHOTOS)]
        return Photos(str(data), files, [""] * len(files))
    parts = open_data(data)
    source = parts[parts.training or parts.held_out]
    if isinstance(source, Arrays) and len(net.inputs) == 1:
        images = [array for array in source.arrays.values() if array.ndim > 2]
        if len(images) == 1:
            return Arrays(
                source.origin, {name: a[:, None] if a.ndim == 3 else a for name in net.inputs for a in images}
            )
    return source
