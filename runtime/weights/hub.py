"""Checkpoints on the Hugging Face Hub, and the configs that come with them."""

import mmap
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from netc.runtime.backend.resources import need_disk
from netc.runtime.weights.configs import CONFIG, PREPROCESSOR, leaves_preprocessing_open
from netc.runtime.weights.formats.base import Entry
from netc.runtime.weights.formats.detect import PUBLISHED_NAMES, index_name
from netc.runtime.weights.formats.safetensors import with_ties
from netc.runtime.weights.formats.shards import INDEX, joined, read_index
from netc.spec.support.errors import NetcError


class _Remote(NamedTuple):
    """A file on the Hub."""

    repo: str
    file: str
    revision: str | None

    def cached(self) -> object:
        """Its path if it was downloaded, None if nothing is known, or a mark that the Hub lacks it."""
        from huggingface_hub import try_to_load_from_cache

        return try_to_load_from_cache(self.repo, self.file, revision=self.revision)

    def size(self) -> int:
        """This fails at once where a download would retry for half a minute."""
        import huggingface_hub as hub

        return (
            hub.get_hf_file_metadata(hub.hf_hub_url(self.repo, self.file, revision=self.revision)).size or 0
        )

    def download(self) -> Path:
        import huggingface_hub as hub

        if not isinstance(self.cached(), str):
            need_disk(hub.constants.HF_HUB_CACHE, self.size())
        return Path(hub.hf_hub_download(self.repo, self.file, revision=self.revision))

    def download_if_there(self) -> None:
        """Without a config the preprocessing would silently differ, so only "there is none" may pass."""
        import huggingface_hub as hub

        if self.cached() is None:
            with suppress(hub.errors.RemoteEntryNotFoundError):
                hub.hf_hub_download(self.repo, self.file, revision=self.revision)

    def beside(self, name: str) -> "_Remote":
        return self._replace(file=str(PurePosixPath(self.file).with_name(name)))

    def pinned(self, path: Path) -> "_Remote":
        """At the commit that `path` was downloaded from, after which the cache names its folder."""
        return self._replace(revision=path.parents[self.file.count("/")].name)


def download(source: str, photos: bool) -> tuple[Path, Path | None]:
    """Fetches `hf:OWNER/REPO[/FILE][@REVISION]` into the cache. Gives the file and its configs' folder."""
    with _asking(source) as remote:
        path = remote.download()
        remote = remote.pinned(path)
        if path.name.endswith(INDEX):
            for shard in dict.fromkeys(read_index(path).values()):
                remote.beside(shard).download()
        if path.suffix == ".onnx":
            for name in _data_files(path):
                remote.beside(name).download()
        return path, _config_folder(remote, photos)


def read_header(source: str, photos: bool) -> tuple[dict[str, Entry], Path | None] | None:
    """The tensors of safetensors files, for which no weights are fetched, and their configs' folder.

    None if the checkpoint was downloaded before, or its format has no header.
    """
    with _asking(source) as remote:
        if not remote.file.removesuffix(INDEX).endswith(".safetensors"):
            return None
        if not remote.file.endswith(INDEX):
            return (
                None
                if isinstance(remote.cached(), str)
                else (_header(remote), _config_folder(remote, photos))
            )
        index = remote.download()
        remote, files = remote.pinned(index), read_index(index)
        shards = {file: remote.beside(file) for file in files.values()}
        if all(isinstance(shard.cached(), str) for shard in shards.values()):
            return None
        headers = {file: _header(shard) for file, shard in shards.items()}
        return joined(index, files, headers), _config_folder(remote, photos)


def _data_files(model: Path) -> list[str]:
    """Which of the two usual names for its external weights an ONNX file mentions."""
    if not model.stat().st_size:
        return []
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return [
            name for name in (f"{model.name}_data", f"{model.name}.data") if data.find(name.encode()) >= 0
        ]


def _header(remote: _Remote) -> dict[str, Entry]:
    from huggingface_hub import parse_safetensors_file_metadata

    header = parse_safetensors_file_metadata(remote.repo, remote.file, revision=remote.revision)
    stored = {name: Entry(tensor.dtype, tuple(tensor.shape)) for name, tensor in header.tensors.items()}
    return with_ties(stored, header.metadata or {})


def _config_folder(remote: _Remote, photos: bool) -> Path | None:
    """Fetches the configs that describe a file. None if it has none."""
    # Exports to ONNX lie in a folder of their own, below the configs.
    config = remote._replace(file=CONFIG) if remote.file.endswith(".onnx") else remote.beside(CONFIG)
    config.download_if_there()
    if not isinstance(cached := config.cached(), str):
        return None
    path = Path(cached)
    if photos and leaves_preprocessing_open(path.parent):
        config.pinned(path).beside(PREPROCESSOR).download_if_there()
    return path.parent


def _chosen(repo: str, file: str | None, revision: str | None) -> _Remote:
    """The named file, the index if that is a shard, or else the repository's weights."""
    from huggingface_hub import errors

    names = [*filter(None, [index_name(file)]), file] if file else PUBLISHED_NAMES
    candidates = [_Remote(repo, name, revision) for name in names]
    for candidate in candidates:
        if len(candidates) == 1 or isinstance(candidate.cached(), str):
            return candidate
    for candidate in candidates[:-1]:
        with suppress(errors.RemoteEntryNotFoundError):
            candidate.size()
            return candidate
    return candidates[-1]


@contextmanager
def _asking(source: str) -> Iterator[_Remote]:
    """Gives the checkpoint's file, and words the Hub's errors."""
    match = re.fullmatch(r"hf:(\w[\w.-]*/\w[\w.-]*)(?:/([^@]+))?(?:@(.+))?", source)
    if not match:
        raise NetcError(f"`{source}` is not hf:OWNER/REPO", "for example, hf:timm/resnet18.a1_in1k")
    repo, file, revision = match.groups()
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import errors

    try:
        yield _chosen(repo, file, revision)
    except NetcError:
        raise
    except errors.RevisionNotFoundError as error:
        raise NetcError(f"{repo} has no revision `{revision}`") from error
    except errors.RemoteEntryNotFoundError as error:
        raise NetcError(
            f"{repo} has no {file or 'model.safetensors or pytorch_model.bin'}, or lacks a shard of it",
            f"name the file as hf:{repo}/FILE",
        ) from error
    except Exception as error:  # The Hub's client lets through those of whichever HTTP library it uses.
        if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError):
            raise NetcError(f"cannot download {source}: {str(error.strerror).lower()}") from error
        response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
        if isinstance(error, errors.HFValidationError) or (
            response and response.status_code in (401, 403, 404)
        ):
            raise NetcError(
                f"the Hugging Face Hub has no {source[3:]}, or does not let you read it",
                "check the name; for a private or gated model, set HF_TOKEN",
            ) from error
        raise NetcError(
            f"cannot reach the Hugging Face Hub for {source}",
            "check the connection, or fetch the weights and their configs another way and name their folder",
        ) from error
