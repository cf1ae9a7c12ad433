"""Where sessions run and buffers lie."""

import re
from typing import NamedTuple

from netc.spec.support.options import OptionError


class Device(NamedTuple):
    # ONNX Runtime's name for it, which is also that of its own target.
    kind: str
    index: int = 0  # type: ignore[assignment]

    @property
    def is_host(self) -> bool:
        """Whether it works in this process's own memory."""
        return self == CPU


CPU = Device("cpu")


def device_of(provider: str) -> Device:
    match = re.fullmatch(r"(cpu)|(cuda)(?::(\d{1,4}))?", str(provider).lower())
    if match is None:
        raise OptionError(f"there is no provider `{provider}`", "use cpu, cuda or cuda:N")
    return Device(match[1] or match[2], int(match[3] or 0))
