"""Metrics, printing and written predictions follow from the task that the loss declares."""

import csv
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from user_runs import CE, PICTURES, SEGMENTER, TABLE, binary, pixels, plain_session, save_photos, stored

import netc

X = np.random.default_rng(0).normal(size=(40, 4)).astype(np.float32)
INNER = TABLE.replace("net n", "net inner") + "\n"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f"output y = x -> dense(3)  {CE}", ("classes", "y", "none")),
        ("output y = x -> inner", ("values", "y", "none")),
        (
            "target t: [N, 2]  output y = x -> inner  loss [y, t] -> binary_cross_entropy",
            ("labels", "y", "none"),
        ),
        (
            "target t: [N]  output y = x -> dense(1)  loss [y -> select(1, 0), t] -> binary_cross_entropy",
            ("labels", "y", "none"),
        ),
        (f"output e = x -> dense(5)  output y = e -> dense(3)  {CE}", ("classes", "y", "none")),
        (
            "target t: int64[N]  y = x -> dense(3)  output p = y -> softmax  loss [y, t] -> cross_entropy",
            ("classes", "p", "softmax"),
        ),
        (
            "target t: int64[N]  output y = x -> dense(3)\n"
            "loss (-(y -> log_softmax) * (t -> one_hot(3))) -> mean([0, 1])",
            ("classes", "y", "none"),
        ),
        (
            "target t: [N, 3]  output y = x -> dense(3)  loss (((y -> sigmoid) - t) ** 2) -> mean([0, 1])",
            ("labels", "y", "none"),
        ),
        (
            "target t: [N, 3]  output y = x -> dense(3) -> sigmoid  loss [y, t] -> mse",
            ("values", "y", "none"),
        ),
    ],
)
def test_the_outermost_loss_declares_the_task(body, expected):
    task = netc.parse(f"{INNER}net n {{ input x: [N, 4]  {body} }}", "n").checked.task
    assert (task.kind, task.output, task.activation) == expected


def test_a_classifier_inside_a_net_of_labels_gives_sigmoids(user):
    Path("n.net").write_text(INNER + binary("[N, 4]", "inner", "[N, 2]"))
    user.ok("compile", "n.net:n", "-o", "m.onnx")
    [found] = json.loads(user.ok("run", "m.onnx", stored({"x": X[:1]}), "--top", 2, "--format", "json").out)
    expected = 1 / (1 + np.exp(-plain_session("m.onnx", x=X[:1])[0]))
    assert {row["index"]: row["probability"] for row in found["top"]} == pytest.approx(
        dict(enumerate(expected))
    )


def test_several_labels_are_scored_one_by_one(user):
    metrics = pytest.importorskip("sklearn.metrics")
    data = {"x": X, "t": np.random.default_rng(1).random((40, 5)) < 0.3}
    user.train(binary("[N, 4]", "dense(5)", "[N, 5]"), data)
    found, said = user.scores(data), plain_session(x=X) > 0
    expected = metrics.precision_recall_fscore_support(data["t"], said, zero_division=0)
    for key, values in zip(("precision", "recall", "f1", "support"), expected, strict=True):
        assert [row[key] for row in found["per_class"]] == pytest.approx(values)
    text = user.ok("eval", "run/model.onnx", "--data", "data.npz").out
    assert found["confusion"] is None and "top-1" not in text and "precision" in text


@pytest.mark.parametrize("seed", range(4))
def test_scores_do_not_depend_on_the_batch_or_the_threads(user, seed):
    random = np.random.default_rng(seed)
    lengths, words = random.integers(1, 9, 23), random.integers(9, size=(23, 8))
    data = {"x": words, "lengths": lengths, "tags": words % 3, "mood": random.integers(-1, 2, 23)}
    text = """net n { input x: int64[N, T]  input lengths: int64[N]
      target tags: int64[N, T]  target mood: int64[N]
      steps, last = [x -> embedding(9, 4), lengths] -> gru(4, states = true)
      output y = steps -> dense(3)
      loss [y, tags] -> cross_entropy(smoothing = 0.1)
      loss 0.5 * ([last -> dense(2), mood] -> cross_entropy(ignore = -1)) }"""
    user.train(text, data)
    for model in (["run/model.onnx"], ["n.net", "--weights", "run/weights.safetensors"]):
        first = user.scores(data, model=model)
        assert np.sum(first["confusion"]) == lengths.sum()
        for batch in (1, random.integers(2, 23), 23):
            found = user.scores(data, "--batch", batch, "--threads", random.integers(1, 4), model=model)
            assert found == first | {"loss": pytest.approx(first["loss"], rel=1e-5)}


def test_batches_are_sized_by_their_own_lengths():
    net = netc.parse("""net n { input x: int64[N, T]  input lengths: int64[N]  target tags: int64[N, T]
      output y = [x -> embedding(9, 2), lengths] -> gru(2) -> dense(2000)
      loss [y, tags] -> cross_entropy(ignore = -1) }""")
    lengths = np.array([1] + [50] * 99)
    data = {"x": np.zeros(lengths.sum(), int), "tags": np.zeros(lengths.sum(), int), "lengths": lengths}
    model = net.compile()
    tracemalloc.start()
    assert model.evaluate(data)["examples"] == 100
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # All the logits at once would take 80 MB in float64.
    assert peak < 50e6


def test_an_embedding_is_printed_as_values_unless_classes_are_asked_for(user):
    Path("n.net").write_text("net n { input x: [N, 1, 8, 8]  output y = x -> flatten -> dense(2) }")
    Path("names.txt").write_text("a\nb\n")
    folder = save_photos("photos", pixels(1))
    assert "%" not in user.ok("run", "n.net", folder).out
    assert all(
        "%" in user.ok("run", "n.net", folder, *words).out
        for words in (["--top", 1], ["--labels", "names.txt"])
    )


def test_predictions_are_written_by_suffix(user):
    Path("names.txt").write_text("=1+1\na,b\n")
    user.train(PICTURES, {"x": pixels(), "label": np.arange(12) % 2}, "--labels", "names.txt")
    words = "run", "run/model.onnx", save_photos("photos", pixels())
    top = json.loads(user.ok(*words, "-o", "p.JSON", "--format", "json").out)
    assert json.loads(Path("p.JSON").read_text()) == top
    user.ok(*words, "-o", "p.csv")
    rows = list(csv.DictReader(Path("p.csv").read_text().splitlines()))
    assert [(row["file"], row["prediction"], float(row["probability"])) for row in rows] == [
        (
            each["file"],
            each["top"][0]["label"].replace("=", "'="),
            pytest.approx(each["top"][0]["probability"], abs=1e-6),
        )
        for each in top
    ]
    assert "takes masks" in user.refused(*words, "-o", "masks/") and ".csv" in user.refused(
        *words, "-o", "p.txt"
    )
    assert not Path("masks").exists() and not Path("p.txt").exists()


def test_a_regression_is_written_as_numbers(user):
    user.train(
        binary("[N, 4]", "dense(1)", "[N, 1]").replace("binary_cross_entropy", "mse"), {"x": X, "t": X[:, 0]}
    )
    user.ok("run", "run/model.onnx", "data.npz", "-o", "p.csv")
    rows = list(csv.DictReader(Path("p.csv").read_text().splitlines()))
    np.testing.assert_array_equal(np.float32([row["prediction"] for row in rows]), plain_session(x=X)[:, 0])


def test_a_segmenter_sees_the_whole_photo_and_writes_masks_of_its_size(user):
    user.train(SEGMENTER, {"x": pixels(), "mask": pixels()[:, 0] // 86}, "--lr", 0.1)
    images = [pixels(1, (1, *size))[0] for size in ((96, 160), (13, 30))]
    user.ok("run", "run/model.onnx", save_photos("photos", images), "-o", "masks/")
    for name, image in zip(("000", "001"), images, strict=True):
        padded = np.pad(image, [(0, 0), (0, 3), (0, 2)] if name == "001" else 0)[None] / np.float32(255)
        expected = plain_session(x=padded)[0].argmax(0)[: image.shape[1], : image.shape[2]]
        np.testing.assert_array_equal(Image.open(f"masks/{name}.png"), expected)
    assert user.outputs("photos/000.png").shape == (1, 3, 96, 160)
    assert "exists already" in user.refused("run", "run/model.onnx", "photos", "-o", "masks/")


def test_a_segmenter_of_fixed_size_sees_the_whole_photo_too(user):
    x = np.repeat(pixels(12, (1, 8, 1)) // 128 * 255, 8, 3).swapaxes(2, 3)
    user.train(
        binary("[N, 1, 8, 8]", "conv(1, 1)", "[N, 1, 8, 8]"), {"x": x, "t": x}, "--lr", 0.5, "--epochs", 30
    )
    wide = np.zeros((1, 16, 64), np.uint8)
    wide[..., :16] = 255
    user.ok("run", "run/model.onnx", save_photos("photos", [wide]), "-o", "masks")
    np.testing.assert_array_equal(Image.open("masks/000.png"), wide[0])
