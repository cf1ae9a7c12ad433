"""Sessions on a GPU. Whatever keeps one from running there is an error that names its cause and its cure."""

import ctypes
import io
import logging
import re
import sys
from collections import Counter
from contextlib import redirect_stdout
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from netc.spec.support.errors import NetcError

if TYPE_CHECKING:
    from netc.runtime.backend.session import Settings

_PROVIDER = "CUDAExecutionProvider"
_INSTALL = 'pip install -U "onnxruntime-gpu[cuda,cudnn]"'
_SWAP = f"pip uninstall -y onnxruntime onnxruntime-gpu && {_INSTALL}"
# The first release that says where each node runs, and copies between two buffers on a GPU.
_OLDEST = (1, 26)
_FATAL_ONLY = 4
# These have CUDA kernels. ONNX Runtime keeps one on the CPU only where it computes with tensors' sizes.
_SIZE_ARITHMETIC = {
    *("Shape", "Identity", "Cast", "Gather", "Slice", "Concat", "Reshape", "Squeeze", "Unsqueeze"),
    *("Add", "Sub", "Mul", "Div", "Mod", "Max", "Min", "ReduceSum"),
}


def _refusal(cause: str, cure: str) -> NetcError:
    return NetcError(f"cannot use CUDA: {cause}", cure)


def missing_libraries(names: list[str]) -> NetcError:
    return _refusal(f"its libraries are missing ({', '.join(names)})", _INSTALL)


def _driver() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        cure = "install it, until nvidia-smi works; a container needs `--gpus all`"
        raise _refusal("NVIDIA's driver is missing", cure) from None


def gpu_count() -> int:
    """Asks the driver, since ONNX Runtime offers CUDA whether or not there is a GPU."""
    driver, count = _driver(), ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) or not count.value:
        raise _refusal("the driver finds no GPU", "check nvidia-smi and CUDA_VISIBLE_DEVICES")
    return count.value


@cache
def require_gpu(onnxruntime: Any, index: int) -> None:
    _check_package(onnxruntime)
    if index >= (count := gpu_count()):
        raise _refusal(f"there is no GPU {index}", f"the last one here is cuda:{count - 1}")
    # 12040 stands for 12.4.
    newest = ctypes.c_int()
    _driver().cuDriverGetVersion(ctypes.byref(newest))
    needed = int(onnxruntime.cuda_version.partition(".")[0] or 0)
    if newest.value // 1000 < needed:
        raise _refusal(
            f"this onnxruntime-gpu needs CUDA {needed}, and the driver supports {newest.value // 1000}",
            "upgrade the driver, or install a release of onnxruntime-gpu that was built for it",
        )
    _load_libraries(onnxruntime, index)


def _check_package(onnxruntime: Any) -> None:
    if all(any(distributions(name=name)) for name in ("onnxruntime", "onnxruntime-gpu")):
        raise _refusal("onnxruntime and onnxruntime-gpu are both installed, and share their files", _SWAP)
    if _PROVIDER not in onnxruntime.get_available_providers():
        raise _refusal("onnxruntime-gpu is not installed", _SWAP)
    if tuple(map(int, onnxruntime.__version__.split(".")[:2])) < _OLDEST:
        oldest = ".".join(map(str, _OLDEST))
        raise _refusal(f"onnxruntime-gpu {onnxruntime.__version__} is older than {oldest}", _INSTALL)


def _load_libraries(onnxruntime: Any, index: int) -> None:
    # It finds those of NVIDIA's wheels, and prints the ones that it lacks.
    with redirect_stdout(io.StringIO()) as said:
        onnxruntime.preload_dlls()
    onnxruntime.set_default_logger_severity(_FATAL_ONLY)
    try:
        onnxruntime.OrtValue.ortvalue_from_numpy(np.zeros(1, np.float32), "cuda", index)
    except Exception as error:
        if missing := re.findall(r"Failed to load ([\w.]+)", said.getvalue()):
            raise missing_libraries(missing) from error
        cure = f"see in nvidia-smi whether it is full or taken; else try {_INSTALL}"
        raise _refusal(f"ONNX Runtime cannot put anything on GPU {index}", cure) from error


def open_on_gpu(onnxruntime: Any, path: Path, options: Any, settings: "Settings") -> tuple[Any, bool]:
    """A native session, and whether it captures a CUDA graph."""
    device, capture = settings.device, settings.capture
    require_gpu(onnxruntime, device.index)
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")

    def opened(captured: bool) -> Any:
        chosen = {
            "device_id": device.index,
            "use_tf32": int(settings.tf32),
            "enable_cuda_graph": int(captured),
        }
        return onnxruntime.InferenceSession(str(path), options, [(_PROVIDER, chosen)], enable_fallback=0)

    try:
        native = opened(capture)
    except Exception as error:
        # It refuses to capture a graph that has nodes on the CPU.
        if not (capture and "graph capture" in str(error)):
            raise
        native, capture = opened(False), False
    if _PROVIDER not in native.get_providers():
        raise _refusal("ONNX Runtime could not start its CUDA provider", _INSTALL)
    if kinds := nodes_on_cpu(native):
        _note(", ".join(f"{count} {kind}" for kind, count in sorted(kinds.items())))
    return native, capture


def nodes_on_cpu(native: Any) -> Counter[str]:
    """How many nodes of each operator had to fall back."""
    return Counter(
        node.op_type
        for part in native.get_provider_graph_assignment_info()
        if part.ep_name != _PROVIDER
        for node in part.get_nodes()
        if node.op_type not in _SIZE_ARITHMETIC
    )


@cache
def _note(nodes: str) -> None:
    """Once, though a run opens the same graph again for each validation."""
    logging.getLogger("netc").warning("note: these nodes run on the CPU, not on the GPU: %s", nodes)
