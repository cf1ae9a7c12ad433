"""Runs the examples in each command's --help, among files with the names that they use."""

import io
import os
import shlex
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
from fault_samples import write_idx
from PIL import Image

from netc.cli import COMMANDS, command_module, main
from netc.spec.support.folders import zoo_folder

MINE = """net mine {
  input image: [N, 3, H, W]
  target label: int64[N]
  output logits = image -> random_mirror -> global_avgpool -> dense(5)
  loss [logits, label] -> cross_entropy
}
"""
TAGGER = """net tagger {
  input tokens: int64[N, T]
  input lengths: int64[N]
  output tags = [tokens -> embedding(3, 2), lengths] -> gru(2)
}
"""
EXAMPLES = [
    " ".join(line.split())
    for command in COMMANDS
    for line in command_module(command).__doc__.replace("\\\n", " ").splitlines()
    if line.startswith("  netc ")
]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("examples")):
        random = np.random.default_rng(0)
        images, labels = random.integers(256, size=(10, 28, 28), dtype="u1"), np.arange(10, dtype="u1")
        for part in ("train", "t10k"):
            write_idx("mnist", part, (images, labels))
        np.savez("test.npz", image=images, label=labels)
        np.save("tokens.npy", [[1, 2, 0]])
        np.save("lengths.npy", [2])
        photos = [f"photos/{part}/{name}/1.jpg" for part in ("train", "test") for name in "abcde"]
        for name in ("cat.jpg", "new.jpg", "holiday/1.jpg", *photos):
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(random.integers(256, size=(40, 40, 3), dtype="u1")).save(name)
        Path("nets").mkdir()
        for name in ("lenet5.net", "old.net", "new.net", "nets/lenet5.net"):
            Path(name).write_text('import "zoo:lenet"\n\nnet digits = lenet5\n')
        shutil.copy(zoo_folder() / "resnet.net", ".")
        Path("mine.net").write_text(MINE)
        Path("tagger.net").write_text(TAGGER)
        for command in (
            "compile tagger.net -o tagger.onnx",
            "compile mine.net -o model.onnx",
            "train zoo:lenet5 --data mnist -o run --epochs 1",
            "train mine.net --data photos -o a --epochs 1",
        ):
            assert main(command.split()) == 0
        for name in "bc":
            shutil.copytree("a", name)
    return folder


@pytest.mark.parametrize("example", EXAMPLES)
def test_example(cli, files, tmp_path, monkeypatch, example):
    if any(heavy in example for heavy in ("hf:", "vgg16", "profile zoo:resnet")) and not os.environ.get(
        "NETC_ALL_EXAMPLES"
    ):
        pytest.skip("it takes a large model; set NETC_ALL_EXAMPLES=1")
    if ".svg" in example and not shutil.which("dot"):
        pytest.skip("needs Graphviz")
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "files"))
    command, _, source = example.partition(" > ")[0].partition(" < ")
    if source:
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(Path(source).read_bytes())))
    words = shlex.split(command)[1:]
    if words[0] == "train":
        shutil.rmtree("run")
    if "model.safetensors" in words:
        cli("init", "zoo:resnet18", "-o", "model.safetensors")
    result = cli(*words)
    assert result.status == 0, result.err
