"""Files and their imports."""

from __future__ import annotations

import codecs
import os
from collections.abc import Mapping
from pathlib import Path

from netc.spec import limits, syntax
from netc.spec.diagnostics import Code, Diagnostic, SpecError, past_limit
from netc.spec.folders import zoo_folder
from netc.spec.names import Resolver
from netc.spec.parser import parse
from netc.spec.source import Source, Span
from netc.spec.suggest import did_you_mean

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
    try:
        return Source(name, data.decode("utf-8"))
    except UnicodeDecodeError as error:
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise _refusal(name, "unreadable-file", "this file is UTF-16", "save it as UTF-8") from error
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
        self.file: syntax.File | None = None
        self.imports: list[Module] = []
        self.definitions: dict[str, syntax.Definition] = {}
        self.imported: dict[str, tuple[Module, syntax.Definition]] = {}
        # With an import that failed, an unknown name may be one of its names.
        self.complete = True
        self.diagnostics: list[Diagnostic] = []
        # Each use of a name, with the place that binds it.
        self.references: list[tuple[Span, Span]] = []
        # Expressions and statements that already have an error, and that the checker passes over.
        self.faulty: set[Span] = set()

    def find(self, name: str) -> tuple[Module, syntax.Definition] | None:
        return (self, self.definitions[name]) if name in self.definitions else self.imported.get(name)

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

    def open(self, name: str) -> Module:
        """A file by its path, or one of the zoo's as `zoo:resnet`."""
        module, new = self._read(name, _zoo_path(name) if name.startswith(ZOO) else Path(name))
        return self._link(module) if new else module

    def add(self, source: Source, folder: Path) -> Module:
        """Text that is in no file. Its imports are looked for in `folder`."""
        return self._link(self._parse(Module(source, None, folder)))

    def _read(self, name: str, path: Path) -> tuple[Module, bool]:
        path = Path(os.path.realpath(path))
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
            module.file = parse(module.source)
        except SpecError as error:
            module.diagnostics += error.diagnostics
        return module

    def _link(self, root: Module) -> Module:
        """Follows imports depth first, without recursion: a chain of them may be long."""
        opened = {root: iter(root.file.imports if root.file else ())}
        count = 0
        while opened:
            module = next(reversed(opened))
            line = next(opened[module], None)
            if line is None:
                del opened[module]
                Resolver(module).resolve()
            elif count == limits.IMPORTED_FILES:
                problem = past_limit("the number of imported files", limits.IMPORTED_FILES)
                _refuse(module, Diagnostic("limit", problem.message, line.span))
            elif place := self._locate(module, line):
                other, new = self._read(*place)
                if other in opened:
                    cycle = " -> ".join(
                        m.source.name for m in [*list(opened)[list(opened).index(other) :], other]
                    )
                    help = "move what both need into a third file"
                    _refuse(
                        module,
                        Diagnostic("import-cycle", f"these imports form a cycle: {cycle}", line.span, help),
                    )
                    continue
                module.imports.append(other)
                if new:
                    count += 1
                    opened[other] = iter(other.file.imports if other.file else ())
        return root

    def _locate(self, module: Module, line: syntax.Import) -> tuple[str, Path] | None:
        help: str | None
        if line.path.startswith(ZOO):
            name, path, stems = line.path, _zoo_path(line.path), zoo_files()
            message = f"the zoo has no file `{line.path.removeprefix(ZOO)}`"
            help = did_you_mean(path.stem, stems) or f"it has {', '.join(stems)}"
        else:
            name = os.path.normpath(os.path.join(os.path.dirname(module.source.name), line.path))
            path = module.folder / line.path.replace("\0", "")
            message, help = f"there is no file {name}", "the path is relative to this file"
        # A link may not lead out of the .net files either.
        real = Path(os.path.realpath(path))
        if real.suffix.lower() != ".net":
            message, help = (
                "only .net files can be imported",
                'write `import "blocks.net"` or `import "zoo:resnet"`',
            )
        elif os.path.isfile(real) or real in self._overlay:
            return name, path
        _refuse(module, Diagnostic("bad-import", message, line.span, help))
        return None


def _refuse(module: Module, diagnostic: Diagnostic) -> None:
    module.diagnostics.append(diagnostic)
    module.complete = False


def zoo_files() -> list[str]:
    return sorted(path.stem for path in zoo_folder().glob("*.net"))


def _zoo_path(name: str) -> Path:
    stem = name.removeprefix(ZOO).removesuffix(".net")
    return zoo_folder() / f"{stem if stem.isidentifier() else '-'}.net"
