"""Commands that take a spec take an ONNX file, and `--output` cuts a net at an inner layer."""

from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file
from user_runs import CE, pixels, plain_session, stored

import netc

NET = f"""net n {{ input x: [N, 1, 8, 8]
  output y = x -> stem: (conv(2, 3) -> relu) -> flatten -> fc: dense(3)  {CE} }}"""


@pytest.fixture
def model(user):
    Path("n.net").write_text(NET)
    user.ok("compile", "n.net", "-o", "m.onnx")
    return netc.load("n.net").compile()


def test_check_summary_and_diff_see_the_files_layers(user, model):
    assert "checked 1 net" in user.ok("check", "m.onnx", "--max-parameters", 239).err
    assert user.cli("check", "m.onnx", "--max-parameters", 238).status == 1
    assert "239" in user.ok("summary", "m.onnx").out
    assert "dense" in user.ok("draw", "m.onnx", "--format", "mermaid").out
    assert netc.load("m.onnx").weight_shapes == netc.load("n.net").weight_shapes


def test_a_file_compiles_again_and_trains_from_its_weights(user, model):
    x = pixels() / np.float32(255)
    user.ok("compile", "m.onnx", "--target", "cpu", "-o", "again.onnx")
    user.ok("train", "m.onnx", "--data", stored({"x": x, "label": np.arange(12) % 3}), "-o", "run", "--lr", 0)
    for path in ("again.onnx", "run/model.onnx"):
        np.testing.assert_allclose(plain_session(path, x=x), model.run(x)["y"], atol=1e-5)


def test_an_inner_layer_needs_no_weights_past_it(user, model):
    weights, data = model.weights(), stored({"x": pixels()})
    save_file(
        {name: values for name, values in weights.items() if name.startswith("stem")}, "stem.safetensors"
    )
    user.ok("run", "n.net", data, "--weights", "stem.safetensors", "--output", "stem", "-o", "stem.npz")
    features = np.load("stem.npz")["stem"].reshape(12, -1)
    logits = features @ weights["fc.weight"].T + weights["fc.bias"]
    np.testing.assert_allclose(logits, model.run(pixels())["y"], atol=1e-5)
    user.ok("run", "m.onnx", data, "--output", "fc", "-o", "fc.npz")
    np.testing.assert_allclose(np.load("fc.npz")["fc"], logits, atol=1e-5)
    assert "did you mean `stem`" in user.refused("run", "n.net", data, "--output", "stm")
    assert "reads the target" in user.refused(
        "compile", "n.net", "--output", "cross_entropy1", "-o", "x.onnx"
    )
