"""The scripts in examples/ do what the docs say."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from training_samples import metrics

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def script(name, *words):
    return subprocess.run(
        [sys.executable, EXAMPLES / name, *words], capture_output=True, text=True, check=True
    ).stdout


def test_quickstart(cli):
    script("quickstart.py")
    assert cli("train", EXAMPLES / "shapes.net", "--data", "shapes", "-o", "run").status == 0
    assert max(line["val_accuracy"] for line in metrics(Path("run"))) > 0.8
    [result] = json.loads(cli("run", "run/model.onnx", "shapes/new.png", "--format", "json").out)
    assert result["top"][0]["label"] == "star"
    assert script("curves.py", "run").count("<polyline") == 2


def test_a_compiled_step_trains_without_netc(cli):
    assert (
        cli("compile", EXAMPLES / "curve.net", "--step", "--optimizer", "adam", "-o", "step.onnx").status == 0
    )
    losses = [float(line.split()[-1]) for line in script("step_loop.py", "step.onnx").splitlines()]
    assert losses[-1] < 0.01 < losses[0]


def test_only_a_tagger_that_reads_both_ways_sees_later_words(cli):
    script("tagger_data.py")
    for both in ("true", "false"):
        options = "--set", f"both_ways={both}", "--epochs", 2, "--lr", 0.01
        assert cli("train", EXAMPLES / "tagger.net", "--data", "sentences", "-o", both, *options).status == 0
    assert (
        metrics(Path("false"))[-1]["val_accuracy"] < 0.75 < 0.95 < metrics(Path("true"))[-1]["val_accuracy"]
    )
