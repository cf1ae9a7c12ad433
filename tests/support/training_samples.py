"""Small nets and data sets for the tests of training."""

import gzip
import json

import numpy as np
from PIL import Image

CLASSIFIER = """
net classifier(classes = 3) {
  input x: [N, 5]
  target label: int64[N]
  output logits = x -> dense(7) -> tanh -> dense(classes)
  loss [logits, label] -> cross_entropy
}
"""

# Random draws and running statistics: all the state that a resumed run could get wrong.
STATEFUL = CLASSIFIER.replace("tanh", "batchnorm -> relu -> dropout(0.25)")

PICTURES = """
net pictures(classes = 4) {
  input image: [N, 1, 8, 8]
  target label: int64[N]
  output logits = image -> flatten -> dense(classes)
  loss [logits, label] -> cross_entropy
}
"""

TAGGER = """
net tagger {
  input words: int64[N, T]
  input lengths: int64[N]
  target tags: int64[N, T]
  output logits = [words -> embedding(9, 4), lengths] -> gru(5, bidirectional = true) -> dense(3)
  loss [logits, tags] -> cross_entropy(ignore = -1)
}
"""


def points(count, seed=0):
    """Examples for CLASSIFIER, whose class is the largest of their first three values."""
    x = np.random.default_rng(seed).normal(size=(count, 5)).astype(np.float32)
    return {"x": x, "label": x[:, :3].argmax(1)}


def write_spec(folder, text, name="net.net"):
    (folder / name).write_text(text)
    return folder / name


def write_npz(folder, arrays, name="data.npz"):
    np.savez(folder / name, **arrays)
    return folder / name


def idx_bytes(array):
    return (
        bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.astype("u1").tobytes()
    )


def write_idx(folder, prefix, images, labels, packed=False):
    folder.mkdir(exist_ok=True)
    for name, array in (("images-idx3-ubyte", images), ("labels-idx1-ubyte", labels)):
        data = idx_bytes(array)
        (folder / f"{prefix}-{name}{'.gz' * packed}").write_bytes(gzip.compress(data) if packed else data)


def write_photos(folder, classes, count=6):
    """`classes` gives each folder's name the quarter of its pictures that is white."""
    random = np.random.default_rng(len(str(folder.name)))
    for name, quarter in classes.items():
        (folder / name).mkdir(parents=True)
        for number in range(count):
            pixels = random.integers(60, size=(8, 8), dtype=np.uint8)
            pixels[2 * quarter : 2 * quarter + 2] = 255
            Image.fromarray(pixels).save(folder / name / f"{number}.png")
    return folder


def metrics(run, without=()):
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [{key: value for key, value in line.items() if key not in without} for line in lines]


def evaluated(cli, *words):
    result = cli("eval", *words, "--format", "json")
    assert result.status == 0, result.err
    return json.loads(result.out)
