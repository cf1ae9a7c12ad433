import os
import shutil
import time

import numpy as np
import pytest
from photo_samples import ANY_SIZE, CLASSES, SMALL, history, printed, succeeds, write_photos, write_spec
from PIL import Image

import netc
from netc.compiler.transforms.backbone import FEATURES, split_backbone
from netc.runtime.training import feature_cache
from netc.runtime.weights.loading import frozen_weights, load_weights, save_weights
from netc.spec.loader import load, load_text
from netc.spec.support.files import _found, atomic

WIDE = SMALL.replace("conv(16, 3, pad = 1)", "conv(16, 7, pad = 3)")


@pytest.fixture
def start(tmp_path):
    """A checkpoint for other classes, with statistics that are not the initial ones."""
    random, weights = np.random.default_rng(0), load_weights(load_text(WIDE, {"classes": 7}), None)
    arrays = {name: array + random.random(array.shape, np.float32) / 50 for name, array in weights.items()}
    save_weights(tmp_path / "start.safetensors", arrays)
    return arrays


@pytest.fixture
def train(cli, tmp_path, start):
    write_spec(tmp_path, WIDE)
    write_photos(tmp_path / "photos")

    def run(name, *words, only=("--only", "fc"), epochs=("--epochs", 3)):
        weights = ["--weights", tmp_path / "start.safetensors", "--fresh", "fc", *only, *epochs]
        data = ["--data", tmp_path / "photos", "--batch", 4, "-o", tmp_path / name]
        said = succeeds(cli("train", tmp_path / "small.net", *weights, *data, *words)).err
        return said, (tmp_path / name / "weights.safetensors").read_bytes()

    return run


def test_one_command_gives_a_classifier(cli, tmp_path, train):
    train("run", "--lr", 0.02, epochs=())
    assert len(history(tmp_path / "run")) == 100
    found = printed(cli, "run", tmp_path / "run" / "model.onnx", tmp_path / "photos")
    assert [each["top"][0]["label"] for each in found] == [name for name in CLASSES for _ in range(6)]


@pytest.mark.parametrize(
    "only", [["--only", "fc"], ["--freeze", "stem"], ["--only", "stem.0", "--only", "fc"]]
)
def test_frozen_weights_stay_and_the_cut_changes_no_result(
    tmp_path, start, train, features, monkeypatch, only
):
    train("cut", "--optimizer", "momentum", only=only)
    assert features.exists() == ("stem.0" not in only)
    monkeypatch.setattr("netc.runtime.training.run.split_backbone", lambda *_: None)
    train("whole", "--optimizer", "momentum", only=only)
    net = load_text(WIDE)
    cut, whole = (load_weights(net, tmp_path / run / "last.safetensors") for run in ("cut", "whole"))
    frozen = frozen_weights(net, **{only[0][2:]: only[1::2]})
    for name in net.weights:
        assert np.array_equal(cut[name], start[name]) == (name in frozen) or name == "stage.0.bias"
        np.testing.assert_allclose(cut[name], whole[name], atol=1e-5)
    assert history(tmp_path / "cut")[-1] == pytest.approx(history(tmp_path / "whole")[-1], rel=1e-4)


def test_the_same_bits_wherever_the_features_are_kept(train, features, monkeypatch):
    said, expected = train("unkept", "--no-cache")
    assert not features.exists()
    said, first = train("first")
    assert "computing" in said and first == expected
    said, second = train("second")
    assert "reusing" in said and second == expected
    shutil.rmtree(features)
    monkeypatch.setattr("netc.runtime.training.features.HELD_BYTES", 0)
    assert train("streamed")[1] == expected and len(list(features.iterdir())) == 1
    train("resumed", epochs=("--epochs", 1))
    shutil.rmtree(features)
    monkeypatch.setattr(feature_cache, "SPARE_BYTES", 2**62)
    said, resumed = train("resumed", "--resume")
    assert "no room" in said and resumed == expected and not list(features.iterdir())


def test_the_cache_is_never_stale(tmp_path, start, train):
    def computes(*words):
        said, result = train("cached", "--overwrite", *words, epochs=("--epochs", 1))
        assert result == train("plain", "--overwrite", "--no-cache", *words, epochs=("--epochs", 1))[1]
        return "computing" in said

    assert computes()
    assert not computes("--seed", 1, "--lr", 0.1)
    write_spec(tmp_path, WIDE.replace("mean, 0.25", "[0.5, 0.5, 0.4], 0.25"))
    assert computes()
    write_spec(tmp_path, WIDE.replace("mean, 0.25", "[0.5, 0.5, 0.3], 0.25"))
    assert computes()
    start["stage.1.running_var"][3] += 1
    save_weights(tmp_path / "start.safetensors", start)
    assert computes()
    photo = next((tmp_path / "photos").glob("*/*.PNG"))
    stamp = photo.stat().st_mtime_ns
    Image.open(photo).transpose(Image.Transpose.FLIP_TOP_BOTTOM).save(photo)
    os.utime(photo, ns=(stamp, stamp))
    assert computes()


@pytest.mark.parametrize("kept", [0, 40, 200])
def test_a_damaged_file_is_made_again(train, features, kept):
    expected = train("first")[1]
    (file,) = features.iterdir()
    whole = file.read_bytes()
    file.write_bytes(whole[:kept])
    assert train("second")[1] == expected and file.read_bytes() == whole


def test_the_folder_is_bounded_and_tidied(features, monkeypatch):
    monkeypatch.setattr(feature_cache, "MOST_BYTES", 10_000)
    block = np.ones((10, 100), np.float32)
    features.mkdir(parents=True)
    (features / ".killed.npy.netc-0123abcd.partial").write_text("half")
    for age, key in enumerate("ba"):
        assert feature_cache.write_features(key, block.shape, [block])
        os.utime(features / f"{key}.npy", (time.time() - 50 - age,) * 2)
    np.testing.assert_array_equal(feature_cache.read_features("a", block.shape), block)
    with atomic(features / "busy") as busy:
        busy.write_text("half")
        _found.cache_clear()
        assert feature_cache.write_features("c", block.shape, [block])
    assert not feature_cache.write_features("huge", (10, 1000), [])
    assert sorted(path.name for path in features.iterdir()) == ["a.npy", "busy", "c.npy"]


def test_a_cache_that_cannot_be_written_is_passed_over(train, features):
    features.parent.write_text("a file in the folder's place")
    assert train("first")[1] == train("second", "--no-cache")[1]


@pytest.mark.parametrize(
    "text, width",
    [
        (WIDE, 16),
        (WIDE.replace("-> stage", "-> dropout -> stage"), 16 * 16 * 16),
        (WIDE.replace("-> stem", "-> random_mirror -> stem"), None),
        (WIDE.replace("= image", "= (image - (image -> sum(0, keep = true)))"), None),
        (WIDE.replace("= image", "= (image + (image -> random_normal))"), None),
    ],
)
def test_only_what_never_changes_is_cut_off(text, width):
    net = load_text(text)
    halves = split_backbone(net, frozen_weights(net, only=["fc"]))
    assert (halves and halves.head.inputs[FEATURES].shape[1]) == width


def test_auxiliary_heads_get_features_of_their_own():
    net = load("zoo:googlenet")
    heads = [name for name in net.weights if name not in net.inference_weights] + net.inference_weights[-2:]
    halves = split_backbone(
        net.with_sizes(dict.fromkeys(net.symbols[1:], 224)), net.weights.keys() - set(heads)
    )
    assert set(halves.head.weights) == set(heads)


def test_steps_and_fits_continue_each_other(monkeypatch):
    random = np.random.default_rng(0)
    data = {"image": random.random((10, 3, 12, 14), np.float32), "label": np.arange(10) % 3}

    def trained():
        trainer = netc.Trainer(netc.parse(ANY_SIZE), only="fc", ema=0.5)
        for _ in range(2):
            trainer.step(data)
            trainer.fit(data, 2, 4, holdout=0.3, quiet=True)
        assert trainer.steps == 10 and trainer.weights("best").keys() == trainer.weights().keys()
        return trainer.weights(), trainer.evaluate(data)["loss"]

    weights, scores = trained()
    monkeypatch.setattr("netc.runtime.training.run.split_backbone", lambda *_: None)
    expected, expected_scores = trained()
    assert scores == pytest.approx(expected_scores, rel=1e-4) and weights.keys() == expected.keys()
    np.testing.assert_allclose(weights["fc.weight"], expected["fc.weight"], atol=1e-5)
