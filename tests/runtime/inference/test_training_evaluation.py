"""`netc eval`, and the report."""

from html.parser import HTMLParser

import numpy as np
import pytest
from training_samples import (
    CLASSIFIER,
    PICTURES,
    evaluated,
    metrics,
    points,
    write_npz,
    write_photos,
    write_spec,
)

import netc
from netc.runtime.inference.scores import Scores
from netc.spec.ir.task import Task
from netc.views.training.chart import Curve, chart

torch = pytest.importorskip("torch")
F = torch.nn.functional
DATA = points(41) | {"label": np.arange(41) % 8}
EIGHT = CLASSIFIER.replace("= 3", "= 8")


def saved(tmp_path, text, seed=0, inputs=DATA["x"]):
    """A model file, and its output."""
    model = netc.parse(text).compile(seed=seed)
    model.save(tmp_path / f"{seed}.onnx")
    return tmp_path / f"{seed}.onnx", torch.tensor(next(iter(model.run(inputs).values())))


def test_scores_of_a_spec_and_of_its_model_file(cli, tmp_path):
    text = EIGHT.replace("cross_entropy", "cross_entropy(smoothing = 0.1, ignore = 7)")
    (model, logits), label = saved(tmp_path, text), torch.tensor(DATA["label"])
    loss = F.cross_entropy(logits, label, ignore_index=7, label_smoothing=0.1).item()
    hits = (logits.topk(5).indices == label[:, None])[label != 7].float()
    confusion = np.zeros((8, 8), int)
    np.add.at(confusion, (label[label != 7], logits.argmax(1)[label != 7]), 1)
    for name in (model, write_spec(tmp_path, text)):
        scores = evaluated(cli, name, "--data", write_npz(tmp_path, DATA), "--batch", 10)
        wanted = loss, hits[:, 0].mean().item(), hits.sum(1).mean().item()
        assert (scores["loss"], scores["accuracy"], scores["top5"]) == pytest.approx(wanted, abs=1e-5)
        assert scores["confusion"] == confusion.tolist() and scores["examples"] == 41
    text = cli("eval", model, "--data", tmp_path / "data.npz").out
    assert f"{hits[:, 0].mean():.2%}" in text and "confusion matrix" in text


@pytest.mark.parametrize(
    ("name", "function"),
    [("mse", F.mse_loss), ("mae", F.l1_loss), ("binary_cross_entropy", F.binary_cross_entropy_with_logits)],
)
def test_other_losses(cli, tmp_path, name, function):
    text = CLASSIFIER.replace("int64[N]", "[N, 3]").replace("cross_entropy", name)
    target = (DATA["x"][:, :3] > 0).astype(np.float32)
    model, output = saved(tmp_path, text)
    for each in (model, write_spec(tmp_path, text)):
        scores = evaluated(cli, each, "--data", write_npz(tmp_path, DATA | {"label": target}), "--batch", 10)
        assert scores["loss"] == pytest.approx(function(output, torch.tensor(target)).item(), abs=1e-5)
        right = ((output.numpy() > 0) == target).mean()
        assert scores["accuracy"] == (pytest.approx(right) if "entropy" in name else None)


def test_a_class_for_each_pixel(cli, tmp_path):
    text = PICTURES.replace("int64[N]", "int64[N, 8, 8]").replace("flatten -> dense(classes)", "conv(4, 1)")
    random = np.random.default_rng(0)
    data = {"image": random.normal(size=(5, 1, 8, 8)), "label": random.integers(4, size=(5, 8, 8))}
    model, logits = saved(tmp_path, text, inputs=data["image"])
    scores = evaluated(cli, model, "--data", write_npz(tmp_path, data))
    assert scores["loss"] == pytest.approx(
        F.cross_entropy(logits, torch.tensor(data["label"])).item(), abs=1e-5
    )
    assert scores["accuracy"] == (logits.argmax(1).numpy() == data["label"]).mean()


def test_an_ensemble_averages_probabilities(cli, tmp_path):
    squashed = EIGHT.replace("output logits", "logits").replace(
        "loss [", "output p = logits -> softmax loss ["
    )
    (a, logits), (b, probabilities) = saved(tmp_path, EIGHT, 1), saved(tmp_path, squashed, 2)
    mean, data = (logits.softmax(1) + probabilities) / 2, write_npz(tmp_path, DATA)
    scores = evaluated(cli, a, b, "--data", data)
    assert scores["loss"] == pytest.approx(
        F.nll_loss(mean.log(), torch.tensor(DATA["label"])).item(), abs=1e-5
    )
    assert scores["accuracy"] == (mean.argmax(1).numpy() == DATA["label"]).mean()
    assert "cannot vote" in cli("eval", a, saved(tmp_path, CLASSIFIER, 3)[0], "--data", data).err
    for path, names in ((a, "abcdefgh"), (b, "bacdefgh")):
        netc.parse(EIGHT).compile(labels=list(names)).save(path)
    assert "different class names" in cli("eval", a, b, "--data", data).err


@pytest.mark.parametrize("last", ["", "-> softmax"])
def test_a_model_from_another_tool(cli, tmp_path, last):
    import onnx

    path, output = saved(tmp_path, f"net n {{ input x: [N, 5] output y = x -> dense(8) {last} }}")
    model = onnx.load(path)
    del model.metadata_props[:]
    onnx.save(model, path)
    loss = F.cross_entropy(output.log() if last else output, torch.tensor(DATA["label"])).item()
    assert evaluated(cli, path, "--data", write_npz(tmp_path, DATA))["loss"] == pytest.approx(loss, abs=1e-5)


@pytest.mark.parametrize(("value", "top1", "top5"), [(0, 1 / 8, 5 / 8), (np.nan, 0, 0)])
def test_outputs_that_say_nothing_are_not_always_right(value, top1, top5):
    scores = Scores()
    scores.add_predictions(Task("classes", "y", 1, indices=True), np.full((8, 8), value), np.arange(8))
    assert (scores.accuracy, scores.top5) == (top1, top5)


def test_labels_are_matched_by_name(cli, tmp_path):
    write_photos(tmp_path / "data/train", {"0": 0, "90": 1, "180": 2, "270": 3})
    write_photos(tmp_path / "data/val", {"0": 0, "90": 1, "270": 3})
    spec, run = write_spec(tmp_path, PICTURES), tmp_path / "run"
    assert cli("train", spec, "--data", tmp_path / "data", "-o", run, "--lr", 0.05, "--epochs", 6).status == 0
    assert metrics(run)[-1]["val_accuracy"] == 1
    for model in ([run / "model.onnx"], [spec, "--weights", run / "weights.safetensors"]):
        scores = evaluated(cli, *model, "--data", tmp_path / "data")
        assert (scores["accuracy"], scores["examples"], scores["classes"]) == (
            1,
            18,
            ["0", "180", "270", "90"],
        )
    assert "--labels" in cli("eval", spec, "--data", tmp_path / "data").err


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        assert not {"src", "href", "onerror"} & dict(attributes).keys()
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def test_the_report_stands_alone_and_keeps_names_as_text(cli, tmp_path):
    names = ["<img src=x onerror=alert(1)>", "a & b", "$body", '"><script>']
    data = write_photos(tmp_path / "<i>photos", {name: at for at, name in enumerate(names)})
    cli("train", write_spec(tmp_path, PICTURES), "--data", data, "-o", tmp_path / "run", "--epochs", 2)
    page = Page((tmp_path / "run/report.html").read_text())
    assert page.tags.count("svg") == 2 and not {"script", "img", "i", "link"} & set(page.tags)
    assert all(words in page.text for words in [*names, "<i>photos", "smoothed", "Confusion matrix"])


@pytest.mark.parametrize("values", [[], [0], [5, 5], [-3, 2], [1e30, 1e-30], [np.nan, 1], np.ones(10**5)])
def test_charts_of_odd_curves(values):
    drawing = chart("Loss", [Curve("raw", np.arange(len(values)) + 1, values, "red", "noise")])
    assert "nan" not in drawing and "inf" not in drawing and len(drawing) < 20_000
