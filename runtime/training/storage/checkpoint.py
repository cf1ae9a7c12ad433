"""A checkpoint: one safetensors file, which holds arrays and JSON and so can run no code.

It has the arrays `state.NAME` (the stepper's), `best.NAME` and `losses`, and under the metadata key
`netc.checkpoint` an object with `format`, `identity` and the other fields of Progress. The key
`netc.checksum`, where there is one, covers that object and the arrays. Format 1 differs in its identity,
which has no rules and an incomplete hash of the spec.
"""

import json
import zlib
from array import array
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from netc.runtime.training.storage.identity import RULES, SPEC
from netc.runtime.training.storage.progress import Progress, State
from netc.runtime.weights.formats.safetensors import WeightFile, write_weight_file
from netc.spec.support.errors import NetcError
from netc.spec.support.options import option

FORMAT = 2
_KEY = "netc.checkpoint"
_CHECKSUM = "netc.checksum"
_PLAIN_FIELDS = [field.name for field in fields(Progress) if field.name not in ("losses", "best_weights")]


@dataclass
class Checkpoint:
    # Everything that decides the run's result, by the name that a refusal to resume gives it.
    identity: dict[str, Any]
    progress: Progress
    state: State

    def write(self, path: Path) -> None:
        arrays = {f"state.{name}": values for name, values in self.state.items()}
        arrays |= {f"best.{name}": values for name, values in self.progress.best_weights.items()}
        arrays["losses"] = np.array(self.progress.losses, np.float32)
        plain = {name: getattr(self.progress, name) for name in _PLAIN_FIELDS}
        header = json.dumps({"format": FORMAT, "identity": self.identity, **plain})
        metadata = {_KEY: header, _CHECKSUM: _checksum(header, arrays)}
        write_weight_file(path, {name: values.shape for name, values in arrays.items()}, arrays, metadata)

    @property
    def format1(self) -> bool:
        """Whether the run began under format 1's rules for reading and splitting data, which it keeps."""
        return bool(self.identity.get(RULES, 1) == 1)

    def check_same_run(self, identity: Mapping[str, Any], folder: Path) -> bool:
        """False if only another release's fingerprint of the spec is in doubt."""
        comparable = RULES in self.identity and self.identity.get("netc") == identity["netc"]
        changed = [name for name, before in self.identity.items() if identity.get(name, before) != before]
        if changes := [
            f"{option(_keyword(name))} was {_show(self.identity[name])}, and is now {_show(identity[name])}"
            if name.startswith("--")
            else f"{name} changed"
            for name in changed
            if comparable or name not in ("netc", SPEC)
        ]:
            raise self.refusal(changes, folder)
        return SPEC not in changed

    @staticmethod
    def refusal(changes: list[str], folder: Path) -> NetcError:
        return NetcError(
            "\n  ".join([f"cannot resume the run in {folder}, which was started differently:", *changes]),
            f"repeat the first command with {option('resume', True)}, or train into another folder",
        )


def _checksum(header: str, arrays: Mapping[str, np.ndarray]) -> str:
    total = zlib.crc32(header.encode())
    for name in sorted(arrays):
        total = zlib.crc32(f"{name}{arrays[name].shape}".encode(), total)
        total = zlib.crc32(np.ascontiguousarray(arrays[name], "<f4").data, total)
    return f"{total:08x}"


def _keyword(flag: str) -> str:
    return flag.removeprefix("--").replace("-", "_")


def _show(value: object) -> str:
    return "unset" if value is None else str(value).lower()


def read_checkpoint(path: Path) -> Checkpoint:
    again = f"start again with {option('overwrite', True)} in place of {option('resume', True)}"
    try:
        file = WeightFile(path)
    except NetcError as error:
        raise NetcError(error.message, again) from None
    try:
        header = json.loads(file.metadata[_KEY])
        if header["format"] > FORMAT:
            raise NetcError(f"{path} was written by a newer netc (format {header['format']})", "upgrade netc")
        arrays = {name: file.read(name) for name in file.entries}
        if _CHECKSUM in file.metadata and file.metadata[_CHECKSUM] != _checksum(file.metadata[_KEY], arrays):
            raise ValueError
        state, best = (
            {name.removeprefix(start): values for name, values in arrays.items() if name.startswith(start)}
            for start in ("state.", "best.")
        )
        losses = array("f", arrays["losses"].tobytes())
        # A field that Progress gains later keeps its default for an older file.
        plain = {name: header[name] for name in _PLAIN_FIELDS if name in header}
        progress = Progress(losses=losses, best_weights=best, **plain)
        return Checkpoint(dict(header["identity"]), progress, state)
    except (KeyError, TypeError, ValueError):
        raise NetcError(f"{path} is damaged, or is not a checkpoint", again) from None
