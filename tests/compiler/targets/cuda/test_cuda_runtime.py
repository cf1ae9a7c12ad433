"""What can be checked of the CUDA path without a GPU: its refusals, its settings and its own graphs."""

import ctypes
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import onnxruntime
import pytest

from netc.compiler import pipeline
from netc.compiler.program import update
from netc.compiler.targets.graph_capture import can_capture, without_loops
from netc.compiler.training.flat_update import update_graph
from netc.compiler.training.optimizers import Optimizer
from netc.runtime.backend import cuda
from netc.runtime.backend.devices import device_of
from netc.runtime.backend.engine import Engine
from netc.runtime.backend.session import Settings
from netc.runtime.step.stepper import Stepper
from netc.runtime.weights.loading import load_weights
from netc.spec.loader import load_text
from netc.spec.support.errors import NetcError

RECURRENT = """
net recurrent {
  input x: [N, T, 3]
  target y: [N, 4]
  output z = x -> lstm(4, last = true)
  loss [z, y] -> mse
}
"""


@pytest.mark.skipif("CUDAExecutionProvider" in onnxruntime.get_available_providers(), reason="has CUDA")
@pytest.mark.parametrize(
    "words",
    [
        "run zoo:lenet5 data.npz",
        "run m.onnx data.npz",
        "eval zoo:lenet5 --data data.npz",
        "train zoo:lenet5 --data data.npz -o run",
        "profile zoo:lenet5",
    ],
)
def test_no_command_falls_back_to_the_cpu(cli, tmp_path, monkeypatch, words):
    monkeypatch.chdir(tmp_path)
    np.savez("data.npz", image=np.zeros((2, 1, 28, 28), np.float32), label=[0, 1])
    assert cli("compile", "zoo:lenet5", "--target", "cuda", "-o", "m.onnx").status == 0
    result = cli(*words.split(), "--provider", "cuda")
    assert (result.status, result.out) == (1, "")
    assert "error: cannot use CUDA: onnxruntime-gpu is not installed\nhelp: pip uninstall" in result.err
    assert not (tmp_path / "run").exists()


@pytest.fixture
def machine(monkeypatch):
    """A mock of a machine with two GPUs on which all is well, until a test changes it."""
    state = SimpleNamespace(
        packages=["onnxruntime-gpu"], driver=True, gpus=2, cuda=13000, runtime=MagicMock()
    )
    state.runtime.configure_mock(__version__="1.32.0", cuda_version="13.0")
    state.runtime.get_available_providers.return_value = ["CUDAExecutionProvider"]
    state.runtime.InferenceSession.return_value.get_providers.return_value = ["CUDAExecutionProvider"]

    def library(name):
        if not state.driver:
            raise OSError(name)
        return SimpleNamespace(
            cuInit=lambda flags: 0,
            cuDeviceGetCount=lambda out: setattr(out._obj, "value", state.gpus),
            cuDriverGetVersion=lambda out: setattr(out._obj, "value", state.cuda),
        )

    monkeypatch.setattr(ctypes, "CDLL", library)
    monkeypatch.setattr(cuda, "distributions", lambda name: [name] * (name in state.packages))
    return state


def opened(machine, provider="cuda:1", tf32=False):
    return cuda.open_on_gpu(
        machine.runtime, "model.onnx", MagicMock(), Settings(device_of(provider), tf32=tf32)
    )


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"packages": ["onnxruntime", "onnxruntime-gpu"]}, "are both installed"),
        ({"driver": False}, "driver is missing"),
        ({"gpus": 0}, "finds no GPU"),
        ({"gpus": 1}, "there is no GPU 1"),
        ({"cuda": 12040}, "needs CUDA 13, and the driver supports 12"),
    ],
)
def test_each_cause_is_named(machine, change, says):
    vars(machine).update(change)
    with pytest.raises(NetcError, match=says):
        opened(machine)


def test_missing_libraries_are_named(machine):
    machine.runtime.preload_dlls = lambda: print(
        "Failed to load libcublas.so.13: cannot open shared object file"
    )
    machine.runtime.OrtValue.ortvalue_from_numpy.side_effect = RuntimeError("CUDA Provider not available")
    with pytest.raises(NetcError, match=r"libraries are missing \(libcublas.so.13\)"):
        opened(machine)


def test_a_session_that_lands_on_the_cpu_is_refused(machine):
    machine.runtime.InferenceSession.return_value.get_providers.return_value = ["CPUExecutionProvider"]
    with pytest.raises(NetcError, match="could not start"):
        opened(machine)


@pytest.mark.parametrize("tf32", [False, True])
def test_tf32_is_off_unless_asked_for(machine, tf32):
    opened(machine, tf32=tf32)
    call = machine.runtime.InferenceSession.call_args
    assert call.args[2] == [
        ("CUDAExecutionProvider", {"device_id": 1, "use_tf32": tf32, "enable_cuda_graph": 0})
    ]
    assert call.kwargs == {"enable_fallback": 0}


def test_nodes_on_the_cpu_are_counted_but_size_arithmetic_is_not(cli, tmp_path):
    (spec := tmp_path / "net.net").write_text(
        "net n { input x: [N, 3]  output y = (x * N) -> tanh -> softmax }"
    )
    assert cli("compile", spec, "-o", tmp_path / "m.onnx").status == 0
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    native = onnxruntime.InferenceSession(tmp_path / "m.onnx", options, ["CPUExecutionProvider"])
    if not hasattr(native, "get_provider_graph_assignment_info"):
        pytest.skip("needs ONNX Runtime 1.24")
    assert cuda.nodes_on_cpu(native) == {"Tanh": 1, "Softmax": 1}


def recurrent_arrays():
    random = np.random.default_rng(0)
    return {"x": random.random((2, 5, 3), np.float32), "y": random.random((2, 4), np.float32)}


def test_unrolling_lets_a_recurrence_be_captured_and_keeps_its_gradients():
    net = load_text(RECURRENT, {"N": 2, "T": 5})
    arrays, graph = (
        dict(load_weights(net, None)) | recurrent_arrays(),
        pipeline.gradient_graph(net, target="cuda"),
    )
    assert not can_capture(graph)
    unrolled = without_loops(graph)
    assert can_capture(unrolled)
    found, expected = (Engine().load(g, {}, 1).run(arrays) for g in (unrolled, graph))
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], atol=1e-6)


@pytest.mark.parametrize("sizes", [{"N": 2}, {"T": 5}, {"N": 2, "T": 100_000}])
def test_what_cannot_be_captured_keeps_its_loop(sizes):
    graph = pipeline.gradient_graph(load_text(RECURRENT, sizes), target="cuda")
    assert without_loops(graph) is graph


@pytest.mark.parametrize("kind", ["sgd", "momentum", "rmsprop", "adam", "adamw"])
def test_the_gpus_update_is_right_in_place(kind, monkeypatch):
    """It takes the buffers whole, where the CPU's goes row by row."""
    net = load_text(RECURRENT)

    def state():
        stepper = Stepper(net, load_weights(net, None), Optimizer(kind, 0.1, 0.1, 0.5), Engine(threads=1))
        for _ in range(3):
            stepper.step(recurrent_arrays(), 0.1)
        return stepper.state()

    expected = state()
    monkeypatch.setattr(update, "update_graph", lambda *arguments: update_graph(*arguments[:3], False))
    for name, found in state().items():
        np.testing.assert_allclose(found, expected[name], atol=1e-6, err_msg=name)
