"""The cost model's choices for more threads than the tests have cores."""

import numpy as np
import pytest

import netc
from netc.compiler import pipeline
from netc.compiler.training import graphs
from netc.runtime.backend.engine import Engine


@pytest.mark.parametrize(
    ("name", "sizes"), [("lenet5", {}), ("resnet20", {}), ("resnet18", {"H": 96, "W": 96})]
)
def test_a_large_batch_is_split_among_many_threads(name, sizes):
    net, target = netc.load(f"zoo:{name}", **sizes).checked, Engine().session_target
    gradient, forward = graphs.gradient(net, (), ()), pipeline.forward_graph(net)
    for threads in (8, 16, 32, 64):
        assert 4 <= target.training_shards(gradient, {"N": 256}, "N", threads) <= threads
        assert target.inference_chunks(forward, {"N": 256}, "N", threads) >= threads


def test_a_file_is_tuned_for_the_threads_that_it_is_told(tmp_path):
    layers = "for i in range(4) { conv(48, 5, pad = 2) -> relu }"
    net = netc.parse(f"net n {{ input x: [N, 48, 96, 96]  output y = x -> {layers} }}")
    x = np.random.default_rng(0).random((1, 48, 96, 96), np.float32)
    expected, files = net.compile(target="portable").run(x)["y"], {}
    for threads in (None, 1, 2, 16):
        net.compile(target="cpu", batch=8, threads=threads).save(path := tmp_path / f"{threads}.onnx")
        np.testing.assert_allclose(netc.open_model(path).run(x)["y"], expected, atol=1e-4)
        files[threads] = path.read_bytes()
    assert files[None] == files[2] != files[16]
