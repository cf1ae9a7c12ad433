"""Checkpoints as PyTorch, safetensors and Transformers write them."""

import argparse
import json
import subprocess
import sys
import warnings

import numpy as np
import pytest
from safetensors.numpy import save_file

import netc
from netc import NetcError
from netc.runtime.weights.formats.detect import open_checkpoint
from netc.runtime.weights.loading import compare_header, load_weights

torch = pytest.importorskip("torch")
nn = torch.nn

NET = netc.parse("""net n {
  input x: [N, 3, 6, 6]
  output y = x -> body: (conv(4, 3) -> batchnorm -> relu) -> reshape([N, 4, 16]) -> fc: dense(16)
}""").checked
TIED = """net n {
  input tokens: int64[N, T]
  output y = tokens -> transformer.wte: embedding(7, 4) -> lm_head: dense(7, bias = false)
}"""
both_formats = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])


class Small(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU())
        self.fc = nn.Linear(16, 16)
        self.register_buffer("scratch", torch.ones(2), persistent=False)

    def forward(self, x):
        return self.fc(self.body(x).flatten(2))


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.transformer = nn.ModuleDict({"wte": nn.Embedding(7, 4)})
        self.lm_head = nn.Linear(4, 7, bias=False)
        self.lm_head.weight = self.transformer.wte.weight


@pytest.fixture
def model():
    torch.manual_seed(0)
    model = Small()
    for tensor in model.state_dict().values():
        if tensor.is_floating_point():
            tensor.uniform_(0.5, 1.5)
    return model.eval()


def save(thing, path, zipped=True, **options):
    torch.save(thing, path, _use_new_zipfile_serialization=zipped, **options)
    return path


def assert_loads(source, model, net=NET, **options):
    weights, expected = load_weights(net, source, **options), model.state_dict()
    assert not weights.untrained
    for name in net.weights:
        np.testing.assert_array_equal(weights[name], expected[name].float().numpy(), err_msg=name)


@both_formats
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_views_are_read_as_pytorch_sees_them(tmp_path, zipped, dtype):
    base = torch.randn(5, 6, 7, 4).to(getattr(torch, dtype))
    views = {
        "whole": base,
        "offset": base[2:],
        "stepped": base[1::2, :, 1::3],
        "permuted": base.permute(3, 1, 0, 2),
        "column": base[:, 3, 2, 1],
        "one_row": base[1:2, :, 2],
        "expanded": base[0, 0, :, :1].expand(3, 7, 5),
        "scalar": base[4, 5, 6, 3],
        "empty": base[:, :0],
        "channels_last": base.contiguous(memory_format=torch.channels_last),
        "parameter": nn.Parameter(base[3].mT),
    }
    file = open_checkpoint(save(views, tmp_path / "views.pt", zipped))
    assert list(file.entries) == list(views)
    for name, view in views.items():
        expected = view.detach().float().numpy()
        assert file.read(name).dtype == np.float32
        np.testing.assert_array_equal(file.read(name), expected, strict=True, err_msg=name)
        start, stop = expected.size // 3, expected.size * 6 // 7
        np.testing.assert_array_equal(file.read_part(name, start, stop), expected.ravel()[start:stop])


def training_state(model):
    optimizer = torch.optim.Adam(model.parameters())
    for parameter in model.parameters():
        parameter.grad = torch.zeros_like(parameter)
    optimizer.step()
    return {
        "optimizer_states": [optimizer.state_dict()],
        "optimizer": optimizer.state_dict(),
        "hyper_parameters": argparse.Namespace(lr=0.1, path=sys.modules["pathlib"].Path("a"), kinds={1, 2}),
        "callbacks": {Small: {"best": torch.tensor(0.5)}, "mine": {"score": np.float64(0.5)}},
        "rng": (np.random.RandomState(0).get_state(), torch.get_rng_state()),
        "loss": torch.tensor(0.25),
    }


LAYOUTS = {
    "plain": lambda model: model.state_dict(),
    "parameters": lambda model: model.state_dict(keep_vars=True),
    "lightning": lambda model: {**training_state(model), "state_dict": model.state_dict()},
    "tutorial": lambda model: {"model_state_dict": model.state_dict(), **training_state(model)},
    "model": lambda model: {"model": model.state_dict(), "model_ema": Small().state_dict()},
    "name beside": lambda model: {"model": "small", "state_dict": model.state_dict()},
    "twice nested": lambda model: {"model": {"state_dict": model.state_dict(), "step": torch.tensor(1.0)}},
    "parallel": lambda model: nn.DataParallel(model).state_dict(),
    "compiled": lambda model: {f"module._orig_mod.{k}": v for k, v in model.state_dict().items()},
    "inner wrapper": lambda model: {
        k.replace("body", "body.module"): v for k, v in model.state_dict().items()
    },
    "whole module": lambda model: model,
    "nested module": lambda model: {"model": model, "epoch": 3},
}


@both_formats
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_weights_are_found(tmp_path, model, zipped, layout):
    assert_loads(save(LAYOUTS[layout](model), tmp_path / "any.ckpt", zipped), model)


@both_formats
@pytest.mark.parametrize("protocol", [1, 3, 4, 5])
def test_every_protocol_of_pickle(tmp_path, model, zipped, protocol):
    assert_loads(
        save(LAYOUTS["lightning"](model), tmp_path / "m.pt", zipped, pickle_protocol=protocol), model
    )


def test_torchscript(tmp_path, model):
    del model.scratch
    with warnings.catch_warnings(action="ignore"):
        torch.jit.trace(model, torch.ones(1, 3, 6, 6)).save(tmp_path / "traced.pt")
    assert_loads(tmp_path / "traced.pt", model)


def test_another_key_is_a_prefix_to_rename(tmp_path, model):
    path = save({"net": model.state_dict(), "accuracy": 0.9}, tmp_path / "m.pth")
    assert "rename=['net=']" in compare_header(NET, path).help
    assert_loads(path, model, rename=["net="])


def test_the_suffix_does_not_decide_the_format(tmp_path, model):
    assert_loads(save(model.state_dict(), tmp_path / "m.safetensors"), model)
    save_file({name: tensor.numpy() for name, tensor in model.state_dict().items()}, tmp_path / "m.bin")
    assert_loads(tmp_path / "m.bin", model)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda tensor: tensor.to_sparse(), "holds sparse_tensor values"),
        (lambda tensor: tensor.to(torch.int8), "holds I8 values"),
        (lambda tensor: tensor.to(torch.float8_e4m3fn), "holds float8_e4m3fn values"),
        (lambda tensor: tensor.to("meta"), "holds meta_tensor_no_storage values"),
        (lambda tensor: torch.complex(tensor, tensor).conj().imag, "holds negated values"),
    ],
)
def test_what_is_not_stored_as_floats_is_refused(tmp_path, model, change, said):
    state = model.state_dict()
    state["fc.weight"] = change(state["fc.weight"])
    with pytest.raises(NetcError, match=f"fc.weight {said}"):
        load_weights(NET, save(state, tmp_path / "m.pt"))


def test_reading_needs_no_pytorch(tmp_path, model):
    code = (
        "import sys, pathlib; from netc.runtime.weights.formats.detect import open_checkpoint;"
        "print(open_checkpoint(pathlib.Path(sys.argv[1])).read('fc.bias')[0].item());"
        "assert 'torch' not in sys.modules"
    )
    path = save(model, tmp_path / "m.pt")
    assert float(subprocess.check_output([sys.executable, "-c", code, path])) == model.fc.bias[0].item()


@pytest.mark.parametrize("safe", [True, False])
def test_shards(tmp_path, model, safe):
    from huggingface_hub import save_torch_state_dict

    save_torch_state_dict(model.state_dict(), tmp_path, max_shard_size=300, safe_serialization=safe)
    [index], shards = tmp_path.glob("*.index.json"), sorted(tmp_path.glob("*-of-*"))
    assert len(shards) > 2
    for source in tmp_path, index, shards[1]:
        assert_loads(source, model)

    listed = json.loads(index.read_text())
    for file, said in [("../other.bin", "not a file beside it"), (index.name, "not a checkpoint")]:
        index.write_text(json.dumps({"weight_map": listed["weight_map"] | {"fc.bias": file}}))
        with pytest.raises(NetcError, match=said):
            load_weights(NET, tmp_path)
    index.write_text(json.dumps({"weight_map": listed["weight_map"] | {"more": shards[0].name}}))
    with pytest.raises(NetcError, match=r"lists more, but .* lacks it"):
        load_weights(NET, tmp_path)
    shards[-1].unlink()
    with pytest.raises(NetcError, match=f"cannot read .*{shards[-1].name}"):
        load_weights(NET, tmp_path)


def test_a_folder_stands_for_its_only_checkpoint(tmp_path, model):
    with pytest.raises(NetcError, match="no checkpoint"):
        load_weights(NET, tmp_path)
    save(model.state_dict(), tmp_path / "best.pth")
    assert_loads(tmp_path, model)
    save({"lr": 1}, tmp_path / "training_args.bin")
    with pytest.raises(NetcError, match="several checkpoints"):
        load_weights(NET, tmp_path)
    (tmp_path / "best.pth").rename(tmp_path / "pytorch_model.bin")
    assert_loads(tmp_path, model)


@pytest.mark.parametrize("writer", ["torch", "save_model", "transformers"])
def test_tied_weights_load_under_either_name_or_both(tmp_path, writer):
    from safetensors.torch import save_model

    model = Tied()
    if writer == "torch":
        save(model.state_dict(), tmp_path / "m.pt")
    elif writer == "save_model":
        save_model(model, tmp_path / "m.safetensors")
    else:
        table = model.lm_head.weight.detach().numpy()
        save_file({"transformer.wte.weight": table}, tmp_path / "model.safetensors")
        (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    only_head = "net n { input x: [N, 4] output y = x -> lm_head: dense(7, bias = false) }"
    for spec in TIED, TIED.replace("-> lm_head: dense(7, bias = false)", ""), only_head:
        assert_loads(tmp_path, model, netc.parse(spec).checked)
    if writer == "transformers":
        (tmp_path / "config.json").write_text('{"model_type": "gpt2", "tie_word_embeddings": false}')
        assert compare_header(netc.parse(TIED).checked, tmp_path).missing == ["lm_head.weight"]


@pytest.mark.parametrize("dynamo", [False, True])
def test_the_initializers_of_an_onnx_file(tmp_path, model, dynamo):
    if dynamo:
        pytest.importorskip("onnxscript")

    def export(model):
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                model, (torch.ones(2, 3, 6, 6),), tmp_path / "m.onnx", dynamo=dynamo, verbose=False
            )
        return tmp_path / "m.onnx"

    with pytest.raises(NetcError, match=r"(?s)missing.*body\.1\.weight.*folds batch norms"):
        load_weights(NET, export(model))
    # After the ReLU it cannot be folded. The square matrix of `fc` is stored transposed.
    model.body = nn.Sequential(model.body[0], model.body[2], model.body[1])
    if not dynamo:
        # The first exporter stores equal weights once, and keeps both names.
        model.body[2].bias.data = model.body[2].weight.data.clone()
    spec = """net n { input x: [N, 3, 6, 6]
      output y = x -> body: (conv(4, 3) -> relu -> batchnorm) -> reshape([N, 4, 16]) -> fc: dense(16) }"""
    assert_loads(export(model.eval()), model, netc.parse(spec).checked)
