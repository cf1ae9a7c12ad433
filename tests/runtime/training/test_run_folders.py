"""A folder never loses its model to a failed run, and resumes only the run that it holds."""

from pathlib import Path

import numpy as np
import pytest
from user_runs import TABLE, history

import netc

DATA = {"x": np.random.default_rng(0).normal(size=(20, 4)), "label": np.arange(20) % 2}
CELL = """block cell { input x  input h  a = x -> dense(2)  b = h -> dense(2)
  new = (a - b) -> tanh  output new  output new }
""" + TABLE.replace(
    "x -> dense(8)",
    "x -> normalize([1, 2, 3, 4], 2) -> reshape([N, 2, 2]) -> scan(cell, state = [2]) -> flatten",
)


def files():
    return {path.name: path.read_bytes() for path in Path("run").iterdir()}


def test_overwrite_keeps_the_old_model_until_there_is_a_new_one(user):
    user.train(TABLE, DATA, "--holdout", 0.2, "--epochs", 3)
    before = files()
    assert "the loss became" in user.train(TABLE, DATA, "--lr", 1e30, "--batch", 2, fails=True)
    assert files() == before
    user.train(TABLE, DATA)
    assert files().keys() == before.keys() - {"last.safetensors"} and len(history()) == 2
    assert files()["model.onnx"] != before["model.onnx"]


@pytest.mark.parametrize(("old", "new"), [("[1, 2, 3, 4]", "[1, 2, 3, 5]"), ("a - b", "b - a")])
def test_a_changed_constant_or_cell_is_not_resumed(user, old, new):
    user.train(CELL, DATA)
    Path("n.net").write_text(CELL.replace(old, new))
    words = "train", "n.net", "--data", "data.npz", "-o", "run", "--resume", "--epochs", 3
    assert "the spec or its settings changed" in user.refused(*words)
    Path("n.net").write_text(f"# a comment\n{CELL}")
    assert "resuming after 2 steps" in user.ok(*words).err


def test_python_and_the_command_write_the_same_run(user):
    user.train(TABLE, DATA, "--epochs", 4, "--holdout", 0.2, "--nesterov")
    for epochs in (2, 4):
        trainer = netc.Trainer(netc.load("n.net"), nesterov=True)
        lines = trainer.fit("data.npz", epochs, holdout=0.2, out="python", resume=True, quiet=True)
    assert [line["loss"] for line in lines] == [line["loss"] for line in history()]
    for name in ("model.onnx", "weights.safetensors", "last.safetensors"):
        assert Path("python", name).read_bytes() == files()[name]
    with pytest.raises(netc.NetcError, match="resume=True"):
        trainer.fit("data.npz", out="python")
