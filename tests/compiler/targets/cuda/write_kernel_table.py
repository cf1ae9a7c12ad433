"""Rewrites cuda_kernels.txt from the kernel registry of the installed onnxruntime-gpu.

ONNX Runtime's docs/OperatorKernels.md is made from the same registry. Reading it needs no GPU, but the
libraries of CUDA and TensorRT must load.
"""

import os
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnx
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def

from netc.compiler.onnx.files import OPSET

TYPES = ["bool", "int32", "int64", "float16", "float"]


def lines():
    kernels = {}
    for kernel in get_all_opkernel_def():
        if kernel.provider != "CUDAExecutionProvider" or kernel.domain:
            continue
        first, last = kernel.version_range
        if not onnx.defs.has(kernel.op_name, OPSET, ""):
            continue
        # A kernel without a last version serves only the version that it starts at.
        version = onnx.defs.get_schema(kernel.op_name, OPSET).since_version
        if first == version or first < version <= last < 2**31 - 1:
            for parameter, types in kernel.type_constraints.items():
                kernels.setdefault(kernel.op_name, {}).setdefault(parameter, set()).update(types)
    for name, parameters in sorted(kernels.items()):
        words = [
            f"{p}={','.join(t for t in TYPES if f'tensor({t})' in parameters[p])}" for p in sorted(parameters)
        ]
        yield " ".join([name, *words])


if __name__ == "__main__":
    onnxruntime.preload_dlls()
    head = [
        f"# ONNX Runtime {onnxruntime.__version__}: CUDA kernels at opset {OPSET}, for netc's types.",
        "# write_kernel_table.py reads them from onnxruntime-gpu (Microsoft, MIT licence).",
    ]
    Path(__file__).with_name("cuda_kernels.txt").write_text("\n".join([*head, *lines(), ""]))
