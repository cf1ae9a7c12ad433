"""Where sessions run."""

import re
from typing import Literal, NamedTuple

from netc.spec.support.errors import NetcError


class Device(NamedTuple):
    kind: Literal["cpu", "cuda"]
    index: int = 0  # type: ignore[assignment]
    # Whether float32 products may round their factors to 10 bits.
    tf32: bool = False


CPU = Device("cpu")


def device_of(provider: str, tf32: bool = False) -> Device:
    match = re.fullmatch(r"cpu|cuda(?::(\d{1,4}))?", provider.lower())
    if match is None:
        raise NetcError(f"there is no provider `{provider}`", "use cpu, cuda or cuda:N")
    return CPU if match[0] == "cpu" else Device("cuda", int(match[1] or 0), tf32)
