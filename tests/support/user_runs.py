"""Commands as a user gives them, in the working folder, and small nets and data for them."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image

CE = "target label: int64[N]  loss [y, label] -> cross_entropy"
TABLE = f"net n {{ input x: [N, 4]  output y = x -> dense(8) -> relu -> dense(2)  {CE} }}"
PICTURES = f"net n {{ input x: [N, 1, 8, 8]  output y = x -> conv(2, 3) -> flatten -> dense(2)  {CE} }}"
SEGMENTER = """net n { input x: [N, 1, 4 * H, 4 * W]  target mask: int64[N, 4 * H, 4 * W]
  output y = x -> conv(3, 1)  loss [y, mask] -> cross_entropy }"""


def binary(inputs, layers, target):
    return f"""net n {{ input x: {inputs}  target t: {target}
      output y = x -> {layers}  loss [y, t] -> binary_cross_entropy }}"""


class User:
    def __init__(self, cli):
        self.cli = cli

    def ok(self, *words):
        result = self.cli(*words)
        assert result.status == 0, result.err
        return result

    def refused(self, *words):
        result = self.cli(*words)
        assert result.status and "Traceback" not in result.err
        return result.err

    def train(self, text, data, *options, fails=False):
        Path("n.net").write_text(text)
        words = "train", "n.net", "--data", stored(data), "-o", "run", "--overwrite", "--epochs", 2, *options
        return self.refused(*words) if fails else self.ok(*words).err

    def scores(self, data, *options, model=("run/model.onnx",)):
        return json.loads(self.ok("eval", *model, "--data", stored(data), "--format", "json", *options).out)

    def outputs(self, data, *options, model="run/model.onnx"):
        self.ok("run", model, stored(data), "-o", "out.npz", *options)
        return np.load("out.npz")["y"]


def stored(data):
    """A path for arrays, or the path itself."""
    if not isinstance(data, dict):
        return data
    np.savez("data.npz", **data)
    return "data.npz"


def plain_session(path="run/model.onnx", **arrays):
    return onnxruntime.InferenceSession(path).run(None, arrays)[0]


def pixels(count=12, shape=(1, 8, 8), seed=0):
    return np.random.default_rng(seed).integers(256, size=(count, *shape), dtype=np.uint8)


def save_photos(folder, images, labels=None):
    """As PNG files, in class folders if there are labels. Sorting them by name keeps their order."""
    for number, image in enumerate(images):
        place = Path(folder, "" if labels is None else str(labels[number]))
        place.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[0] if len(image) == 1 else image.transpose(1, 2, 0)).save(
            place / f"{number:03}.png"
        )
    return folder


def history():
    return [json.loads(line) for line in Path("run/metrics.jsonl").read_text().splitlines()]
