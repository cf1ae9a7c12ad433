import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import netc
from netc.runtime.data.images import Preprocessing, read_image
from netc.runtime.schema.metadata import Metadata
from netc.runtime.weights.loading import save_weights

DOCS = Path(__file__).parents[2] / "docs"
LINEAR = "net linear(units = 2) { input self: [N, 3] output y = self -> fc: dense(units) }"


def python_blocks(page):
    return re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.S)


def test_importing_netc_and_checking_load_nothing_heavy():
    code = "import sys, netc; netc.load('zoo:lenet5'); assert not {'numpy', 'onnx'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_net_describes_itself(tmp_path):
    (tmp_path / "n.net").write_text(LINEAR)
    net = netc.load(tmp_path / "n.net", units=np.int64(5))
    assert repr(net) == "<net linear: self: [N, 3] -> y: [N, 5]>"
    assert net.weight_shapes == {"fc.weight": (5, 3), "fc.bias": (5,)}
    assert "20" in str(net.summary())
    assert net._repr_mimebundle_()["text/plain"] == repr(net)


def test_a_bad_spec_raises_its_diagnostics():
    with pytest.raises(netc.SpecError) as caught:
        netc.parse(LINEAR.replace("dense", "linear_"))
    assert [(found.code, found.line) for found in caught.value.diagnostics] == [("unknown-name", 1)]


def test_a_model_computes_with_the_weights_it_was_given():
    weights = {"fc.weight": np.arange(6.0).reshape(3, 2).T, "fc.bias": np.array([1.0, -1.0])}
    x = np.arange(12).reshape(4, 3)
    expected = x @ weights["fc.weight"].T + weights["fc.bias"]
    model = netc.parse(LINEAR).compile(weights)
    weights["fc.bias"][:] = 0
    for outputs in model.run(self=x), model.run(x), model.run({"self": x.tolist()}):
        np.testing.assert_allclose(outputs["y"], expected)
    with pytest.raises(netc.NetcError, match=r"`self` is \[4, 2\]"):
        model.run(x[:, :2])


@pytest.mark.parametrize("options", [{"target": "gpu"}, {"batch": 0}, {"weights": 3}, {"labels": ["one"]}])
def test_bad_options_are_refused(options):
    with pytest.raises(netc.NetcError):
        netc.parse(LINEAR).compile(**options)


@pytest.mark.parametrize("target", ["portable", "cpu"])
def test_save_writes_what_the_command_writes_and_run_computes(cli, tmp_path, target):
    model = netc.load("zoo:lenet5").compile(target=target, batch=8, seed=4)
    model.save(tmp_path / "a.onnx")
    cli("compile", "zoo:lenet5", "--target", target, "--batch", 8, "--seed", 4, "-o", tmp_path / "b.onnx")
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()
    image = np.random.default_rng(0).random((3, 1, 28, 28), np.float32)
    [expected] = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, {"image": image})
    np.testing.assert_allclose(model.run(image=image)["logits"], expected, atol=1e-5)


def test_threads_share_a_model():
    model = netc.parse("net n { input x: [N, T, 2] output y = x -> gru(3, last = true) }").compile(threads=1)
    batches = [np.random.default_rng(i).random((1 + i % 4, 2 + i % 3, 2)) for i in range(24)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(model.run, batches))
    for batch, outputs in zip(batches, together, strict=True):
        np.testing.assert_allclose(outputs["y"], model.run(batch)["y"], atol=1e-6)


def test_the_examples_of_the_manual_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.new("L", (40, 30), 200).save("digit.png")
    scope = {}
    for block in python_blocks("python.md"):
        exec(block, scope)
    assert [row["file"] for row in scope["found"]] == ["digit.png"]
    assert scope["found"][0]["top"][0]["label"] in scope["model"].labels


@pytest.mark.parametrize(("channels", "size"), [(3, (91, 60)), (1, (50, 133))])
def test_the_manuals_preprocessing_without_netc_is_the_same(tmp_path, monkeypatch, channels, size):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(np.random.default_rng(0).integers(64, 192, (*size, 3), np.uint8)).save("photo.jpg")
    preprocessing = Preprocessing((32, 40), channels, 0.9, "bicubic")
    net = netc.parse(
        f"net n {{ input image: [N, {channels}, H, W] output y = image -> global_avgpool -> dense(2) }}"
    )
    save_weights("w.safetensors", net.compile().weights(), Metadata(("a", "b"), preprocessing))
    net.compile("w.safetensors").save("model.onnx")
    scope = {}
    exec(python_blocks("photos.md")[0], scope)
    assert np.abs(scope["batch"][0] * 255 - read_image("photo.jpg", preprocessing)).max() < 1.01
