"""Models, weights and checkpoints that a release wrote keep opening, resuming and giving the same answers."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from released_runs import RUNS, training, write_data

KEPT = Path(__file__).with_name("0.1.0")


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_data()


def expected(name, key):
    return json.loads((KEPT / name / "expected.json").read_text())[key]


def models(cli, name):
    """The stored model, the stored weights, and those weights compiled again."""
    spec = [f"nets.net:{RUNS[name][0]}", "--weights", KEPT / name / "weights.safetensors"]
    assert cli("compile", *spec, "-o", "again.onnx").status == 0
    return [KEPT / name / "model.onnx"], spec, ["again.onnx"]


def assert_outputs(cli, words, stored, real=...):
    assert cli("run", *words, "-o", "out.npz").status == 0
    found = np.load("out.npz")
    for name, values in np.load(stored).items():
        np.testing.assert_allclose(found[name][real], values[real], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", RUNS)
def test_outputs_stay_the_same(cli, name):
    # What a net gives in the padding means nothing.
    real = np.arange(5) < np.load("tags.npz")["lengths"][:, None] if name == "tagged" else ...
    for model in models(cli, name):
        assert_outputs(cli, [model[0], RUNS[name][2], *model[1:]], KEPT / name / "outputs.npz", real)


@pytest.mark.parametrize("name", RUNS)
def test_scores_stay_the_same(cli, name):
    before = expected(name, "eval")
    for model in models(cli, name):
        found = json.loads(cli("eval", *model, "--data", RUNS[name][1], "--format", "json").out)
        assert {key: found[key] for key in before} == before | {
            "loss": pytest.approx(before["loss"], rel=1e-4)
        }


def test_an_ensemble_stays_the_same(cli):
    assert_outputs(cli, [KEPT / "ensemble.onnx", "photos"], KEPT / "ensemble.npz")
    members = [KEPT / name / "model.onnx" for name in ("photos", "emnist")]
    assert_outputs(cli, [*members, "photos", "--crops", 2], KEPT / "ensemble.npz")


@pytest.mark.parametrize("name", RUNS)
def test_a_run_resumes_as_it_would_have(cli, name):
    shutil.copytree(KEPT / name, Path("runs", name))
    for epochs in (3, 4):
        result = cli(*training(name, epochs), "--resume")
        assert result.status == 0 and "resuming after" in result.err, result.err
    history = [
        json.loads(line) | {"seconds": 0}
        for line in Path("runs", name, "metrics.jsonl").read_text().splitlines()
    ]
    assert history == [pytest.approx(line, rel=1e-4) for line in expected(name, "resumed")]


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("photos", "normalize(0.5, 0.25)", "normalize(0.5, 0.3)"),
        ("bytes", "-> relu -> dropout", "-> tanh -> dropout"),
    ],
)
def test_a_changed_spec_is_refused_after_an_upgrade(cli, name, old, new):
    shutil.copytree(KEPT / name, Path("runs", name))
    Path("nets.net").write_text(Path("nets.net").read_text().replace(old, new))
    result = cli(*training(name, 4), "--resume")
    assert result.status == 1 and "the spec or its settings changed" in result.err
    assert (
        Path("runs", name, "checkpoint.safetensors").read_bytes()
        == (KEPT / name / "checkpoint.safetensors").read_bytes()
    )
