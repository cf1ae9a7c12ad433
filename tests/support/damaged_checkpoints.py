"""Mutates checkpoints of every format, and reads them. Anything but a NetcError is a fault.

python tests/support/damaged_checkpoints.py 2000     # so many of each format
"""

import argparse
import json
import math
import random
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import torch
from damaged_files import change, cut
from safetensors.torch import save_file

import netc
from netc.runtime.weights.formats.base import FLOAT_TYPES
from netc.runtime.weights.formats.detect import locate, open_checkpoint
from netc.runtime.weights.loading import load_weights

SPEC = "net n { input x: [N, 3, 4, 4] output y = x -> a: conv(2, 1) -> reshape([N, 2, 16]) -> b: dense(4) }"
FILES = (
    "zip.pt",
    "legacy.pt",
    "module.pt",
    "m.safetensors",
    "m.onnx",
    "shards/model.safetensors.index.json",
    "shards/config.json",
    "shards/preprocessor_config.json",
)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = torch.nn.Conv2d(3, 2, 1), torch.nn.Linear(16, 4)

    def forward(self, x):
        return self.b(self.a(x).flatten(2))


def write_samples(folder):
    torch.manual_seed(0)
    model = Model()
    state = model.state_dict()
    views = {**state, "b.weight": torch.randn(20, 4).half()[2:18].T}
    saved = {"state_dict": views, "args": argparse.Namespace(kinds={1}), "steps": [1, 2.0, None]}
    torch.save(saved, folder / "zip.pt")
    torch.save(saved, folder / "legacy.pt", _use_new_zipfile_serialization=False)
    torch.save(model, folder / "module.pt", pickle_protocol=4)
    save_file(state, folder / "m.safetensors")
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, (torch.ones(1, 3, 4, 4),), folder / "m.onnx", dynamo=False)
    (shards := folder / "shards").mkdir()
    for layer in "ab":
        save_file({name: state[name] for name in state if name[0] == layer}, shards / f"{layer}.safetensors")
    sizes = {"size": {"shortest_edge": 6}, "do_center_crop": True, "crop_size": 4, "resample": 3}
    for name, content in {
        "model.safetensors.index.json": {"weight_map": {name: f"{name[0]}.safetensors" for name in state}},
        "config.json": {"model_type": "x", "id2label": {"0": "a", "1": "b"}},
        "preprocessor_config.json": {"image_mean": [0.5] * 3, "image_std": [0.25] * 3, **sizes},
    }.items():
        (shards / name).write_text(json.dumps(content))


def anywhere(data, draw):
    """Changes a byte, or copies a few over others, which makes likelier pickles than noise does."""
    data = bytearray(data)
    place, source, count = draw.randrange(len(data)), draw.randrange(len(data)), draw.choice([0, 1, 2, 8])
    piece = data[source : source + count] or bytes([draw.randrange(256)])
    data[place : place + len(piece)] = piece
    return data


def outcomes(folder, name, count, seed=0):
    """How many of the mutated files were read, and how many refused."""
    path, draw, net, found = folder / name, random.Random(seed), netc.parse(SPEC).checked, Counter()
    source, original = folder / name.partition("/")[0], path.read_bytes()
    assert not load_weights(net, source).untrained
    for _ in range(count):
        path.write_bytes(draw.choice([cut, change, anywhere, anywhere, anywhere])(original, draw))
        try:
            with warnings.catch_warnings(action="error"):
                checkpoint = open_checkpoint(locate(source))
                for tensor, entry in checkpoint.entries.items():
                    if entry.dtype in FLOAT_TYPES and math.prod(entry.shape) < 10**6:
                        assert checkpoint.read(tensor).shape == entry.shape
                dict(load_weights(net, source))
            found["read"] += 1
        except netc.NetcError:
            found["refused"] += 1
    path.write_bytes(original)
    return found


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        write_samples(Path(temporary))
        for file in FILES:
            print(file, dict(outcomes(Path(temporary), file, int(sys.argv[1]), seed=1)), flush=True)
