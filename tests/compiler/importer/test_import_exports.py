"""What PyTorch's exporters and netc itself write comes back as a short spec, with the same results."""

import numpy as np
import pytest
from onnx_models import CLASSIFIER, layers_of, run_plainly, write_onnx
from PIL import Image

import netc
from netc.cli import main
from netc.runtime.importing.model import import_model

pytestmark = pytest.mark.filterwarnings("ignore")


def exported(folder, module, example, dynamo):
    torch = pytest.importorskip("torch")
    if dynamo:
        pytest.importorskip("onnxscript")
    with torch.no_grad():
        for weight in module.parameters():
            weight += 0.1 * torch.randn_like(weight)
    torch.onnx.export(module.eval(), (example,), folder / "model.onnx", dynamo=dynamo, verbose=False)
    return netc.import_onnx(folder / "model.onnx")


def assert_same(files, module, batch):
    (got,) = netc.load(files.spec).compile(files.weights).run(batch.numpy()).values()
    np.testing.assert_allclose(got, module(batch).detach(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("dynamo", [False, True])
def test_a_vision_transformer_keeps_its_names(tmp_path, dynamo):
    torch, timm = pytest.importorskip("torch"), pytest.importorskip("timm")
    torch.manual_seed(0)
    module = timm.models.VisionTransformer(16, 8, num_classes=3, embed_dim=8, depth=3, num_heads=2)
    files = exported(tmp_path, module, torch.randn(1, 3, 16, 16), dynamo)
    text, net = files.spec.read_text(), netc.load(files.spec)
    assert 'attention(2, layout = "timm")' in text and "for i in range(3)" in text and text.count("\n") < 25
    # The newer exporter folds the class token into a tensor without a name.
    names = {"cls_token": "table"} if dynamo else {}
    assert net.weight_shapes == {names.get(name, name): w.shape for name, w in module.state_dict().items()}
    assert files.heads == ["head"] and main(["fmt", "--check", str(files.spec)]) == 0
    assert_same(files, module, torch.randn(3, 3, 16, 16))


def test_a_resnet_folds_into_blocks(tmp_path):
    torch, timm = pytest.importorskip("torch"), pytest.importorskip("timm")
    torch.manual_seed(0)
    module = timm.models.ResNet(timm.models.resnet.BasicBlock, [3, 3, 4, 3], 5, channels=(4, 8, 16, 32))
    files = exported(tmp_path, module, torch.randn(1, 3, 32, 32), False)
    assert files.spec.read_text().count("conv(") <= 6
    assert set(netc.load(files.spec).weight_shapes) >= {
        "layer3.3.conv2.weight",
        "layer2.0.downsample.0.weight",
    }
    assert_same(files, module, torch.randn(2, 3, 32, 32))


def test_pytorchs_attention_comes_back_whole(tmp_path):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True))
    files = exported(tmp_path, module, torch.randn(1, 5, 8), False)
    assert "self_attn.in_proj_weight" in " ".join(netc.load(files.spec).weight_shapes)
    assert_same(files, module, torch.randn(3, 5, 8))


TAGGER = """net tagger {
  input tokens: int64[N, T]
  input lengths: int64[N]
  target tags: int64[N, T]
  output logits = [tokens -> embedding(9, 4), lengths] -> lstm(3, bidirectional = true) -> rnn(4) -> dense(3)
  loss [logits, tags] -> cross_entropy(ignore = -1)
}"""
PHOTOS = """net photos {
  input image: [N, 3, H, W]
  target kind: int64[N]
  output logits = image -> conv(4, 3) -> batchnorm -> hardswish -> global_avgpool -> head: dense(2)
  loss [logits, kind] -> cross_entropy(smoothing = 0.1)
}"""


def test_netcs_own_file_keeps_its_task_and_metadata(tmp_path):
    original = netc.parse(PHOTOS)
    original.compile(labels=["cat", "dog"]).save(tmp_path / "m.onnx")
    files = netc.import_onnx(tmp_path / "m.onnx")
    net = netc.load(files.spec)
    assert net.checked.task == original.checked.task
    assert layers_of(net.checked) == ["conv", "hardswish", "global_avgpool", "dense", "cross_entropy"]
    assert list(net.compile(files.weights).labels) == ["cat", "dog"]


def test_netcs_own_recurrent_layers_come_back(tmp_path):
    netc.parse(TAGGER).compile().save(path := tmp_path / "m.onnx")
    imported = import_model(path)
    assert "lstm(3, bidirectional = true)" in imported.text and "ignore = -1" in imported.text
    tokens, lengths = np.array([[1, 8, 3, 0], [2, 2, 0, 0]]), np.array([4, 2])
    got = netc.Net(imported.net).compile(imported.weights).run(tokens=tokens, lengths=lengths)["logits"]
    np.testing.assert_allclose(got, run_plainly(path, tokens, lengths)[0], atol=1e-5)


def test_a_roll_along_a_symbolic_size_comes_back(tmp_path):
    netc.parse("net m { input x: [N, 2, H, W]  output y = x -> roll(3, 2) }").compile().save(
        tmp_path / "m.onnx"
    )
    x = np.arange(16, dtype="float32").reshape(1, 2, 8, 1)
    got = netc.load(tmp_path / "m.onnx").compile().run(x=x)["y"]
    np.testing.assert_array_equal(got, np.roll(x, 3, 2))


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_onnx("model.onnx", CLASSIFIER)
    random = np.random.default_rng(0)
    for name, channel in (("red", 0), ("blue", 2)):
        (tmp_path / "photos" / name).mkdir(parents=True)
        for index in range(12):
            pixels = random.integers(0, 80, (8, 8, 3), dtype="u1")
            pixels[..., channel] += 150
            Image.fromarray(pixels).save(f"photos/{name}/{index}.png")
    return np.asarray(Image.open("photos/red/0.png"), "float32").transpose(2, 0, 1)[None] / 255


def test_photos_need_their_normalisation(photos, capsys):
    assert main(["import", "model.onnx"]) == 0
    assert main(["run", "model.net", "--weights", "model.safetensors", "photos/red/0.png"]) == 1
    assert "--normalize" in capsys.readouterr().err
    files = netc.import_onnx("model.onnx", "halved.net", normalize="0.5:0.25")
    got = netc.load(files.spec).compile(files.weights).run(photos)["scores"]
    np.testing.assert_allclose(got, run_plainly("model.onnx", (photos - 0.5) / 0.25)[0], atol=1e-5)


@pytest.mark.parametrize("spec", ["model.net --weights model.safetensors", "model.onnx --normalize imagenet"])
def test_a_new_head_is_trained(photos, capsys, spec):
    assert main(["import", "model.onnx", "--normalize", "imagenet"]) == 0
    assert "--set classes=K --fresh fc" in capsys.readouterr().err
    options = "--set classes=2 --fresh fc --data photos --epochs 15 --lr 0.01 --threads 1 -o run"
    assert main(["train", *spec.split(), *options.split()]) == 0
    blue, red = run_plainly("run/model.onnx", photos)[0][0]
    assert red > 0.8 > blue
