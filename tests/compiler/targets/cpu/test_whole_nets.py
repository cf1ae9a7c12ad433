"""Whole nets at sizes where the cost model chooses the lowerings by itself."""

import json

import numpy as np
import pytest
from cpu_graphs import compare

from netc.compiler import pipeline
from netc.compiler.onnx.files import write_model
from netc.compiler.passes.rewrite import fix_sizes
from netc.compiler.targets.cpu.target import Cpu
from netc.compiler.training import graphs
from netc.runtime.backend import engine
from netc.runtime.weights.loading import load_weights
from netc.spec.ir.primitives.movement import Split
from netc.spec.ir.primitives.scan import Scan
from netc.spec.ir.primitives.spatial.convolution import Conv
from netc.spec.loader import load, load_text

STACK = """net stack {
  input x: [N, 3, 45, 38]
  target label: int64[N]
  output y = x -> for width in [48, 96, 96] { conv(width, 3, pad = 1, init = "he") -> tanh } -> global_avgpool
  loss [y, label] -> cross_entropy
}"""


def feeds_for(net, batch):
    random, weights = np.random.default_rng(0), dict(load_weights(net, None))
    ((name, x),) = net.inputs.items()
    data = {name: random.normal(size=(batch, *x.shape[1:])).astype(np.float32)}
    return weights, weights | data | {"label": random.integers(0, 10, batch), "seed": np.array(0)}


@pytest.mark.parametrize("batch", [1, 5])
def test_a_graph_tuned_for_one_batch_is_right_at_others(batch):
    net = load_text(STACK)
    graph = compare(graphs.gradient(net, (), ["x"]), *feeds_for(net, batch), batch=16)
    assert not any(isinstance(node.op, Conv) for node in graph.nodes())


def test_the_largest_tiles_stay_within_the_bound_through_a_deep_plain_net():
    layers = 'for i in range(30) { conv(32, 3, pad = 1, init = "he") -> relu }'
    net = load_text(f"net n {{ input x: [N, 32, 14, 14] output y = x -> {layers} }}")

    def largest_tile(conv, method, estimate):
        return 1e12 if method is None else 0 if getattr(method, "tile", ()) == (7, 7) else 1

    assert set(Cpu(timer=largest_tile).lower(pipeline.forward_graph(net), {"N": 2}, 1).methods.values()) == {
        "winograd 7x7"
    }
    compare(pipeline.forward_graph(net), *feeds_for(net, 2), largest_tile)


def test_vgg_gets_winograd_where_it_pays_and_not_for_three_channels():
    methods = Cpu().lower(pipeline.forward_graph(load("zoo:vgg16")), {"N": 8}, 2).methods
    assert methods["features.0"] == "direct"
    assert all(methods[f"features.{index}"].startswith("winograd") for index in (7, 12, 19))


def test_the_width_of_the_cores_changes_what_runs_here_but_no_file(monkeypatch):
    net, direct = load("zoo:resnet18", {"H": 224, "W": 224}), {}
    graph = fix_sizes(pipeline.forward_graph(net), {"N": 1})
    monkeypatch.setattr(engine, "_block_width", lambda: 0)
    for wide in True, False:
        monkeypatch.setattr(engine, "has_avx512", lambda wide=wide: wide)
        cpu = engine.Engine(target="cpu")
        graphs = cpu.lower(graph, {"N": 1}, 2).graph, cpu.file_graph(graph, {"N": 1})
        direct[wide] = [sum(isinstance(node.op, Conv) for node in each.nodes()) for each in graphs]
    assert direct[False][0] < direct[True][0] and direct[False][1] == direct[True][1]


@pytest.mark.parametrize("steps", [5, 70])
@pytest.mark.parametrize(
    "layer",
    ["rnn(64)", "gru(65)", "lstm(64, bidirectional = true)", "gru(64) -> dense(300) -> relu -> lstm(70)"],
)
def test_recurrences_unrolled_in_a_scan_and_in_columns(layer, steps):
    net = load_text(
        f"""net n {{
          input x: [N, {steps}, 7]
          target label: int64[N]
          output y = x -> {layer} -> mean(1) -> dense(10)
          loss [y, label] -> cross_entropy
        }}"""
    )
    weights, feeds = feeds_for(net, 3)
    compare(pipeline.forward_graph(net), weights, feeds, batch=32, threads=1)
    graph = compare(graphs.gradient(net, (), ["x"]), weights, feeds, batch=32)
    assert any(isinstance(node.op, Scan) for node in graph.nodes()) == (steps == 70)


def test_tuning_times_once_and_then_gives_the_same_bytes(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    spec = tmp_path / "n.net"
    spec.write_text("net n { input x: [N, 32, 12, 12] output y = x -> conv(32, 3) }")

    def compiled(*options):
        assert cli("compile", spec, "--target", "cpu", "-o", tmp_path / "n.onnx", *options).status == 0
        return (tmp_path / "n.onnx").read_bytes()

    untuned, tuned = compiled(), compiled("--tune")
    assert len(list((tmp_path / "cache/netc/tuning").iterdir())) > 1
    monkeypatch.setattr("netc.runtime.backend.autotuner._measure", None)
    assert compiled("--tune") == tuned
    assert compiled() == untuned


@pytest.mark.parametrize("options", [[], ["--train"], ["--train", "--tune"]])
def test_profile_shares_the_time_among_blocks_and_operators(cli, options, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("netc.runtime.profiling._SECONDS", 0)
    monkeypatch.setattr("netc.runtime.backend.autotuner._SECONDS", 0)
    found = json.loads(cli("profile", "zoo:lenet5", "--batch", "8", "--format", "json", *options).out)
    assert set(found["lowerings"]) == {"conv1", "conv2"}
    assert "dense3" in found["blocks"]
    assert ("optimizer" in found["blocks"]) == bool(options)
    for part in ("blocks", "operators"):
        assert sum(found[part].values()) == pytest.approx(found["milliseconds"])


def test_profile_makes_valid_tokens_and_lengths(cli, monkeypatch):
    monkeypatch.setattr("netc.runtime.profiling._SECONDS", 0)
    result = cli("profile", "zoo:tagger", "--train", "--batch", "2", "--set", "T=5", "--set", "words=9")
    assert result.status == 0
    assert "lstm1" in result.out
    assert "ms per training step with N = 2" in result.out


def test_packed_filters_are_transformed_once_for_all_their_points(tmp_path):
    def packed(conv, method, estimate):
        return 1e12 * (getattr(method, "filters", "") != "packed")

    class Counted(dict):
        reads = 0

        def __getitem__(self, name):
            self.reads += 1
            return super().__getitem__(name)

    net = load_text("net n { input x: [N, 80, 8, 8] output y = x -> conv(80, 3, pad = 1, bias = false) }")
    weights = Counted(load_weights(net, None))
    graph = pipeline.inference_graph(net, Cpu(timer=packed), 64)
    write_model(graph, weights, tmp_path / "model.onnx")
    assert any(isinstance(node.op, Split) for node in graph.nodes()) and weights.reads == 1


def test_sums_that_a_direct_convolution_absorbs_stay_out_of_loops():
    net = load_text("net n { input x: [N, 1024, 14, 14] output y = (x + (x -> conv(1024, 1))) -> relu }")
    graph = pipeline.lower(fix_sizes(pipeline.forward_graph(net), {"N": 4}), "cpu", {}, 1)
    kinds = {type(node.op) for node in graph.nodes()}
    assert Conv in kinds and Scan not in kinds
