"""A small net and class folders for the tests of training on photos."""

import json

import numpy as np
import onnxruntime
from PIL import Image

SMALL = """
net small(classes = 3, mean = 0.5) {
  input image: [N, 3, 16, 16]
  target label: int64[N]
  output logits = image -> normalize(mean, 0.25)
    -> stem: (conv(16, 3, pad = 1) -> batchnorm -> relu)
    -> stage: (conv(16, 3, stride = 2, pad = 1) -> batchnorm -> relu)
    -> global_avgpool -> dropout(0.1) -> fc: dense(classes)
  loss [logits, label] -> cross_entropy
}
"""
ANY_SIZE = SMALL.replace("16, 16]", "H, W]")
CLASSES = ("bleu clair", "rosé", "vert")


def write_photos(folder, classes=CLASSES, count=6, size=(26, 20)):
    """Noise, in which each class has more of one colour."""
    random = np.random.default_rng(0)
    for channel, name in enumerate(classes):
        (folder / name / "nested").mkdir(parents=True)
        (folder / name / ".DS_Store").write_bytes(b"\0")
        for number in range(count):
            pixels = random.integers(120, size=(*size, 3), dtype=np.uint8)
            pixels[..., channel % 3] += 130
            Image.fromarray(pixels).save(folder / name / ("nested" * (number % 2)) / f"{number} é.PNG")
    return folder


def write_spec(folder, text=SMALL, name="small.net"):
    (folder / name).write_text(text)
    return folder / name


def succeeds(result):
    assert result.status == 0, result.err
    return result


def printed(cli, *words):
    return json.loads(succeeds(cli(*words, "--format", "json")).out)


def history(run):
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [{key: value for key, value in line.items() if key != "seconds"} for line in lines]


def stock_session(path):
    session = onnxruntime.InferenceSession(path)
    return session, {
        key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()
    }
