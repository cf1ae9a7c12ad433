import ast
import json
import re
import shutil
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import netc
from netc import NetcError
from netc.runtime.schema.metadata import Metadata
from netc.runtime.schema.preprocessing import Preprocessing
from netc.runtime.weights.loading import compare_header, frozen_weights, load_weights, matching, save_weights
from netc.runtime.weights.renames import renamed

SPEC = """
net small(classes = 3) {
  input image: [N, 3, H, W]
  target label: int64[N]
  features = image -> body: (conv(4, 3) -> batchnorm -> relu -> conv(4, 3)) -> global_avgpool
  output logits = features -> fc: dense(classes)
  loss [logits, label] -> cross_entropy
  loss [features -> aux: dense(classes), label] -> cross_entropy
}
"""


@pytest.fixture(scope="module")
def net():
    return netc.parse(SPEC).checked


@pytest.fixture
def arrays(net):
    rng = np.random.default_rng(0)
    return {name: rng.random(net.weight(name).shape, np.float32) for name in net.weights}


@pytest.fixture
def path(tmp_path, arrays):
    save_file(arrays, tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def assert_same(found, expected):
    assert set(found) == set(expected)
    for name, array in found.items():
        assert array.dtype == np.float32 and array.flags.c_contiguous
        np.testing.assert_array_equal(array, expected[name], err_msg=name)


def test_initial_weights_depend_on_the_seed_and_name_alone(net):
    other = netc.parse("net n { input x: [N, 9] output y = x -> dense(4) -> fc: dense(3) }").checked
    weights = load_weights(net, None, seed=5)
    assert weights.untrained
    assert np.array_equal(weights["fc.weight"], load_weights(other, None, seed=5)["fc.weight"])
    assert not np.array_equal(weights["fc.weight"], load_weights(net, None, seed=6)["fc.weight"])
    assert not np.array_equal(weights["fc.weight"], weights["aux.weight"])


@pytest.mark.parametrize(("init", "deviation"), [("default", (3 * 2049) ** -0.5), ("he", (2 / 2049) ** 0.5)])
def test_initial_weights_have_pytorchs_spread(init, deviation):
    net = netc.parse(f'net n {{ input x: [N, 2049] output y = x -> dense(2099, init = "{init}") }}').checked
    values = load_weights(net, None)["dense1.weight"].ravel()
    assert values.std() == pytest.approx(deviation, rel=2e-3)
    assert abs(values.mean()) < deviation / 300
    assert (np.abs(values).max() <= 2049**-0.5 * 1.000001) == (init == "default")
    # Neighbours come from one 64-bit draw, and far parts from separate streams.
    for lag in 1, 2**15, 2**22:
        assert abs(np.corrcoef(values[:90_000], values[lag : lag + 90_000])[0, 1]) < 0.02


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_a_pytorch_checkpoint_of_any_float_type_loads(net, arrays, path, dtype):
    torch = pytest.importorskip("torch")
    from safetensors.torch import save_file

    tensors = {name: torch.from_numpy(array).to(getattr(torch, dtype)) for name, array in arrays.items()}
    save_file({**tensors, "body.1.num_batches_tracked": torch.tensor(7)}, path)
    weights = load_weights(net, path)
    assert not weights.untrained
    assert_same(weights, {name: tensor.float().numpy() for name, tensor in tensors.items()})


def test_a_transposed_array_is_saved_and_loaded_equal(net, arrays, path):
    arrays["fc.weight"] = np.arange(12.0).reshape(4, 3).T
    save_weights(path, arrays)
    assert_same(load_file(path), arrays)
    assert_same(load_weights(net, path), arrays)
    assert_same(load_weights(net, arrays), arrays)


def test_a_kernel_loads_into_a_dense(net, arrays):
    weights = load_weights(net, {**arrays, "fc.weight": arrays["fc.weight"].reshape(3, 1, 2, 2)})
    assert_same(weights, arrays)


def test_every_misfit_is_listed(net, arrays, path):
    del arrays["body.0.bias"]
    save_file(
        {**arrays, "extra": np.zeros(7), "fc.weight": np.zeros((4, 3)), "fc.bias": np.zeros(3, "i1")}, path
    )
    with pytest.raises(NetcError) as caught:
        load_weights(net, path)
    for part in [
        "missing from the checkpoint: body.0.bias",
        "left over in the checkpoint: extra",
        "fc.weight is [4, 3] in the checkpoint and [3, 4] in the net",
        "fc.bias holds I8",
        "fresh=['body.0.bias', 'fc']",
    ]:
        assert part in str(caught.value)
    assert compare_header(net, path).missing == ["body.0.bias"]


def test_weights_that_only_the_loss_reads_are_optional_for_inference(net, arrays):
    del arrays["aux.weight"], arrays["aux.bias"]
    assert not load_weights(net, arrays, needed=net.inference_weights).untrained
    with pytest.raises(NetcError, match=r"missing from the checkpoint: aux\.weight"):
        load_weights(net, arrays)


def test_a_fresh_head_keeps_the_preprocessing_and_loses_the_class_names(net, arrays, path):
    metadata = Metadata(("a", "b", "c"), Preprocessing((40, 40), 3, 0.9, "bicubic"))
    save_weights(path, arrays, metadata)
    assert load_weights(net, path).metadata.labels == ("a", "b", "c")
    weights = load_weights(net, path, fresh=["fc"], seed=2)
    drawn = load_weights(net, None, seed=2)
    assert_same(weights, arrays | {name: drawn[name] for name in ("fc.weight", "fc.bias")})
    assert weights.untrained and weights.metadata.labels is None
    assert weights.metadata.preprocessing == metadata.preprocessing


@pytest.mark.parametrize(
    ("change", "most"),
    [
        (lambda name: f"model.{name}", 1),
        (lambda name: name.replace("body", "features").replace("fc", "head.out"), 2),
        (lambda name: name.removeprefix("body."), 3),
        (lambda name: name.replace("body.0", "c9").replace("body.3", "c10"), 2),
    ],
)
def test_the_suggested_renames_work(net, arrays, change, most):
    checkpoint = {change(name): array for name, array in arrays.items()}
    renames = ast.literal_eval(re.search(r"rename=(.*)", compare_header(net, checkpoint).help)[1])
    assert_same(load_weights(net, checkpoint, rename=renames), arrays)
    assert len(renames) <= most


def test_renames_respect_whole_names_and_can_swap(net, arrays):
    assert renamed(["f.1.w", "f.10.w"], [("f.1", "g")]) == {"f.1.w": "g.w", "f.10.w": "f.10.w"}
    assert renamed(["a.w", "b.w"], [("a", "b"), ("b", "a")]) == {"a.w": "b.w", "b.w": "a.w"}
    assert renamed(["layer1.w"], [("layer", "stage")]) == {"layer1.w": "stage1.w"}
    assert renamed(["module.a.w"], [("module.", "")]) == {"module.a.w": "a.w"}
    with pytest.raises(NetcError, match="gives both"):
        load_weights(net, arrays, rename={"aux": "fc"})
    with pytest.raises(NetcError, match="matches no name"):
        load_weights(net, arrays, rename=["c=a"])


def test_patterns(net):
    norm = {f"body.1.{name}" for name in ("weight", "bias", "running_mean", "running_var")}
    assert matching(net, ["fc"], "freeze") == {"fc.weight", "fc.bias"}
    assert matching(net, ["body.[12]"], "freeze") == norm
    assert matching(net, ["body.1.weight", "body.1.bias"], "freeze") == norm
    assert frozen_weights(net, only=["body.1"]) == net.weights.keys() - norm
    with pytest.raises(NetcError, match=r"(?s)`only='bod'` matches no weight.*did you mean `body`"):
        matching(net, ["fc", "bod"], "only")


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda data: data[:-4], "cut short"),
        (lambda data: data[:40], "cut short"),
        (lambda data: (2**60).to_bytes(8, "little") + data[8:], "cut short or damaged"),
        (lambda data: data.replace(b"[3,4]", b"[9,9]"), "cut short or damaged"),
        (lambda data: b"", "empty"),
        (lambda data: b"<!DOCTYPE html>", "not a safetensors file"),
        (lambda data: b"version https://git-lfs", "Git LFS pointer"),
        (lambda data: b"\x80\x02}q\x00.", "a pickle, but not one"),
    ],
)
def test_a_damaged_file_is_refused(net, path, damage, said):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(NetcError, match=f"model.safetensors is .*{said}"):
        load_weights(net, path)


def test_weights_outlive_their_file_but_notice_a_change(net, arrays, path):
    weights = load_weights(net, path)
    save_weights(path, load_weights(net, None))
    assert_same(weights, arrays)
    weights = load_weights(net, path)
    path.write_bytes(b"")
    with pytest.raises(NetcError, match="changed while it was in use"):
        weights["fc.bias"]


@pytest.mark.parametrize(
    ("config", "first"),
    [
        ({"num_classes": 1000, "pretrained_cfg": {"tag": "a1_in1k"}}, "tench, Tinca tinca"),
        ({"num_classes": 1000, "pretrained_cfg": {"tag": "in1k_ft_birds"}}, None),
        ({"num_classes": 1000}, None),
        ({"id2label": {str(i): f"n{i}" for i in reversed(range(1000))}}, "n0"),
    ],
)
def test_class_names_come_from_the_config_beside_the_weights(tmp_path, config, first):
    net = netc.parse(SPEC, classes=1000).checked
    save_file(dict(load_weights(net, None)), tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert (load_weights(net, tmp_path).metadata.labels or [None])[0] == first
    shutil.copy(tmp_path / "model.safetensors", tmp_path / "mine.safetensors")
    assert load_weights(net, tmp_path / "mine.safetensors").metadata.labels is None


def test_the_pieces_of_a_large_weight_make_the_whole(tmp_path):
    net = netc.parse("net n { input x: [N, 2901] output y = x -> w: dense(2901, bias = false) }").checked
    drawn = load_weights(net, None)
    halves = {"w.weight": drawn["w.weight"].astype(np.float16)}
    save_file(halves, tmp_path / "w.safetensors")
    for weights, whole in (drawn, drawn), (load_weights(net, tmp_path / "w.safetensors"), halves):
        pieces = list(weights.pieces("w.weight"))
        assert len(pieces) > 2 and np.array_equal(np.concatenate(pieces), whole["w.weight"].ravel())


def test_saving_holds_one_tensor_at_a_time(tmp_path):
    net = netc.parse("net n { input x: [N, 500] output y = x -> for i in range(12) { dense(500) } }").checked
    tracemalloc.start()
    save_weights(tmp_path / "a.safetensors", load_weights(net, None))
    save_weights(tmp_path / "b.safetensors", load_weights(net, tmp_path / "a.safetensors"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4_000_000 < (tmp_path / "b.safetensors").stat().st_size / 3


def test_weights_past_the_memory_or_disk_are_refused_first(net, tmp_path, monkeypatch):
    huge = netc.parse("net n { input x: [N, 10000000] output y = x -> dense(10000000) }").checked
    with pytest.raises(NetcError, match=r"dense1.weight would take 400.0 TB of memory"):
        load_weights(huge, None)
    usage = shutil.disk_usage(tmp_path)._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(NetcError, match="of disk, but 100 bytes is free"):
        save_weights(tmp_path / "new" / "w.safetensors", load_weights(net, None))
    assert not list(tmp_path.iterdir())


def test_comparing_a_header_loads_no_onnx(path):
    code = (
        "import sys, netc; from netc.runtime.weights.loading import compare_header;"
        "assert compare_header(netc.parse(sys.argv[1]).checked, sys.argv[2]).fits;"
        "assert not {'onnx', 'onnxruntime', 'PIL', 'huggingface_hub'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, SPEC, path], check=True)
