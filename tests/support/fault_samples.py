"""A small net with every kind of file that goes with it, and ways to start netc as a process."""

import gzip
import os
import subprocess
import sys

import numpy as np
from PIL import Image

from netc.cli import main

SPEC = """net small(hidden = 6) {
  input image: [N, 1, 8, 8]
  target label: int64[N]
  output logits = image -> conv(2, 3) -> flatten -> dense(hidden) -> relu -> dense(3)
  loss [logits, label] -> cross_entropy
}
"""
NETC = [sys.executable, "-m", "netc"]
TRAIN = "train small.net --data data.npz -o run --epochs 2 --threads 1"


def write_idx(folder, prefix, arrays, packed=False):
    os.makedirs(folder, exist_ok=True)
    for name, array in zip(("images-idx3", "labels-idx1"), arrays, strict=True):
        data = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()
        with open(f"{folder}/{prefix}-{name}-ubyte{'.gz' * packed}", "wb") as file:
            file.write(gzip.compress(data, mtime=0) if packed else data)


def write_samples():
    """Into the working folder."""
    random = np.random.default_rng(0)
    images, labels = random.integers(256, size=(6, 8, 8), dtype="u1"), np.arange(6, dtype="u1") % 3
    with open("small.net", "w") as file:
        file.write(SPEC)
    np.save("images.npy", images)
    np.savez("data.npz", image=images, label=labels)
    np.savez_compressed("packed.npz", image=images, label=labels)
    write_idx("idx", "t10k", (images, labels))
    write_idx("gz", "t10k", (images, labels), packed=True)
    for suffix in ("png", "jpg", "webp", "tif", "bmp", "gif"):
        Image.fromarray(images.reshape(16, 24)).save(f"photo.{suffix}")
    assert main(TRAIN.split()) == 0


def netc(command, *before, **options):
    """`before` is a program that starts netc."""
    words = [*before, *NETC, *command.split()]
    return subprocess.run(words, **{"capture_output": True, "text": True, "timeout": 120} | options)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
