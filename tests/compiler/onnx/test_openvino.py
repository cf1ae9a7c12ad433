"""Portable models of the zoo give ONNX Runtime's outputs in OpenVINO.

NETC_TEST_WHOLE_ZOO=1 adds the large ones.
"""

import importlib.util
import os

import numpy as np
import pytest
from graph_runs import Model, assert_close, normal, random_weights, real_shape

from netc.compiler.onnx.files import write_model
from netc.compiler.pipeline import inference_graph
from netc.spec.loader import load, load_text, zoo_nets

if importlib.util.find_spec("openvino_telemetry"):
    pytest.skip("OpenVINO would report its use; uninstall openvino-telemetry", allow_module_level=True)
openvino = pytest.importorskip("openvino")

SIZES = {"N": 2, "H": 33, "W": 40, "T": 6, "S": 4}
SMALL = {
    "lenet5": {},
    "resnet20": {"depth": 1},
    "unrolled_rnn": {"steps": 5},
    "lstm_classifier": {},
    "gru_classifier": {},
    "tagger": {"words": 9},
    "encoder_decoder": {"source_words": 9, "target_words": 11, "width": 6, "units": 10},
}


LAYERS = [
    # OpenVINO's recurrent operators ignore the lengths, and its loops overwrite a state that is the item.
    *[f"[x, lengths] -> {name}(3, bidirectional = true, states = true)" for name in ("rnn", "gru", "lstm")],
    "x -> scan(difference, [4], states = true)",
]


@pytest.mark.parametrize("layer", LAYERS)
def test_recurrence(layer, tmp_path):
    text = f"""
    block difference {{ input x  input h  output x - h  output x }}
    net n {{
      input x: [N, T, 4]
      input lengths: int64[N]
      results = {layer}
      output sequence = results[0]
      output first = results[1]
      output last = results[-1]
    }}"""
    compare(load_text(text), tmp_path / "model.onnx")


@pytest.mark.parametrize("name", zoo_nets() if os.environ.get("NETC_TEST_WHOLE_ZOO") else SMALL)
def test_zoo(name, tmp_path):
    if any(default is None for _, default in zoo_nets()[name].parameters):
        pytest.skip("a template")
    compare(load(f"zoo:{name}", SMALL.get(name, {})), tmp_path / "model.onnx")


def compare(net, path):
    rng = np.random.default_rng(0)
    write_model(inference_graph(net), random_weights(net), path)
    arrays = {}
    for name, x in net.inputs.items():
        shape = real_shape(x, SIZES)
        arrays[name] = normal(rng, shape) if x.dtype == "float32" else rng.integers(1, 5, shape)
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    found = openvino.Core().compile_model(path, "CPU", settings)(arrays)
    assert_close({name: found[name] for name in net.outputs}, Model(path)(arrays), 1e-4, floor=0)
    path.unlink()
