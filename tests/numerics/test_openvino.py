"""Portable models of the zoo give ONNX Runtime's outputs in OpenVINO.

NETC_TEST_WHOLE_ZOO=1 adds the large ones.
"""

import importlib.util
import os

import numpy as np
import pytest
from graph_runs import Model, assert_close, normal, random_weights, real_shape

from netc.compiler.onnx_file import write_model
from netc.compiler.pipeline import inference_graph
from netc.spec.loader import load, zoo_nets

if importlib.util.find_spec("openvino_telemetry"):
    pytest.skip("OpenVINO would report its use; uninstall openvino-telemetry", allow_module_level=True)
openvino = pytest.importorskip("openvino")

WORDS = {"source_words": 9, "target_words": 11, "width": 6, "units": 10}
SIZES = {"N": 2, "H": 33, "W": 40, "T": 6, "S": 4}
SMALL = {
    "lenet5": {},
    "resnet20": {"depth": 1},
    "unrolled_rnn": {"steps": 5},
    "lstm_classifier": {},
    "gru_classifier": {},
    "tagger": {"words": 9},
    "encoder_decoder": WORDS,
}


@pytest.mark.parametrize("name", zoo_nets() if os.environ.get("NETC_TEST_WHOLE_ZOO") else SMALL)
def test_zoo(name, tmp_path):
    if any(default is None for _, default in zoo_nets()[name].parameters):
        pytest.skip("a template")
    net, rng = load(f"zoo:{name}", SMALL.get(name, {})), np.random.default_rng(0)
    write_model(inference_graph(net), random_weights(net), path := tmp_path / "model.onnx")
    arrays = {
        name: (normal if x.dtype == "float32" else lambda rng, shape: rng.integers(1, 5, shape))(
            rng, real_shape(x, SIZES)
        )
        for name, x in net.inputs.items()
    }
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    found = openvino.Core().compile_model(path, "CPU", settings)(arrays)
    assert_close({name: found[name] for name in net.outputs}, Model(path)(arrays), 1e-4, floor=0)
    path.unlink()
