"""Finds the checkpoint in a folder, and the reader for a file."""

import re
from pathlib import Path

from netc.runtime.weights.formats.base import Checkpoint
from netc.runtime.weights.formats.safetensors import WeightFile
from netc.runtime.weights.formats.shards import INDEX, Shards
from netc.spec.support.errors import NetcError
from netc.spec.support.open_file import OpenFile

# What a published model calls its weights, the preferred name first.
PUBLISHED_NAMES = (
    "model.safetensors",
    f"model.safetensors{INDEX}",
    "pytorch_model.bin",
    f"pytorch_model.bin{INDEX}",
)
_TRAINED = "weights.safetensors"
_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".onnx", INDEX)
# A zip archive, a pickle, and PyTorch's magic number in the oldest kind of pickle.
_TORCH_STARTS = (b"PK", b"\x80", b"L1195")
_SHARD_NUMBER = re.compile(r"-\d+-of-\d+(?=\.\w+$)")


def locate(path: Path) -> Path:
    """The file to open: a folder stands for the checkpoint in it, and a shard for its index."""
    if not path.is_dir():
        index = index_name(path.name)
        return path.with_name(index) if index and path.with_name(index).exists() else path
    published = [name for name in PUBLISHED_NAMES if (path / name).exists()]
    names = published[:1] + ([_TRAINED] if (path / _TRAINED).exists() else [])
    names = names or sorted(
        file.name for file in path.iterdir() if file.name.endswith(_SUFFIXES) and not index_name(file.name)
    )
    if not names:
        raise NetcError(f"{path} is a folder with no checkpoint in it", "name the file")
    if len(names) > 1:
        raise NetcError(
            f"{path} is a folder with several checkpoints", f"name one, such as {path / names[0]}"
        )
    return path / names[0]


def index_name(name: str) -> str | None:
    """The index that a file such as `model-00001-of-00002.safetensors` belongs to; None if it is no shard."""
    return _SHARD_NUMBER.sub("", name) + INDEX if _SHARD_NUMBER.search(name) else None


def open_checkpoint(path: Path) -> Checkpoint:
    return Shards(path, _open_file) if path.name.endswith(".json") else _open_file(path)


def _open_file(path: Path) -> Checkpoint:
    """The first bytes decide, since people give any suffix to any format."""
    start = OpenFile(path).read_bytes(0, 265)
    # The length that opens a safetensors file can look like the start of any other.
    if not start or start[8:10] == b'{"':
        return WeightFile(path)
    if start.startswith(_TORCH_STARTS) and start[4:9] != b"\0\0\0\0{":
        from netc.runtime.weights.formats.pytorch import TorchFile

        return TorchFile(path)
    if start.startswith(b"version h"):
        raise NetcError(f"{path} is a Git LFS pointer, not the weights", "fetch them with `git lfs pull`")
    if path.suffix.lower() == ".onnx":
        from netc.runtime.weights.formats.onnx import OnnxFile

        return OnnxFile(path)
    if path.suffix == ".safetensors" or start[8:9] == b"{":
        return WeightFile(path)
    if start[257:262] == b"ustar":
        raise NetcError(
            f"{path} is a tar archive",
            "unpack it; if an early PyTorch wrote it, load and save it with a later one",
        )
    raise NetcError(
        f"{path} is not a checkpoint", "netc reads safetensors, the files of torch.save, and .onnx"
    )
