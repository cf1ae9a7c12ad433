"""Files and their imports."""

from __future__ import annotations

import codecs
import os
from collections.abc import Collection, Mapping
from pathlib import Path

from netc.spec.checker.language.names import Resolver, show_cycle
from netc.spec.diagnostics import limits
from netc.spec.diagnostics.diagnostic import Code, Diagnostic, Problem, SpecError, past_limit, too_many_errors
from netc.spec.diagnostics.source import Source, Span
from netc.spec.diagnostics.suggest import did_you_mean
from netc.spec.support.folders import zoo_folder
from netc.spec.syntax import ast
from netc.spec.syntax.parser import parse, too_many_tokens

ZOO = "zoo:"


def _refusal(name: str, code: Code, message: str, help: str | None = None) -> SpecError:
    return SpecError([Diagnostic(code, message, Span(Source(name, ""), 0, 0), help)])


def read_source(path: Path, name: str) -> Source:
    if not os.path.isfile(path):
        reason = "it is not a regular file" if os.path.exists(path) else "there is no such file"
        raise _refusal(name, "unreadable-file", f"cannot read {name}: {reason}")
    try:
        with path.open("rb") as file:
            return decode_source(file.read(limits.FILE_BYTES + 1), name)
    except OSError as error:
        raise _refusal(
            name, "unreadable-file", f"cannot read {name}: {str(error.strerror).lower()}"
        ) from error


def decode_source(data: bytes, name: str) -> Source:
    if len(data) > limits.FILE_BYTES:
        raise _refusal(name, "limit", "the size of this file is past the limit of 4 MiB")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or data[:2].count(0) == 1:
        raise _refusal(name, "unreadable-file", "this file is UTF-16", "save it as UTF-8")
    try:
        return Source(name, data.decode("utf-8"))
    except UnicodeDecodeError as error:
        source = Source(name, data.decode("utf-8", "replace"))
        at = len(Source(name, data[: error.start].decode("utf-8")).text)
        message = f"this file is not UTF-8: it holds the byte 0x{data[error.start]:02x}"
        raise SpecError(
            [Diagnostic("unreadable-file", message, Span(source, at, at + 1), "save it as UTF-8")]
        ) from error


class Module:
    """One file. `file` is None if it could not be parsed."""

    def __init__(self, source: Source, path: Path | None, folder: Path) -> None:
        self.source = source
        self.path = path
        self.folder = folder
        self.file: ast.File | None = None
        self.imports: list[Module] = []
        self.definitions: dict[str, ast.Definition] = {}
        self.imported: dict[str, tuple[Module, ast.Definition]] = {}
        # With an import that failed, an unknown name may be one of its names.
        self.complete = True
        self.diagnostics: list[Diagnostic] = []
        # Each use of a name, with the place that binds it.
        self.references: list[tuple[Span, Span]] = []
        # Expressions and statements that already have an error, and that the checker passes over.
        self.faulty: set[Span] = set()

    def find(self, name: str) -> tuple[Module, ast.Definition] | None:
        return (self, self.definitions[name]) if name in self.definitions else self.imported.get(name)

    def report(self, diagnostic: Diagnostic) -> None:
        if len(self.diagnostics) < limits.ERRORS:
            self.diagnostics.append(diagnostic)
        elif len(self.diagnostics) == limits.ERRORS:
            self.diagnostics.append(too_many_errors().at(diagnostic.span))

    def with_imports(self) -> list[Module]:
        """This module and every one that it needs."""
        modules, seen = [self], {self}
        for module in modules:
            modules += [other for other in dict.fromkeys(module.imports) if other not in seen]
            seen.update(module.imports)
        return modules


class Library:
    """Parses each file once. `overlay` holds an editor's unsaved text, by resolved path."""

    def __init__(self, overlay: Mapping[Path, str] | None = None) -> None:
        self._overlay = overlay or {}
        self._modules: dict[Path, Module] = {}
        # What the file being opened and its imports may still hold.
        self._tokens_left = limits.TOKENS

    def open(self, name: str) -> Module:
        """A file by its path, or one of the zoo's as `zoo:resnet`."""
        self._tokens_left = limits.TOKENS
        module, new = self._read(name, _real(_zoo_path(name) if name.startswith(ZOO) else name))
        return self._link(module) if new else module

    def add(self, source: Source, folder: Path) -> Module:
        """Text that is in no file. Its imports are looked for in `folder`."""
        self._tokens_left = limits.TOKENS
        return self._link(self._parse(Module(source, None, folder)))

    def _read(self, name: str, path: Path) -> tuple[Module, bool]:
        if path in self._modules:
            return self._modules[path], False
        module = self._modules[path] = Module(Source(name, ""), path, path.parent)
        try:
            module.source = (
                Source(name, self._overlay[path]) if path in self._overlay else read_source(path, name)
            )
        except SpecError as error:
            module.diagnostics += error.diagnostics
            return module, True
        return self._parse(module), True

    def _parse(self, module: Module) -> Module:
        try:
            module.file = parse(module.source, self._tokens_left)
            self._tokens_left -= module.file.tokens
        except SpecError as error:
            module.diagnostics += error.diagnostics
            self._tokens_left -= len(module.source.text)
        return module

    def _link(self, root: Module) -> Module:
        """Follows imports depth first, without recursion: a chain of them may be long."""
        opened = {root: iter(root.file.imports if root.file else ())}
        files = lines = 0
        while opened:
            module = next(reversed(opened))
            line = next(opened[module], None)
            if line is None:
                del opened[module]
                Resolver(module).resolve()
                continue
            lines += 1
            place = self._locate(module, line)
            if place is not None:
                files += place[1] not in self._modules
            if problem := self._past_limit(files, lines):
                return _abandon(opened, [problem.at(line.span)])
            if place is None:
                continue
            other, new = self._read(*place)
            if other.file is None and self._tokens_left < 0:
                return _abandon(opened, other.diagnostics)
            if other in opened:
                _refuse(module, _cycle(list(opened), other, line.span))
            elif other not in module.imports:
                module.imports.append(other)
                # Each name that the import brings in counts again.
                self._tokens_left -= len(other.file.definitions) if other.file else 0
                if new:
                    opened[other] = iter(other.file.imports if other.file else ())
        return root

    def _past_limit(self, files: int, lines: int) -> Problem | None:
        if files > limits.IMPORTED_FILES:
            return past_limit("the number of imported files", limits.IMPORTED_FILES)
        if lines > limits.IMPORT_LINES:
            return past_limit("the number of `import` lines", limits.IMPORT_LINES)
        return too_many_tokens() if self._tokens_left < 0 else None

    def _locate(self, module: Module, line: ast.Import) -> tuple[str, Path] | None:
        help: str | None
        if line.path.startswith(ZOO):
            name, path, stems = line.path, _zoo_path(line.path), zoo_files()
            message = f"the zoo has no file `{line.path.removeprefix(ZOO)}`"
            help = did_you_mean(path.stem, stems) or f"it has {', '.join(stems)}"
        else:
            name = os.path.normpath(os.path.join(os.path.dirname(module.source.name), line.path))
            path = module.folder / line.path
            message, help = f"there is no file {name}", "the path is relative to this file"
        # A link may not lead out of the .net files either.
        real = _real(path)
        if real.suffix.lower() != ".net":
            message, help = (
                "only .net files can be imported",
                'write `import "blocks.net"` or `import "zoo:resnet"`',
            )
        elif os.path.isfile(real) or real in self._overlay:
            return name, real
        _refuse(module, Diagnostic("bad-import", message, line.span, help))
        return None


def _real(path: str | Path) -> Path:
    # No file's name holds a NUL, and the system would refuse to look.
    return Path(os.path.realpath(str(path).replace("\0", "\ufffd")))


def _refuse(module: Module, diagnostic: Diagnostic) -> None:
    module.report(diagnostic)
    module.complete = False


def _abandon(opened: Collection[Module], diagnostics: list[Diagnostic]) -> Module:
    """Gives up the files that are still being linked, and returns the first."""
    for module in opened:
        module.file = None
        module.diagnostics += diagnostics
    return next(iter(opened))


def _cycle(opened: list[Module], again: Module, span: Span) -> Diagnostic:
    cycle = show_cycle([module.source.name for module in [*opened[opened.index(again) :], again]])
    help = "move what both need into a third file"
    return Diagnostic("import-cycle", f"these imports form a cycle: {cycle}", span, help)


def zoo_files() -> list[str]:
    return sorted(path.stem for path in zoo_folder().glob("*.net"))


def _zoo_path(name: str) -> Path:
    stem = name.removeprefix(ZOO).removesuffix(".net")
    return zoo_folder() / f"{stem if stem.isidentifier() else '-'}.net"
