import json
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file

SPECS = """
net colours(classes = 3) {
  input image: [N, 3, H, W]
  target label: int64[N]
  output logits = image -> global_avgpool -> fc: dense(classes)
  loss [logits, label] -> cross_entropy
}
net deep {
  input image: [N, 3, H, W]
  target label: int64[N]
  output logits = image -> conv(4, 5) -> bn: batchnorm -> relu -> global_avgpool -> fc: dense(3)
  loss [logits, label] -> cross_entropy
}
net sizes {
  input image: [N, 3, H, W]
  output pixels = image -> relu
}
net text {
  input tokens: int64[N, T]
  input lengths: int64[N]
  x = tokens -> embedding(10, 4)
  output logits = [x, lengths] -> gru(5, last = true) -> dense(2)
}
net centred {
  input x: [N, 2]
  output y = x - (x -> mean(0, keep = true))
}
"""
PRIMARIES = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}
COLOURS = ["nets.net:colours", "--weights", "eye.safetensors"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Specs, three plain photos, and weights with which `colours` names the strongest channel."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "nets.net").write_text(SPECS)
    (tmp_path / "names.txt").write_bytes("\ufeffred\r\ngrün\r\nblue\r\n\r\n".encode())
    (tmp_path / "photos").mkdir()
    for name, colour in PRIMARIES.items():
        Image.new("RGB", (50, 30), colour).save(tmp_path / "photos" / f"{name}.PNG")
    save_file({"fc.weight": 2 * np.eye(3, dtype="f4"), "fc.bias": np.zeros(3, "f4")}, "eye.safetensors")
    return tmp_path


def test_a_spec_and_its_onnx_file_classify_photos_alike(cli):
    from_spec = cli("run", *COLOURS, "--labels", "names.txt", "photos", "--format", "json", "--top", "2")
    found = json.loads(from_spec.out)
    assert [(row["file"], row["top"][0]["label"], row["top"][0]["index"]) for row in found] == [
        ("photos/blue.PNG", "blue", 2),
        ("photos/green.PNG", "grün", 1),
        ("photos/red.PNG", "red", 0),
    ]
    expected = np.array([np.e**2, 1]) / (np.e**2 + 2)
    assert [guess["probability"] for guess in found[0]["top"]] == pytest.approx(expected, rel=1e-4)
    assert from_spec.err == ""
    assert cli("compile", *COLOURS, "--labels", "names.txt", "-o", "m.onnx").status == 0
    assert cli("run", "m.onnx", "photos/green.PNG", "--top", "1") == (
        0,
        "photos/green.PNG\n   78.7%  grün\n",
        "",
    )


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ("-> fc: dense(3) -> softmax", np.e**2 / (np.e**2 + 2)),
        ("-> fc: dense(3) -> log_softmax", np.e**2 / (np.e**2 + 2)),
        ("-> fc: dense(3) target t: [N, 3] loss [y, t] -> binary_cross_entropy", 1 / (1 + np.e**-2)),
        ("-> fc: dense(3) target t: [N, 3] loss [y, t] -> mse", None),
    ],
)
def test_probabilities_follow_what_the_output_means(cli, folder, ending, expected):
    (folder / "n.net").write_text(
        f"net n {{ input x: [N, 3, 4, 4] output y = x -> global_avgpool {ending} }}"
    )
    cli("compile", "n.net", "--weights", "eye.safetensors", "-o", "m.onnx")
    [found] = json.loads(cli("run", "m.onnx", "photos/red.PNG", "--format", "json").out)
    if expected is None:
        assert found["outputs"] == {"y": pytest.approx([2, 0, 0])}
    else:
        assert found["top"][0]["probability"] == pytest.approx(expected, rel=1e-5)


def test_an_untrained_model_says_so_at_every_stage(cli):
    assert cli("init", "nets.net:colours", "-o", "w.safetensors", "--seed", "3").status == 0
    assert set(load_file("w.safetensors")) == {"fc.weight", "fc.bias"}
    cli("compile", "nets.net:colours", "--weights", "w.safetensors", "-o", "m.onnx")
    models = [
        ["nets.net:colours", "--seed", "3"],
        ["nets.net:colours", "--weights", "w.safetensors"],
        ["m.onnx"],
    ]
    results = [cli("run", *model, "photos") for model in models]
    assert all("untrained" in result.err for result in results)
    assert len({result.out for result in results}) == 1 and "class 0" in results[0].out


def test_the_image_size_comes_from_set_then_the_checkpoint_then_224(cli, folder):
    def size(*words):
        assert cli("run", *words, "photos/red.PNG", "-o", "out.npz").status == 0
        return np.load("out.npz")["pixels"].shape[2:]

    save_file({}, "model.safetensors")
    (folder / "config.json").write_text('{"pretrained_cfg": {"input_size": [3, 40, 40]}}')
    cli("compile", "nets.net:sizes", "--weights", "model.safetensors", "-o", "m.onnx")
    assert size("nets.net:sizes") == (224, 224)
    assert size("nets.net:sizes", "--weights", "model.safetensors") == size("m.onnx") == (40, 40)
    for model in "nets.net:sizes", "m.onnx":
        assert size(model, "--set", "H=20", "--set", "W=30") == (20, 30)


def test_arrays_by_name_give_what_onnx_runtime_gives(cli):
    arrays = {"tokens": np.random.default_rng(0).integers(0, 10, (300, 3)), "lengths": np.arange(300) % 3 + 1}
    np.savez("data.npz", **arrays, label=np.zeros(300))
    np.save("t.npy", arrays["tokens"].astype("i4"))
    np.save("l.npy", arrays["lengths"])
    cli("compile", "nets.net:text", "-o", "m.onnx")
    [expected] = onnxruntime.InferenceSession("m.onnx").run(None, arrays)
    for words in ["m.onnx", "data.npz"], ["nets.net:text", "lengths=l.npy", "t.npy"]:
        assert cli("run", *words, "-o", "out.npz").out == ""
        np.testing.assert_allclose(np.load("out.npz")["logits"], expected, atol=1e-5)
    printed = json.loads(cli("run", "m.onnx", "data.npz", "--format", "json").out)
    np.testing.assert_allclose(printed["logits"], expected, atol=1e-5)
    arrays["tokens"][270, 0] = 10
    np.savez("data.npz", **arrays)
    assert "example 270 of `tokens` holds 10" in cli("run", "m.onnx", "data.npz").err


def test_arrays_get_classes_only_from_a_classifier(cli):
    np.save("x.npy", np.ones((1, 2)))
    np.save("red.npy", np.array([255, 0, 0], np.uint8).reshape(1, 3, 1, 1))
    assert cli("run", "nets.net:centred", "x.npy").out == "y [1, 2]\n[[0. 0.]]\n"
    assert cli("run", *COLOURS, "red.npy").out.startswith("example 0\n   78.7%  class 0\n")


def test_a_net_that_mixes_examples_sees_them_all_at_once(cli):
    x = np.arange(1200.0).reshape(600, 2)
    np.save("x.npy", x)
    cli("run", "nets.net:centred", "x.npy", "-o", "out.npz")
    np.testing.assert_allclose(np.load("out.npz")["y"], x - x.mean(0), atol=1e-3)


def test_another_tools_file_with_a_fixed_batch_runs_on_photos(cli):
    graph = "g (float[1, 3, ?, ?] x) => (float[1, 3] y) { p = GlobalAveragePool(x) y = Flatten(p) }"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {graph}'), "other.onnx")
    refused = cli("run", "other.onnx", "photos")
    assert refused.status == 1 and "--normalize" in refused.err
    result = cli("run", "other.onnx", "photos", "--format", "json", "--normalize", "none", "--top", 1)
    found = json.loads(result.out)
    assert [row["top"][0] for row in found] == [
        {"index": index, "label": None, "probability": pytest.approx(np.e / (np.e + 2))}
        for index in (2, 1, 0)
    ]


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ("run nets.net:colours absent.png", 1, "cannot read absent.png"),
        ("run nets.net:colours names.txt", 1, "names.txt is not an image"),
        ("run nets.net:colours imag=photos", 1, "did you mean `image`"),
        ("run nets.net:colours photos --labels imagenet", 1, "1000 class names"),
        ("run nets.net:centred photos", 1, "`x` is [N, 2], which is not an image"),
        ("run nets.net:sizes photos --top 1", 1, "--top needs a classifier"),
        ("run nets.net:deep tiny.npy", 1, "does-not-fit"),
        ("run nets.net:text tiny.npy", 2, "tokens=tiny.npy"),
        ("run absent.onnx photos", 1, "absent.onnx"),
        ("run nets.net:colours photos -o photos/../tiny.npy", 2, "this command writes .npz"),
        ("compile nets.net:colours -o nets.net", 2, "a name for a spec"),
        ("compile nets.net:colours -o m.onnx --wrt image", 2, "--wrt needs --grad"),
        ("compile nets.net:colours -o m.onnx --freeze fc", 2, "needs --grad or --step"),
        ("compile nets.net:colours -o m.onnx --weight-decay 0", 2, "--weight-decay needs --step"),
        ("compile nets.net:colours -o m.onnx --fresh fc", 2, "need --weights"),
        ("compile nets.net:colours -o m.onnx --grad --freeze fx", 1, "matches no weight"),
        ("compile nets.net:colours -o m.onnx --set classes=4 --weights eye.safetensors", 1, "--fresh fc"),
        ("compile nets.net:colours -o photos", 1, "it is a folder"),
        ("init nets.net:colours --weights eye.safetensors -o eye.safetensors", 2, "overwrite an input"),
        ("zoo resnet51", 1, "did you mean"),
    ],
)
def test_a_mistake_is_named_and_changes_no_file(cli, folder, words, status, said):
    np.save("tiny.npy", np.zeros((1, 3, 2, 2)))
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    result = cli(*words.split())
    assert (result.status, result.out) == (status, "")
    assert said in result.err
    assert before == {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_cuda_is_never_replaced_by_the_cpu(cli):
    if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        pytest.skip("this build of ONNX Runtime has CUDA")
    result = cli("run", *COLOURS, "photos", "--provider", "cuda")
    assert (result.status, result.out) == (1, "") and "CUDA" in result.err


def test_training_graphs_take_the_weights_that_are_not_frozen(cli):
    def names(*words):
        assert cli("compile", "nets.net:deep", "-o", "g.onnx", *words).status == 0
        graph = onnx.load("g.onnx").graph
        return {value.name for value in graph.input}, {value.name for value in graph.output}

    inputs, outputs = names("--grad", "--only", "fc", "--wrt", "image")
    assert inputs == {"image", "label", "fc.weight", "fc.bias"}
    assert outputs == {"loss", "grad.fc.weight", "grad.fc.bias", "grad.image"}
    inputs, outputs = names("--step", "--optimizer", "sgd", "--freeze", "conv1")
    assert {"lr", "bn.running_mean"} <= inputs and "conv1.weight" not in inputs
    assert {"loss", "next.fc.weight", "next.bn.running_var"} <= outputs


def test_the_same_command_gives_the_same_bytes(folder):
    code = "from netc.cli import main\nfor c in 'init', 'compile': main([c, 'zoo:lenet5', '-o', c])"
    results = set()
    for _ in range(2):
        subprocess.run([sys.executable, "-c", code], check=True)
        results.add(((folder / "init").read_bytes(), (folder / "compile").read_bytes()))
    assert len(results) == 1 and str(folder).encode() not in results.pop()[1]


def test_a_symbolic_size_that_blocks_the_cpu_target_is_named(cli, folder):
    (folder / "n.net").write_text(
        "net n { input x: [N, 3, H, W] output y = x -> conv(128, 1) -> conv(128, 3) }"
    )
    assert "--set H=224 --set W=224" in cli("compile", "n.net", "--target", "cpu", "-o", "m.onnx").err


def test_a_model_over_2_gib_is_compiled_twice(cli, folder):
    # Zeros are quick to make, and the bias shows that the end of the data is found.
    layers = 'for i in range(9) { dense(7800, init = "zeros") } -> dense(2)'
    (folder / "big.net").write_text(f"net big {{ input x: [N, 7800] output y = x -> {layers} }}")
    sizes = []
    try:
        for _ in range(2):
            result = cli("compile", "big.net", "-o", "out/big.onnx")
            if "is free" in result.err:
                pytest.skip(result.err)
            sizes.append(sorted(path.stat().st_size for path in (folder / "out").iterdir()))
        assert sizes[0] == sizes[1] and sum(sizes[0]) > 2**31
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.disable_prepacking", "1")
        [y] = onnxruntime.InferenceSession("out/big.onnx", options).run(None, {"x": np.ones((1, 7800), "f4")})
        assert 0 < np.abs(y).min() <= np.abs(y).max() <= 7800**-0.5
    finally:
        for path in folder.glob("out/*"):
            path.unlink()


def test_the_zoo_is_listed_and_shown(cli, folder):
    listed = [line.split()[0] for line in cli("zoo").out.splitlines()]
    assert {"zoo:lenet5", "zoo:resnet50"} <= set(listed) and "zoo:resnet" not in listed
    (folder / "copy.net").write_text(cli("zoo", "zoo:lenet5").out)
    assert cli("compile", "copy.net:lenet5", "-o", "m.onnx").status == 0
