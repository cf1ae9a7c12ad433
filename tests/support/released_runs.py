"""The runs whose files, as an earlier release wrote them, are kept in tests/released.

With that release installed, `python tests/support/released_runs.py FOLDER` writes them again.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
from PIL import Image

SPECS = """
net table {
  input x: [N, 4]
  target label: int64[N]
  output logits = x -> dense(6) -> batchnorm -> relu -> dropout(0.1) -> dense(3)
  loss [logits, label] -> cross_entropy
}
net binary {
  input x: [N, 4]
  target label: [N, 1]
  output logit = x -> dense(1)
  loss [logit, label] -> binary_cross_entropy
}
net pictures {
  input image: [N, 1, 8, 8]
  target label: int64[N]
  output logits = image -> normalize(0.5, 0.25) -> conv(2, 3) -> relu -> flatten -> dense(3)
  loss [logits, label] -> cross_entropy
}
net autoencoder {
  input image: [N, 1, 8, 8]
  target clean: [N, 1, 8, 8]
  output again = image -> conv(1, 3, pad = 1)
  loss [again, clean] -> mse
}
net tagger {
  input words: int64[N, T]
  input lengths: int64[N]
  target tags: int64[N, T]
  output logits = [words -> embedding(9, 3), lengths] -> gru(3, bidirectional = true) -> dense(3)
  loss [logits, tags] -> cross_entropy(ignore = -1)
}
"""
# Each run's net, data, inputs for `netc run`, and options.
RUNS = {
    "bytes": ("table", "table.npz", "table.npz", []),
    "averaged": ("table", "table.npz", "table.npz", ["--ema", "0.5", "--optimizer", "momentum"]),
    "tested": ("table", "split", "table.npz", []),
    "held": ("binary", "binary.npz", "binary.npz", ["--holdout", "0.25"]),
    "photos": ("pictures", "photos", "photos", ["--augment", "random_mirror"]),
    "floats": ("pictures", "floats.npz", "floats.npz", ["--lr", "1e-5"]),
    "emnist": ("pictures", "emnist", "photos", []),
    "cleaned": ("autoencoder", "cleaned.npz", "cleaned.npz", []),
    "tagged": ("tagger", "tags.npz", "tags.npz", []),
}


def write_data():
    """Into the working folder. RandomState gives the same numbers in every release of NumPy."""
    random = np.random.RandomState(0)
    Path("nets.net").write_text(SPECS)
    x, label = random.randint(0, 200, (24, 4)).astype(np.uint8), np.arange(24) % 3
    images = random.randint(0, 256, (24, 1, 8, 8)).astype(np.uint8)
    for folder in ("split", "emnist", "photos/a", "photos/b", "photos/c"):
        Path(folder).mkdir(parents=True)
    np.savez("table.npz", x=x, label=label)
    np.savez("split/train.npz", x=x[:16], label=label[:16])
    np.savez("split/test.npz", x=x[16:], label=label[16:])
    np.savez("binary.npz", x=x / 100, label=(label[:, None] == 0).astype(np.float32))
    np.savez("floats.npz", image=images.astype(np.float32), label=label)
    np.savez("cleaned.npz", image=images, clean=images[::-1])
    words, lengths = random.randint(0, 9, (24, 5)), random.randint(1, 6, 24)
    np.savez("tags.npz", words=words, lengths=lengths, tags=words % 3)
    for number, image in enumerate(images):
        Image.fromarray(image[0]).save(f"photos/{'abc'[label[number]]}/{number:02}.png")
    for role, array in (("images", images[:, 0]), ("labels", label.astype(np.uint8))):
        header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
        Path(f"emnist/emnist-digits-train-{role}-idx{array.ndim}-ubyte").write_bytes(header + array.tobytes())


def training(name, epochs):
    net, data, _, options = RUNS[name]
    return [
        "train",
        f"nets.net:{net}",
        "--data",
        data,
        "-o",
        f"runs/{name}",
        "--batch",
        "8",
        "--epochs",
        epochs,
        *options,
    ]


def _netc(*words):
    command = [sys.executable, "-m", "netc", *map(str, words)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def _keep_runs(folder):
    for name, (_, data, inputs, _) in RUNS.items():
        _netc(*training(name, 2))
        (folder / name).mkdir(parents=True)
        for file in ("model.onnx", "weights.safetensors", "checkpoint.safetensors"):
            shutil.copy(Path("runs", name, file), folder / name)
        _netc("run", f"runs/{name}/model.onnx", inputs, "-o", folder / name / "outputs.npz")
        scores = json.loads(_netc("eval", f"runs/{name}/model.onnx", "--data", data, "--format", "json"))
        _netc(*training(name, 4), "--resume")
        history = [json.loads(line) for line in Path("runs", name, "metrics.jsonl").read_text().splitlines()]
        expected = {"eval": scores, "resumed": [line | {"seconds": 0} for line in history]}
        (folder / name / "expected.json").write_text(json.dumps(expected) + "\n")
    members = [folder / name / "model.onnx" for name in ("photos", "emnist")]
    _netc("compile", *members, "--crops", 2, "-o", folder / "ensemble.onnx")
    _netc("run", folder / "ensemble.onnx", "photos", "-o", folder / "ensemble.npz")


if __name__ == "__main__":
    kept = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        write_data()
        _keep_runs(kept)
