"""The options of an Engine, and what a session is specialised on."""

import itertools
import subprocess
import sys

import numpy as np
import pytest

from netc.runtime.backend.devices import CPU
from netc.runtime.backend.engine import Engine
from netc.runtime.backend.executor import Executor
from netc.runtime.backend.session import Buffer, Call
from netc.runtime.weights.loading import load_weights
from netc.spec.ir.graph import Graph
from netc.spec.ir.primitives.leaves import Input
from netc.spec.loader import load_text
from netc.spec.support.errors import NetcError

CONV = "net n { input x: [N, 16, H, W] output y = x -> conv(16, 3) }"


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"tune": True, "target": "portable"}, "tune needs target='cpu'"),
        ({"tune": True, "provider": "cuda"}, "nothing to do here"),
        ({"tune": True, "precision": "fp16"}, "nothing to do here"),
        ({"precision": "fp16", "target": "cpu"}, "does not go with target='cpu'"),
        ({"precision": "tf32"}, "needs provider='cuda'"),
        ({"target": "tpu"}, "choose from portable, cpu, cuda"),
        ({"target": ["cpu"]}, "there is no target"),
        ({"provider": None}, "there is no provider"),
    ],
)
def test_contradictions_are_refused_at_once(options, says):
    with pytest.raises(NetcError, match=says):
        Engine(**options)


@pytest.mark.parametrize("options", [{"tune": True}, {"precision": "fp16"}, {"target": "cuda"}])
def test_what_is_accepted_runs_and_writes(options, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("netc.runtime.backend.autotuner._SECONDS", 0)
    net, engine = load_text(CONV), Engine(threads=1, **options)
    weights, arrays = load_weights(net, None), {"x": np.ones((1, 16, 6, 6), np.float32)}
    graph = Graph("n", net.inputs, net.outputs)
    expected = Engine().session(graph, weights).run(arrays)["y"]
    sessions = engine.session(graph, weights), engine.load(engine.file_graph(graph, {}), weights, 1)
    for runner in (Executor(net, weights, engine), *sessions):
        np.testing.assert_allclose(runner.run(arrays)["y"], expected, atol=1e-2)


def test_fp16_does_not_train():
    Engine().require_training()
    with pytest.raises(NetcError, match="is for inference"):
        Engine(precision="fp16").require_training()


def test_a_portable_file_loads_no_other_target_and_no_runtime():
    code = """if True:
        import sys
        from netc.runtime.backend.engine import Engine
        Engine().file_target
        assert not {"onnxruntime", "netc.compiler.targets.cpu.target"} & sys.modules.keys()"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("dtype", ["float16", "float32", "int64"])
def test_a_binding_counts_in_its_buffers_elements(dtype):
    x = Input("x", dtype, (3,))()
    call = Call(Engine().load(Graph("sum", {"x": x}, {"y": x + x}), {}, 1))
    buffer = Buffer(np.arange(8, dtype=dtype), CPU)
    call.bind("x", buffer, 1)
    call.bind("y", buffer, 5)
    call.run({})
    assert buffer.read().tolist() == [0, 1, 2, 3, 4, 2, 4, 6]


@pytest.mark.parametrize(
    "chain",
    [
        "conv(2, 3, stride = 2) -> maxpool(3) -> conv(2, [1, 2])",
        'conv(2, 4, stride = 3, pad = "same") -> avgpool(2, ceil = true)',
        "conv_transpose(2, 2, pad = 3) -> slice(2, 2, -3)",
        "[slice(3, 0, W - 4), slice(3, 4, W)] -> add -> random_crop(5)",
        "slice(2, 0, H // (W - 1))",
    ],
)
def test_recorded_bounds_refuse_what_the_checker_refuses_without_running_it(chain):
    net = load_text(f"net n {{ input x: [N, 2, H, W] output y = x -> {chain} }}")
    rebuild, checked, refused = net.rebuild, [], 0
    net.rebuild = lambda settings: checked.append(settings) or rebuild(settings)
    for height, width in itertools.product([1, 3, 5, 8, 12, 17], [1, 3, 4, 9, 13, 20]):
        sizes = {"H": height, "W": width}
        try:
            rebuild(sizes)
        except NetcError:
            refused += 1
            with pytest.raises(NetcError):
                net.require_sizes(sizes)
        else:
            net.require_sizes(sizes)
    assert len(checked) == refused < 36
