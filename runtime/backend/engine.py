"""Where and how graphs run: what `--provider`, `--threads`, `--precision` and `--tune` choose."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING

from netc.runtime.backend.devices import Device, device_of
from netc.spec.support.errors import NetcError

if TYPE_CHECKING:
    from netc.compiler.pipeline import Target
    from netc.runtime.backend.builder import Builder

PRECISIONS = ("fp32", "tf32", "fp16")


@dataclass(frozen=True)
class Engine:
    provider: str = "cpu"
    # None is one for each core.
    threads: int | None = None
    precision: str = "fp32"
    tune: bool = False

    def __post_init__(self) -> None:
        if self.threads is not None and not (isinstance(self.threads, Integral) and self.threads > 0):
            raise NetcError(f"threads must be a whole number above 0, not {self.threads!r}")
        if self.precision not in PRECISIONS:
            raise NetcError(
                f"there is no precision {self.precision!r}", f"choose from {', '.join(PRECISIONS)}"
            )
        on_gpu = self.device.kind == "cuda"
        if self.precision == "tf32" and not on_gpu:
            raise NetcError("--precision tf32 needs --provider cuda")
        if self.tune and (on_gpu or self.precision != "fp32"):
            raise NetcError(
                "--tune chooses among float32 convolutions on the CPU, so it has nothing to do here"
            )

    @property
    def device(self) -> Device:
        return device_of(self.provider, self.precision == "tf32")

    def builder(self, target: Target | None = None) -> Builder:
        from netc.runtime.backend.builder import Builder

        return Builder(self.provider, target, self.tune, self.precision)
