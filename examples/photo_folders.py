"""Saves some of Fashion-MNIST (Zalando Research, MIT licence) as class folders of PNG files.

python examples/photo_folders.py fashion-mnist/ clothes/

`clothes/train` gets 50 images of each class, and `clothes/test` 100 from the test set.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

from netc.runtime.data.idx import read_idx

CLASSES = (
    "T-shirt",
    "trouser",
    "pullover",
    "dress",
    "coat",
    "sandal",
    "shirt",
    "sneaker",
    "bag",
    "ankle boot",
)


def save(source: Path, part: str, folder: Path, each: int) -> None:
    images, labels = (read_idx(next(source.glob(f"{part}-{kind}-*"))) for kind in ("images", "labels"))
    for label, name in enumerate(CLASSES):
        (folder / name).mkdir(parents=True, exist_ok=True)
        for row in np.flatnonzero(labels == label)[:each]:
            Image.fromarray(images[row]).save(folder / name / f"{row}.png")


if __name__ == "__main__":
    source, target = map(Path, sys.argv[1:])
    save(source, "train", target / "train", 50)
    save(source, "t10k", target / "test", 100)
