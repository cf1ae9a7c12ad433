"""Runs an ONNX file a few layers at a time, as it is written. Its weights are never in memory together."""

from collections.abc import Mapping, Sequence

import numpy as np

from netc.compiler.importer.onnx_file.model import OnnxModel
from netc.compiler.importer.onnx_file.stages import stages
from netc.runtime.backend.session import onnxruntime, reworded


def run_staged(model: OnnxModel, feeds: Sequence[Mapping[str, np.ndarray]]) -> list[list[np.ndarray]]:
    """The outputs for each feed."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_mem_pattern = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    stored = model.graph.initializers | model.graph.literals
    runs = [dict(feed) for feed in feeds]
    for stage in stages(model):
        weights = {name: stored[name].read() for name in stage.inputs if name in stored}
        with reworded(f"ONNX Runtime cannot run {model.path}"):
            encoded = stage.encode(model.opset, runs[0] | weights)
            session = onnxruntime.InferenceSession(
                encoded, options, ["CPUExecutionProvider"], enable_fallback=0
            )
            for arrays in runs:
                results = session.run(
                    None, weights | {name: arrays[name] for name in stage.inputs if name not in stored}
                )
                arrays.update(zip(stage.outputs, results, strict=True))
                for name in stage.spent:
                    arrays.pop(name, None)
        del session, weights
    names = [output.name for output in model.graph.outputs]
    return [[stored[name].read() if name in stored else arrays[name] for name in names] for arrays in runs]
