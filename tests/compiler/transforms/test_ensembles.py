import numpy as np
import onnx
import pytest
from photo_samples import ANY_SIZE, CLASSES, SMALL, printed, stock_session, succeeds, write_photos, write_spec
from PIL import Image

import netc
from netc.runtime.schema.metadata import Metadata
from netc.runtime.schema.preprocessing import Preprocessing
from netc.runtime.weights.loading import load_weights, save_weights

BINARY = (
    SMALL.replace("dense(classes)", "dense(1)")
    .replace("int64[N]", "[N, 1]")
    .replace("cross_", "binary_cross_")
)
REGRESSION = SMALL.replace("int64[N]", "[N, 3]").replace("cross_entropy", "mse")


@pytest.fixture
def model(tmp_path):
    def write(name, seed=0, text=SMALL, labels=CLASSES, fraction=0.8):
        """NAME.onnx and NAME.safetensors, with weights large enough for crops and models to disagree."""
        net = netc.parse(text)
        weights = {
            k: 3 * v if v.ndim > 1 else v for k, v in load_weights(net.checked, None, seed=seed).items()
        }
        metadata = Metadata(labels, Preprocessing((16, 16), crop_fraction=fraction))
        save_weights(tmp_path / f"{name}.safetensors", weights, metadata)
        net.compile(tmp_path / f"{name}.safetensors").save(tmp_path / f"{name}.onnx")
        return tmp_path / f"{name}.onnx"

    return write


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(1, keepdims=True)


def by_hand(files, crops, squash=softmax):
    sessions = [stock_session(file)[0] for file in files]
    return np.mean([squash(s.run(None, {"image": crop.copy()})[0]) for s in sessions for crop in crops], 0)


def ten_crops(x, far=4):
    places = [(0, 0), (0, far), (far, 0), (far, far), (far // 2, far // 2)]
    five = [x[..., top : top + 16, left : left + 16] for top, left in places]
    return five + [crop[..., ::-1] for crop in five]


def outputs(cli, tmp_path, *words):
    succeeds(cli("run", *words, "-o", tmp_path / "out.npz"))
    (array,) = np.load(tmp_path / "out.npz").values()
    return array


@pytest.mark.parametrize("text", [SMALL, ANY_SIZE])
def test_run_eval_and_one_file_average_the_probabilities(cli, tmp_path, model, text):
    photos = write_photos(tmp_path / "photos", count=2, size=(20, 20))
    files = sorted(photos.rglob("*.PNG"))
    x = np.stack([np.asarray(Image.open(file), np.float32).transpose(2, 0, 1) / 255 for file in files])
    models = [model(name, seed, text) for seed, name in enumerate("abc")]
    expected = by_hand(models, ten_crops(x))
    assert np.abs(expected - by_hand(models, ten_crops(x)[4:5])).max() > 1e-3
    loss = -np.log(expected[np.arange(6), np.arange(6) // 2]).mean()

    spec = write_spec(tmp_path, text)
    as_spec = [spec, *[word for file in models for word in ("--weights", file.with_suffix(".safetensors"))]]
    for members in (models, as_spec):
        np.testing.assert_allclose(
            outputs(cli, tmp_path, *members, photos, "--crops", 10), expected, atol=1e-5
        )
        assert printed(cli, "eval", *members, "--data", photos, "--crops", 10)["loss"] == pytest.approx(
            loss, 1e-4
        )
        succeeds(cli("compile", *members, "--crops", 10, "-o", tmp_path / "all.onnx"))
        onnx.checker.check_model(tmp_path / "all.onnx", full_check=True)
        session, metadata = stock_session(tmp_path / "all.onnx")
        np.testing.assert_allclose(session.run(["probabilities"], {"image": x})[0], expected, atol=1e-5)
        assert metadata["netc.labels"] == list(CLASSES)
        assert printed(cli, "eval", tmp_path / "all.onnx", "--data", photos)["loss"] == pytest.approx(
            loss, 1e-4
        )
    best = printed(cli, "run", *models, files[0], "--crops", 10)[0]["top"][0]
    assert (best["label"], best["probability"]) == (
        CLASSES[expected[0].argmax()],
        pytest.approx(expected[0].max()),
    )


@pytest.mark.parametrize(
    "text, squash", [(SMALL, softmax), (BINARY, lambda y: 1 / (1 + np.exp(-y))), (REGRESSION, lambda y: y)]
)
@pytest.mark.parametrize("crops", [1, 2, 5])
def test_images_without_a_margin_and_other_kinds_of_output(cli, tmp_path, model, text, squash, crops):
    np.save(tmp_path / "x.npy", x := np.random.default_rng(0).random((4, 3, 16, 16), np.float32))
    models = [model(name, seed, text, None, 1) for seed, name in enumerate("ab")]
    cut = ten_crops(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], "edge"), 2)
    expected = by_hand(models, {1: [x], 2: [x, x[..., ::-1]], 5: cut[:5]}[crops], squash)
    np.testing.assert_allclose(
        outputs(cli, tmp_path, *models, tmp_path / "x.npy", "--crops", crops), expected, atol=1e-5
    )
    succeeds(cli("compile", *models, "--crops", crops, "-o", tmp_path / "all.onnx"))
    np.testing.assert_allclose(
        outputs(cli, tmp_path, tmp_path / "all.onnx", tmp_path / "x.npy"), expected, atol=1e-5
    )


def test_recurrent_models_join_too(cli, tmp_path):
    text = """block cell { input x  input h
        new = [x, h] -> concat -> dense(4) -> tanh  output new  output new }
      net n { input words: int64[N, T]  output y = words -> embedding(9, 4) -> scan(cell, state = [4]) }"""
    np.save(tmp_path / "x.npy", words := np.arange(6).reshape(2, 3))
    models = [netc.parse(text).compile(seed=seed) for seed in range(2)]
    for name, each in zip("ab", models, strict=True):
        each.save(tmp_path / f"{name}.onnx")
    succeeds(cli("compile", tmp_path / "a.onnx", tmp_path / "b.onnx", "-o", tmp_path / "all.onnx"))
    expected = np.mean([each.run(words)["y"].reshape(6, 4) for each in models], 0)
    found = outputs(cli, tmp_path, tmp_path / "all.onnx", tmp_path / "x.npy")
    np.testing.assert_allclose(found.reshape(6, 4), expected, atol=1e-6)


@pytest.mark.parametrize(
    "other, said",
    [
        ({"labels": ("bleu clair", "rosé", "noir")}, "only one of them has `noir`"),
        ({"labels": CLASSES[::-1]}, "different orders"),
        ({"labels": None, "text": SMALL.replace("classes = 3", "classes = 4")}, "cannot vote"),
    ],
)
def test_models_of_other_classes_are_refused(cli, tmp_path, model, other, said):
    models, photos = [model("a"), model("b", **other)], write_photos(tmp_path / "photos", count=1)
    for command, *rest in (
        ["run", photos],
        ["eval", "--data", photos],
        ["compile", "-o", tmp_path / "all.onnx"],
    ):
        result = cli(command, *models, *rest)
        assert result.status == 1 and said in result.err
    assert not (tmp_path / "all.onnx").exists()


def test_models_of_other_sizes_vote_but_share_no_file(cli, tmp_path, model):
    models = [model("a"), model("b", text=SMALL.replace("16, 16]", "12, 12]").replace("image", "x"))]
    photos = write_photos(tmp_path / "photos", count=1)
    expected = np.mean([softmax(outputs(cli, tmp_path, each, photos)) for each in models], 0)
    np.testing.assert_allclose(outputs(cli, tmp_path, *models, photos), expected, atol=1e-6)
    result = cli("compile", *models, "-o", tmp_path / "all.onnx")
    assert result.status == 1 and "one file cannot hold both" in result.err


def test_wrong_usage(cli, tmp_path, model):
    a, b, spec = model("a"), model("b"), write_spec(tmp_path)
    np.save(tmp_path / "small.npy", np.zeros((1, 3, 8, 8)))
    assert "do not fit" in cli("run", a, tmp_path / "small.npy", "--crops", 10).err
    assert cli("run", a, b).status == 2
    assert cli("compile", a, b, "-o", a).status == 2
    assert cli("compile", spec, "--grad", "--crops", 10, "-o", tmp_path / "c.onnx").status == 2
