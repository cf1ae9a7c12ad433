"""Times the augmentation layers against the same transforms in Pillow, on one thread each.

    python benchmarks/augment.py [--seconds 0.3] [--rounds 3]

Both start from decoded 8-bit images and end with a float32 batch, channels first. Pillow makes one call for
each transform, as torchvision's do, with bilinear interpolation. They take turns, and the best round counts.
"""

import argparse
import math
import random
import time

import numpy as np
from PIL import Image, ImageOps

from netc.compiler.passes.modes import resolve
from netc.compiler.passes.rewrite import rewrite
from netc.runtime.backend.engine import Engine
from netc.runtime.schema.signature import Signature
from netc.spec.ir.graph import Graph
from netc.spec.ir.primitives.leaves import scalar
from netc.spec.loader import load_text

BATCH = 64
SIZES = {256: 224, 36: 32}
BILINEAR = Image.Resampling.BILINEAR
LEVELS = np.arange(256)
COMPONENTS = 255 * np.array([(0.27, 0.27, 0.27), (0.1, 0.0, -0.1), (0.027, -0.054, 0.027)])


def mirror(image, size):
    return ImageOps.mirror(image) if random.random() < 0.5 else image


def crop(image, size):
    left, top = (random.randint(0, side - size) for side in image.size)
    return image.crop((left, top, left + size, top + size))


def rotate(image, size):
    return image.rotate(random.uniform(-10, 10), BILINEAR)


def shear(image, size):
    slope = math.tan(math.radians(random.uniform(-10, 10)))
    matrix = (1, slope, -slope * image.height / 2, 0, 1, 0)
    return image.transform(image.size, Image.Transform.AFFINE, matrix, BILINEAR)


def warp(image, size):
    """A mesh of four by four cells whose corners are displaced."""
    marks = [round(i * size / 4) for i in range(5)]
    moved = (
        np.stack(np.meshgrid(marks, marks), -1) + np.random.uniform(-0.05, 0.05, (5, 5, 2)) * size
    ).tolist()
    mesh = [
        (
            (marks[x], marks[y], marks[x + 1], marks[y + 1]),
            (*moved[y][x], *moved[y + 1][x], *moved[y + 1][x + 1], *moved[y][x + 1]),
        )
        for y, x in np.ndindex(4, 4)
    ]
    return image.transform(image.size, Image.Transform.MESH, mesh, BILINEAR)


def shifted(image, shifts):
    return image.point((LEVELS + shifts[:, None]).clip(0, 255).astype(int).ravel().tolist())


LAYERS = {
    "random_mirror": mirror,
    "random_crop(size)": crop,
    "random_rotate(10)": rotate,
    "random_shear(10)": shear,
    "random_warp(0.05)": warp,
    "color_shift(0.05)": lambda image, size: shifted(image, np.random.uniform(-13, 13, 3)),
    "pca_color": lambda image, size: shifted(image, np.random.normal(0, 0.1, 3) @ COMPONENTS),
}
CHAINS = {"mirror, crop": 2, "mirror, crop, rotate": 3, "mirror, crop, rotate, shear": 4, "all seven": 7}


def in_pillow(layers, pixels, size):
    images, batch = [Image.fromarray(each) for each in pixels], np.empty((BATCH, 3, size, size), np.uint8)

    def run():
        for row, image in enumerate(images):
            for layer in layers:
                image = LAYERS[layer](image, size)
            batch[row] = np.asarray(image).transpose(2, 0, 1)
        return np.divide(batch, 255, dtype=np.float32)

    return run


def in_netc(layers, pixels, size):
    side, chain = pixels.shape[1], " -> ".join(layers)
    net = load_text(
        f"net n(size = {size}) {{ input x: [{BATCH}, 3, {side}, {side}]  output y = x -> {chain} }}"
    )
    graph = Graph("n", net.inputs | {"seed": net.seed}, net.outputs)
    graph = resolve(rewrite(graph, None, {net.first_example: scalar(0, "int64")}), training=True)
    engine = Engine(target="cpu")
    session, signature = engine.load(engine.lower(graph, {}, 1).graph, {}, 1), Signature.of(net)
    x = pixels.transpose(0, 3, 1, 2).copy()
    return lambda: session.run(signature.convert({"x": x}) | {"seed": np.array(random.getrandbits(60))})


def rate(run, seconds):
    start, count = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        run()
        count += BATCH
    return count / (time.perf_counter() - start)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=0.3)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print("| Crop | Transforms | netc, images/s | Pillow, images/s | Ratio |\n|---|---|---|---|---|")
    for side, size in SIZES.items():
        pixels = np.random.default_rng(0).integers(256, size=(BATCH, side, side, 3), dtype=np.uint8)
        for name, count in CHAINS.items():
            runs = [make(list(LAYERS)[:count], pixels, size) for make in (in_netc, in_pillow)]
            rounds = [[rate(run, options.seconds) for run in runs] for _ in range(options.rounds)]
            ours, theirs = np.max(rounds, 0)
            print(f"| {size} of {side} | {name} | {ours:,.0f} | {theirs:,.0f} | {ours / theirs:.1f} |")


if __name__ == "__main__":
    main()
