"""`netc train`: what a run writes, and how it stops and resumes."""

import json
import signal
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from training_samples import CLASSIFIER, STATEFUL, evaluated, metrics, points, write_npz, write_spec

from netc.runtime.inference.stored import CompiledNet
from netc.runtime.training.loop import Loop
from netc.runtime.training.storage import checkpoint
from netc.spec.support.errors import NetcError
from netc.spec.support.files import locked

RESULTS = ("weights.safetensors", "last.safetensors", "model.onnx")


@pytest.fixture
def train(cli, tmp_path):
    """Trains STATEFUL for 3 epochs of 7 steps into tmp_path/run; later options replace earlier ones."""
    spec, data = write_spec(tmp_path, STATEFUL), write_npz(tmp_path, points(50))
    val = write_npz(tmp_path, points(30, 1), "val.npz")
    words = ["train", spec, "--data", data, "--val", val, "-o", tmp_path / "run", "--epochs", 3, "--batch", 8]

    def run(*options):
        return cli(*words, *options)

    run.words = list(map(str, words))
    return run


def assert_same_run(a, b):
    assert metrics(a, without=["seconds"]) == metrics(b, without=["seconds"])
    for name in RESULTS:
        assert (a / name).read_bytes() == (b / name).read_bytes(), name


def at_step(monkeypatch, step, action):
    """Calls `action` after the run's step of this number."""
    count = Loop._count

    def counting(loop, arrays):
        if loop.stepper.steps == step:
            action()
        return count(loop, arrays)

    monkeypatch.setattr(Loop, "_count", counting)


def test_a_run_learns_and_writes_its_files(train, cli, tmp_path):
    result, run = train("--epochs", 12, "--lr", 0.03), tmp_path / "run"
    assert result.status == 0 and "epoch 12/12" in result.err and "\x1b" not in result.err
    lines = metrics(run)
    assert [line["epoch"] for line in lines] == list(range(1, 13))
    assert all(line.keys() >= {"loss", "seconds", "val_loss", "val_accuracy"} for line in lines)
    best = min(lines, key=lambda line: (-line["val_accuracy"], line["val_loss"]))
    assert best["val_accuracy"] > 0.75 and f"kept epoch {best['epoch']}" in result.out
    for model, line in (
        ([run / "model.onnx"], best),
        ([tmp_path / "net.net", "--weights", run / "weights.safetensors"], best),
        ([tmp_path / "net.net", "--weights", run / "last.safetensors"], lines[-1]),
    ):
        scores = evaluated(cli, *model, "--data", tmp_path / "val.npz")
        assert (scores["loss"], scores["accuracy"]) == pytest.approx(
            (line["val_loss"], line["val_accuracy"]), abs=1e-5
        )


def test_early_stopping_keeps_the_best(train, cli, tmp_path):
    wrong = points(30, 1)
    val = write_npz(tmp_path, wrong | {"label": (wrong["label"] + 1) % 3}, "wrong.npz")
    options = "--val", val, "--epochs", 50, "--lr", 0.05, "--patience", 2, "--keep", "loss"
    assert "stopped early after 3 epochs; kept epoch 1" in train(*options).out
    loss = evaluated(cli, tmp_path / "run/model.onnx", "--data", val)["loss"]
    assert loss == pytest.approx(metrics(tmp_path / "run")[0]["val_loss"], abs=1e-5)
    assert "kept epoch 1" in train(*options, "--resume").out and len(metrics(tmp_path / "run")) == 3


def test_the_seed_decides_the_result(train, tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        train("-o", tmp_path / name, "--seed", seed, "--epochs", 1)
    assert_same_run(tmp_path / "a", tmp_path / "b")
    assert metrics(tmp_path / "a")[0]["loss"] != metrics(tmp_path / "c")[0]["loss"]


@pytest.mark.parametrize(("step", "number"), [(3, signal.SIGINT), (14, signal.SIGTERM), (21, signal.SIGINT)])
def test_a_signal_saves_first(train, tmp_path, monkeypatch, step, number):
    options = "--ema", 0.9, "--schedule", "cosine", "--warmup", 0.5
    train(*options, "-o", tmp_path / "whole")
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch:
        at_step(patch, step, lambda: signal.raise_signal(number))
        stopped = train(*options)
    signal.signal(signal.SIGINT, before)
    assert stopped.status == 128 + number and f"saved after {step} steps" in stopped.err
    assert f"resuming after {step} steps" in train(*options, "--resume").err
    assert_same_run(tmp_path / "run", tmp_path / "whole")


# Runs the command line, and has the system kill it on the nth call of a function.
KILLER = """
import os, pathlib, signal, sys
from netc.cli import main
from netc.runtime.training.storage.folder import RunFolder
from netc.runtime.training.loop import Loop

owner, name, left = eval(sys.argv[1]), sys.argv[2], int(sys.argv[3])
real = getattr(owner, name)

def call(*arguments):
    global left
    left -= 1
    if not left:
        os.kill(os.getpid(), signal.SIGKILL)
    return real(*arguments)

setattr(owner, name, call)
main(sys.argv[4:])
"""


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_resuming_after_kills(train, tmp_path):
    options = [
        "--epochs",
        "4",
        "--optimizer",
        "adamw",
        "--ema",
        "0.8",
        "--clip",
        "1",
        "--checkpoint-every",
        "0",
    ]
    train(*options, "-o", tmp_path / "whole")
    # While the first checkpoint is half made, between a checkpoint and its line, and within an epoch.
    for moment in ("pathlib.Path replace 1", "RunFolder log 1", "Loop _count 10"):
        words = [sys.executable, "-c", KILLER, *moment.split(), *train.words, *options, "--resume"]
        assert subprocess.run(words, capture_output=True).returncode == -signal.SIGKILL
    with (tmp_path / "run/metrics.jsonl").open("a") as file:
        file.write('{"epoch": 3, "lo')
    assert "resuming after" in train(*options, "--resume").err
    assert_same_run(tmp_path / "run", tmp_path / "whole")
    assert not list((tmp_path / "run").glob(".*partial"))


def test_a_finished_run_can_be_made_longer(train, tmp_path):
    train("-o", tmp_path / "whole")
    train("--epochs", 2)
    assert train("--resume").status == 0
    assert_same_run(tmp_path / "run", tmp_path / "whole")
    assert "already past --epochs 1" in train("--resume", "--epochs", 1).err


def test_resuming_refuses_another_run(train, tmp_path):
    same = "--schedule", "cosine", "--epochs", 1
    train(*same)
    before = {file: file.read_bytes() for file in (tmp_path / "run").iterdir()}
    other = write_npz(tmp_path, points(50, 5), "other.npz")
    for options, words in (
        (["--lr", 0.5], "--lr was 0.001, and is now 0.5"),
        (["--epochs", 2], "--epochs was 1"),
        (["--optimizer", "sgd"], "--optimizer was adam"),
        (["--data", other], "the training data changed"),
        (["--val", other], "the validation data changed"),
        (["--freeze", "dense1"], "the frozen weights changed"),
    ):
        result = train(*same, *options, "--resume")
        assert result.status == 1 and words in result.err
    write_spec(tmp_path, STATEFUL.replace("0.25", "0.5"))
    assert "the spec or its settings changed" in train(*same, "--resume").err
    assert before == {file: file.read_bytes() for file in (tmp_path / "run").iterdir()}
    write_spec(tmp_path, "# A comment changes nothing.\n" + STATEFUL)
    assert train(*same, "--resume").status == 0


def test_a_run_is_never_overwritten_silently(train, tmp_path):
    train()
    run = tmp_path / "run"
    assert "already holds a run" in train().err
    assert "would overwrite" in train("--overwrite", "--weights", run / "weights.safetensors").err
    assert train("--overwrite", "--data", tmp_path / "missing.npz").status == 1
    (run / "checkpoint.safetensors").unlink()
    assert "no checkpoint" in train("--resume").err and len(metrics(run)) == 3
    (run / "notes.txt").write_text("mine")
    assert train("--overwrite", "--epochs", 1).status == 0
    assert len(metrics(run)) == 1 and (run / "notes.txt").exists()


def test_two_runs_cannot_share_a_folder(train, tmp_path):
    with locked(tmp_path / "run"):
        assert "another run is writing" in train().err
    assert train().status == 0


def test_damaged_and_newer_checkpoints(train, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "FORMAT", 99)
        train("--epochs", 1)
    assert "newer netc" in train("--resume").err
    file = tmp_path / "run/checkpoint.safetensors"
    file.write_bytes(file.read_bytes()[:-10])
    assert "cut short" in train("--resume").err
    file.write_bytes((tmp_path / "run/weights.safetensors").read_bytes())
    assert "not a checkpoint" in train("--resume").err


def test_a_failure_while_writing_results_loses_nothing(train, tmp_path, monkeypatch):
    def full(*arguments):
        raise NetcError("no space left on device")

    train("-o", tmp_path / "whole")
    with monkeypatch.context() as patch:
        patch.setattr(CompiledNet, "write", full)
        assert train().status == 1
    assert "resuming after 21 steps" in train("--resume").err
    assert_same_run(tmp_path / "run", tmp_path / "whole")


def test_nan_stops_the_run_and_leaves_a_good_checkpoint(cli, tmp_path):
    text = CLASSIFIER.replace("target label: int64[N]", "target label: [N, 3]").replace(
        "cross_entropy", "mse"
    )
    data = write_npz(tmp_path, points(16) | {"label": np.ones((16, 3))})
    options = "--optimizer", "sgd", "--lr", 30, "--batch", 8, "--epochs", 100
    result = cli("train", write_spec(tmp_path, text), "--data", data, "-o", tmp_path / "run", *options)
    finished = len(metrics(tmp_path / "run"))
    assert result.status == 1 and 0 < finished < 100
    assert any(f"at step {2 * finished + i}, in epoch {finished + 1}" in result.err for i in (1, 2))
    saved = load_file(tmp_path / "run/checkpoint.safetensors")
    assert len(saved["losses"]) and all(np.isfinite(values).all() for values in saved.values())
    assert not (tmp_path / "run/model.onnx").exists()
    assert "NaN" not in json.dumps(metrics(tmp_path / "run"))


@pytest.mark.parametrize(
    "options",
    [
        ["--batch", "0"],
        ["--lr", "nan"],
        ["--ema", "1"],
        ["--warmup", "500"],
        ["--lr-decay", "0.5"],
        ["--holdout", "0.1"],
        ["--optimizer", "adam", "--nesterov"],
    ],
)
def test_wrong_usage(train, tmp_path, options):
    assert train(*options).status == 2 and not (tmp_path / "run").exists()


def test_nan_in_the_first_epoch_leaves_the_folder_free(train):
    assert "in epoch 1" in train("--optimizer", "sgd", "--lr", 1e38).err
    assert train().status == 0


def test_format_1_checkpoints_stay_readable(tmp_path):
    header = """{"format": 1, "identity": {"--lr": 0.5}, "history": [{"epoch": 1, "loss": 2}], "batches": 1,
                 "loss_sum": 8.0, "loss_count": 8, "seconds": 0.1, "best_epoch": 1}"""
    arrays = {"state.w": [1], "state.opt.m.w": [2], "best.w": [3], "losses": [2, 1]}
    arrays = {name: np.array(values, np.float32) for name, values in arrays.items()}
    save_file(arrays, tmp_path / "old", {"netc.checkpoint": header})
    saved = checkpoint.read_checkpoint(tmp_path / "old")
    assert saved.state == {"w": 1, "opt.m.w": 2} and saved.progress.best_weights == {"w": 3}
    assert (saved.progress.epochs, saved.progress.batches, list(saved.progress.losses)) == (1, 1, [2, 1])
