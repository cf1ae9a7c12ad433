"""Finds the specs that the paths of `check` and `fmt` stand for. Folders are searched as git would."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from netc.spec.support.errors import NetcError

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec


class _Rules(NamedTuple):
    """An ignore file's patterns, and the folder that they are relative to."""

    folder: Path
    patterns: GitIgnoreSpec


def find_specs(paths: Iterable[str]) -> list[str]:
    """Each folder's `.net` files, and whatever else is named, once each."""
    found: dict[str, str] = {}
    for path in paths:
        specs = sorted(_search(path)) if os.path.isdir(path) else [path]
        if not specs:
            raise NetcError(
                f"found no .net file in {path}", "files that git ignores are skipped unless named"
            )
        for spec in specs:
            found.setdefault(os.path.realpath(spec), spec)
    return list(found.values())


def _search(top: str) -> Iterator[str]:
    resolved = Path(top).resolve()
    pending = [(Path(top), resolved, _rules_above(resolved))]
    while pending:
        shown, folder, rules = pending.pop()
        rules = rules + _read(folder / ".gitignore", folder)
        for entry in list(os.scandir(shown)):
            path = folder / entry.name
            if entry.is_dir(follow_symlinks=False):
                # A virtual environment holds netc's own zoo.
                foreign = entry.name == ".git" or os.path.exists(path / "pyvenv.cfg")
                if not foreign and not _ignored(path, rules, "/"):
                    pending.append((shown / entry.name, path, rules))
            elif _is_spec(entry) and not _ignored(path, rules):
                yield str(shown / entry.name)


def _is_spec(entry: os.DirEntry[str]) -> bool:
    # macOS leaves a `._NAME` beside each file on foreign disks.
    return entry.name.lower().endswith(".net") and not entry.name.startswith("._") and entry.is_file()


def _rules_above(folder: Path) -> list[_Rules]:
    """The rules that reach a folder from its repository, weakest first."""
    root = next((parent for parent in (folder, *folder.parents) if (parent / ".git").exists()), None)
    if root is None:
        return []
    config = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))
    rules = _read(config / "git" / "ignore", root) + _read(root / ".git" / "info" / "exclude", root)
    for parent in reversed(folder.parents):
        if parent.is_relative_to(root):
            rules += _read(parent / ".gitignore", parent)
    # Whoever names an ignored folder wants it searched.
    return [] if folder != root and _ignored(folder, rules, "/") else rules


def _read(file: Path, folder: Path) -> list[_Rules]:
    if not os.path.isfile(file):
        return []
    from pathspec import GitIgnoreSpec

    patterns = GitIgnoreSpec([])
    for line in file.read_text(encoding="utf-8-sig", errors="surrogateescape").splitlines():
        try:
            patterns += GitIgnoreSpec.from_lines([line])
        except ValueError:
            continue  # Git, too, lets a malformed pattern match nothing.
    return [_Rules(folder, patterns)]


def _ignored(path: Path, rules: list[_Rules], suffix: str = "") -> bool:
    for folder, patterns in reversed(rules):
        verdict = patterns.check_file(path.relative_to(folder).as_posix() + suffix).include
        if verdict is not None:
            return verdict
    return False
