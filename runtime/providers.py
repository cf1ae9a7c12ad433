"""Where sessions run."""

import re
from pathlib import Path
from typing import Any, Literal, NamedTuple

from netc.spec.errors import NetcError


class Device(NamedTuple):
    kind: Literal["cpu", "cuda"]
    index: int = 0  # type: ignore[assignment]
    # Whether float32 products may round their factors to 10 bits.
    tf32: bool = False

    def open(self, onnxruntime: Any, path: Path, options: Any) -> Any:
        """A native session that runs here, and nowhere else."""
        if self.kind == "cuda":
            raise NetcError("CUDA is not available")
        return onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"], enable_fallback=0)


CPU = Device("cpu")


def device_of(provider: str, tf32: bool = False) -> Device:
    match = re.fullmatch(r"cpu|cuda(?::(\d{1,4}))?", provider.lower())
    if match is None:
        raise NetcError(f"there is no provider `{provider}`", "use cpu, cuda or cuda:N")
    return CPU if match[0] == "cpu" else Device("cuda", int(match[1] or 0), tf32)
