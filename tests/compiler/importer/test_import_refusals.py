"""Files that cannot be imported get a clear refusal, and nothing is written."""

import os
import random
import shutil

import onnx
import pytest
from mutated_onnx import mutated
from onnx_models import CLASSIFIER, SEQUENCES, write_onnx

import netc
from netc.compiler.importer import limits
from netc.compiler.importer.graph.terms import call
from netc.compiler.importer.operators import RULES
from netc.runtime.importing.model import import_model


@pytest.fixture
def refusal(tmp_path):
    def refusal(model, **options):
        path = write_onnx(tmp_path / "model.onnx", model) if isinstance(model, str) else model
        before = set(path.parent.iterdir())
        with pytest.raises(netc.NetcError) as caught:
            netc.import_onnx(path, **options)
        assert set(path.parent.iterdir()) == before
        return str(caught.value)

    return refusal


def test_every_missing_operator_is_listed_with_its_count_and_a_node(refusal):
    message = refusal("""m (float[N, 4] x) => (float[N, 4] y) {
      a = Atan(x)  b = Atan(a)  c = com.example.Magic(b)  y = Relu(c)  unused = Det(x)
    }""")
    assert "Atan: 2 nodes, such as 'a'" in message
    assert "com.example.Magic: 1 node, 'c'" in message
    assert "Relu" not in message and "Det" not in message


def test_a_missing_form_of_an_operator_is_named(refusal):
    message = refusal("""m (float[N, 1, 9, 9] x) => (float[N, 1, 7, 7] y) {
      y = MaxPool<kernel_shape = [2, 2], dilations = [2, 2]>(x)
    }""")
    assert "MaxPool with dilations: 1 node, 'y'" in message


def test_a_net_with_other_results_is_not_written(refusal, monkeypatch):
    monkeypatch.setitem(RULES, "Relu", lambda node: call("leaky_relu", node[0], slope=0.01))
    assert "differs from the original's" in refusal(CLASSIFIER)


def test_a_mistake_that_only_one_size_shows_is_found(refusal, monkeypatch):
    monkeypatch.setitem(RULES, "ReduceSum", lambda node: call("mean", node[0], axis=[0], keep=True))
    text = "m (float[N, 4] x) => (float[1, 4] y) <int64[1] axes = {0}> { y = ReduceSum(x, axes) }"
    assert "differs from the original's" in refusal(text)


def test_a_size_that_the_model_cannot_vary_is_asked_for(refusal, tmp_path):
    text = "m (float[N, T, 4] x) => (float[N, 24] y) <int64[2] rows = {0, 24}> { y = Reshape(x, rows) }"
    assert "fix them: T=..." in refusal(text)
    assert "[N, 6, 4]" in netc.import_onnx(tmp_path / "model.onnx", sizes={"T": 6}).spec.read_text()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"not a model", "damaged"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
    ],
)
def test_other_files(refusal, tmp_path, content, message):
    (path := tmp_path / "model.onnx").write_bytes(content)
    assert message in refusal(path)


def test_old_opsets(refusal, tmp_path):
    assert "opset 9 and later" in refusal(write_onnx(tmp_path / "model.onnx", CLASSIFIER, opset=8))


def test_limits(refusal, monkeypatch):
    assert "limit" in refusal("""m (float[1] x) => (float[1] y) <int64[2] shape = {1000000, 1000000}> {
      huge = ConstantOfShape(shape)  a = Exp(huge)  b = ReduceSum<keepdims = 0>(a)  y = Add(x, b)
    }""")
    assert "limit" in refusal("m (float[100000, 100000] x) => (float[100000, 100000] y) { y = Relu(x) }")
    monkeypatch.setattr(limits, "NODES", 5)
    assert "the number of nodes" in refusal(CLASSIFIER)


@pytest.mark.parametrize("way", ["relative", "absolute", "link", "missing", "short"])
def test_external_data_stays_in_the_folder(refusal, tmp_path, way):
    (folder := tmp_path / "models").mkdir()
    path, data = write_onnx(folder / "model.onnx", CLASSIFIER), folder / "weights.bin"
    onnx.save(onnx.load(path), path, save_as_external_data=True, location=data.name, size_threshold=100)
    assert import_model(path).heads == ["fc"]
    outside = shutil.move(data, tmp_path)
    if way == "link":
        data.symlink_to(outside)
    elif way == "short":
        data.write_bytes(b"1234")
    model = onnx.load(path, load_external_data=False)
    for entry in [entry for tensor in model.graph.initializer for entry in tensor.external_data]:
        if entry.key == "location":
            entry.value = {"relative": "../weights.bin", "absolute": outside}.get(way, data.name)
    path.write_bytes(model.SerializeToString())
    assert {"missing": "is missing", "short": "cut short"}.get(way, "outside its folder") in refusal(path)


@pytest.mark.parametrize("name", ["model.net", "model.safetensors"])
def test_existing_files_are_kept(refusal, tmp_path, name):
    (tmp_path / name).write_text("mine")
    assert "exists already" in refusal(CLASSIFIER)
    assert (tmp_path / name).read_text() == "mine"
    netc.import_onnx(tmp_path / "model.onnx", overwrite=True)
    assert (tmp_path / name).read_bytes() != b"mine"


def test_names_from_the_file_stay_text(tmp_path):
    names = {
        "image": 'x"\n}\nimport "evil.net',
        "scores": "loss",
        "w1": "a: relu -> b.weight",
        "w3": "{1}.weight",
    }
    path = write_onnx(tmp_path / "net if\n#.onnx", CLASSIFIER, names=names)
    model = onnx.load(path)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "N] output"
    for index, node in enumerate(model.graph.node):
        node.name = f'/output/"{{{index}}}\n/if/Conv'
    onnx.save(model, path)
    net = netc.load(netc.import_onnx(path).spec)
    assert (len(net.inputs), len(net.outputs), len(net.weight_shapes)) == (1, 1, 9)


@pytest.mark.parametrize("text", [CLASSIFIER, SEQUENCES], ids=["classifier", "sequences"])
def test_mutated_files_are_imported_or_refused(tmp_path, text):
    data, draws = write_onnx(tmp_path / "model.onnx", text).read_bytes(), random.Random(0)
    outcomes = set()
    for _ in range(int(os.environ.get("NETC_MUTATIONS", 150))):
        (path := tmp_path / "mutated.onnx").write_bytes(mutated(data, draws))
        try:
            outcomes.add(bool(import_model(path).text))
        except netc.NetcError:
            outcomes.add(False)
    assert outcomes == {True, False}
