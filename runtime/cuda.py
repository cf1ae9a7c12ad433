"""Whether a GPU can be used, and if not, why."""

import ctypes
import sys

from netc.spec.errors import NetcError


def gpu_count() -> int:
    """Asks NVIDIA's driver, since ONNX Runtime offers CUDA whether or not there is one."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        raise NetcError(
            "cannot use CUDA: NVIDIA's driver is not installed",
            "install it until nvidia-smi works; a container needs `--gpus all`",
        ) from None
    count = ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) or not count.value:
        raise NetcError(
            "cannot use CUDA: the driver finds no GPU", "check nvidia-smi and CUDA_VISIBLE_DEVICES"
        )
    return count.value
