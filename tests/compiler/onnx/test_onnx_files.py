"""What an exported file holds."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from graph_runs import TARGETS, Model, assert_close, model_bytes, normal, random_weights

from netc.compiler.onnx.files import write_model
from netc.compiler.pipeline import gradient_graph, inference_graph, step_graph
from netc.compiler.training.optimizers import Optimizer
from netc.spec.ir.graph import next_serial
from netc.spec.loader import load, load_text

NET = """
block unit { input x  output (x -> conv(8, 3, pad = 1) -> batchnorm) + x }
block cell { input x  input h  y = [x, h] -> concat -> dropout -> dense(3) -> tanh  output y  output y }
net mixed {
  input image: [N, 3, 2 * H, 6]
  target label: int64[N]
  rows = image -> stem: conv(8, 3, stride = 2) -> body: for i in range(2) { unit -> relu } -> mean(3)
  output logits = rows -> transpose([0, 2, 1]) -> scan(cell, [3]) -> lstm(40, last = true) -> dense(3)
  loss [logits, label] -> cross_entropy
}
"""
IMAGE = {"image": normal(np.random.default_rng(0), (2, 3, 10, 6))}


def exported(net, graph=None):
    return onnx.load_from_string(model_bytes(graph or inference_graph(net), random_weights(net)))


def test_nodes_are_named_after_their_blocks_and_batch_norm_is_folded():
    nodes = exported(load_text(NET)).graph.node
    convolutions = [node.name for node in nodes if node.op_type == "Conv"]
    assert convolutions == ["stem/Conv", "body.0.conv1/Conv", "body.2.conv1/Conv"]
    assert [node.op_type for node in nodes if node.name.startswith("body.0")] == ["Conv", "Add"]
    assert len({node.name for node in nodes}) == len(nodes)


def test_the_batch_keeps_its_name_past_a_reshape():
    net = load_text("net n { input x: [N, 6] output y = x -> reshape([2 * N, 3]) -> relu }")
    (declared,) = exported(net).graph.value_info
    assert [d.dim_param or d.dim_value for d in declared.type.tensor_type.shape.dim] == ["2 * N", 3]


def test_symbolic_sizes_keep_their_names():
    graph = exported(load_text(NET)).graph
    shapes = [
        [d.dim_param or d.dim_value for d in x.type.tensor_type.shape.dim]
        for x in (*graph.input, *graph.output)
    ]
    assert shapes == [["N", 3, "2 * H", 6], ["N", 3]]


@pytest.mark.parametrize("target", TARGETS)
def test_files_are_standard_and_hold_no_path(tmp_path, target):
    (tmp_path / "mixed.net").write_text(NET)
    net = load(str(tmp_path / "mixed.net"))
    for graph in (
        inference_graph(net, target),
        gradient_graph(net, target=target),
        step_graph(net, Optimizer(), target=target),
    ):
        model = exported(net, graph)
        onnx.checker.check_model(model, full_check=True)
        assert (model.ir_version, [(o.domain, o.version) for o in model.opset_import]) == (8, [("", 17)])
        assert tmp_path.name.encode() not in model.SerializeToString()


def test_other_processes_write_the_same_bytes(tmp_path):
    (tmp_path / "mixed.net").write_text(NET)
    script = (
        "import sys; from netc.cli import main\n"
        "for kind in '--target=cpu', '--step':\n"
        "    main(['compile', 'mixed.net', '--set', 'H=5', kind, '-o', sys.argv[1] + kind])"
    )
    for seed in "12":
        environment = os.environ | {"PYTHONHASHSEED": seed}
        subprocess.run([sys.executable, "-c", script, seed], cwd=tmp_path, env=environment, check=True)
    for kind in "--target=cpu", "--step":
        assert (tmp_path / f"1{kind}").read_bytes() == (tmp_path / f"2{kind}").read_bytes()


def test_a_large_model_gets_one_data_file_however_often_it_is_written(tmp_path, monkeypatch):
    net, path = load_text(NET), tmp_path / "first" / "model.onnx"
    path.parent.mkdir()
    graph, weights = inference_graph(net), random_weights(net)
    expected = Model(model_bytes(graph, weights))(IMAGE)
    monkeypatch.setattr("netc.compiler.onnx.files.LARGEST_FILE", 20_000)

    def written(weights):
        write_model(graph, weights, path)
        return {file.name: file.read_bytes() for file in path.parent.iterdir()}

    other = written(random_weights(net, seed=1))
    files = written(weights)
    assert files == written(weights) and files != other
    assert len(files) == 2 and len(files["model.onnx"]) < 20_000

    path = path.parent.rename(tmp_path / "moved") / path.name
    onnx.checker.check_model(path, full_check=True)
    assert_close(Model(path)(IMAGE), expected, 0)
    monkeypatch.undo()
    assert list(written(weights)) == ["model.onnx"]


def test_a_failed_write_leaves_the_earlier_files(tmp_path, monkeypatch):
    net = load_text(NET)
    graph, weights = inference_graph(net), random_weights(net)
    monkeypatch.setattr("netc.compiler.onnx.files.LARGEST_FILE", 20_000)
    write_model(graph, weights, tmp_path / "model.onnx")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    del weights["lstm1.weight_hh_l0"]
    with pytest.raises(KeyError):
        write_model(graph, weights, tmp_path / "model.onnx")
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.parametrize(("spec", "setting"), [("zoo:resnet20", "depth"), ("zoo:unrolled_rnn", "steps")])
def test_the_nodes_that_compiling_makes_grow_with_the_net(spec, setting):
    def work(size):
        start = next_serial()
        net = load(spec, {setting: size})
        inference_graph(net), gradient_graph(net)
        return next_serial() - start

    small, medium, large = work(3), work(6), work(12)
    assert large - medium <= 2.02 * (medium - small)
