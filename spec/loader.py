"""From a SPEC, a file or text to checked nets."""

import os
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from netc.spec.checker.building.budget import Budget
from netc.spec.checker.nets import Request, build_net
from netc.spec.diagnostics.diagnostic import Diagnostic, SpecError, ordered
from netc.spec.diagnostics.suggest import did_you_mean
from netc.spec.diagnostics.suppress import unsuppressed
from netc.spec.ir.net import CheckedNet, Step
from netc.spec.modules import ZOO, Library, Module, decode_source, zoo_files
from netc.spec.support.errors import NetcError
from netc.spec.support.folders import zoo_folder
from netc.spec.support.pauses import without_collection
from netc.spec.syntax import ast
from netc.spec.syntax.parser import parse_expression

Settings = Mapping[str, object]


class Findings(NamedTuple):
    diagnostics: list[Diagnostic]
    # The nets without errors, and the steps of all of them as far as they got.
    nets: list[CheckedNet]
    roots: list[Step]


def load(spec: str | os.PathLike[str], settings: Settings | None = None) -> CheckedNet:
    """The net that `file.net`, `file.net:NET` or `zoo:NET` names."""
    file, name = split_spec(os.fspath(spec))
    return _one_net(Library().open(file), name, settings or {})


def load_text(text: str, settings: Settings | None = None, name: str | None = None) -> CheckedNet:
    source = decode_source(text.encode("utf-8", "replace"), "<text>")
    return _one_net(Library().add(source, Path.cwd()), name, settings or {})


@without_collection()
def check(module: Module, only: str | None = None, settings: Settings | None = None) -> Findings:
    """Checks one net, or all that are not templates. Among several, each takes the settings that it has."""
    settings = settings or {}
    diagnostics = [diagnostic for other in module.with_imports() for diagnostic in other.diagnostics]
    clean = not diagnostics
    nets, roots = [], []
    if module.file is not None:
        budget = Budget()
        for definition in _complete_nets(module, settings) if only is None else [_named_net(module, only)]:
            owner = module.find(definition.name.text)
            assert owner is not None
            rebuild = partial(_one_net, module, definition.name.text)
            request = Request(owner[0], definition, settings, rebuild, strict=only is not None, clean=clean)
            net, root, found = build_net(request, budget)
            diagnostics += found
            roots.append(root)
            if net is not None:
                net.warnings = unsuppressed(ordered(found))
                nets.append(net)
            if budget.stopped:
                break
    return Findings(unsuppressed(ordered(diagnostics)), nets, roots)


def split_spec(spec: str) -> tuple[str, str | None]:
    """The file (a path, or `zoo:FILE`) and the net's name, if the SPEC gives one."""
    if spec.startswith(ZOO):
        name = spec.removeprefix(ZOO)
        files = zoo_files()
        # A file is often named after its template, which cannot be built as it is.
        if name in files and name not in _names(_complete_nets(Library().open(spec), {})):
            return spec, None
        # Searching the text spares parsing the whole zoo.
        start = re.compile(rf"^net {re.escape(name)}\b", re.MULTILINE)
        for file in files if name.isidentifier() else ():
            if start.search((zoo_folder() / f"{file}.net").read_text(encoding="utf-8")):
                return ZOO + file, name
        raise NetcError(
            f"the zoo has no net `{name}`", did_you_mean(name, zoo_nets()) or "`netc zoo` lists them"
        )
    file, colon, name = spec.rpartition(":")
    return (file, name) if colon and name.isidentifier() and not os.path.exists(spec) else (spec, None)


def zoo_nets() -> dict[str, ast.Definition]:
    library = Library()
    return {d.name.text: d for file in zoo_files() for d in _complete_nets(library.open(ZOO + file), {})}


def parse_setting(text: str) -> object:
    """The value of `--set NAME=text`. Anything but a number, truth value or list stays text."""
    try:
        return _literal(parse_expression(text))
    except ValueError:
        return text.strip()


def _literal(expr: ast.Expr | None) -> object:
    match expr:
        case ast.Constant(_, value):
            return value
        case ast.Unary(_, "-", ast.Constant(_, int(number) | float(number))):
            return -number
        case ast.Name(_, name) if name.lower() in ast.KEYWORD_VALUES:
            return ast.KEYWORD_VALUES[name.lower()]
        case ast.List(_, items):
            return [_literal(item) for item in items]
    raise ValueError


def _complete_nets(module: Module, settings: Settings) -> list[ast.Definition]:
    return [
        definition
        for definition in module.definitions.values()
        if definition.kind == "net"
        and all(p.default is not None or p.name.text in settings for p in definition.parameters)
    ]


def _names(definitions: list[ast.Definition]) -> list[str]:
    return [definition.name.text for definition in definitions]


def _named_net(module: Module, name: str) -> ast.Definition:
    found = module.find(name)
    if found is None or found[1].kind != "net":
        nets = [name for name, definition in module.definitions.items() if definition.kind == "net"]
        help = did_you_mean(name, nets) or (f"it has {', '.join(nets)}" if nets else None)
        raise NetcError(f"{module.source.name} has no net `{name}`", help)
    return found[1]


def _one_net(module: Module, name: str | None, settings: Settings) -> CheckedNet:
    if name is None and module.file is not None:
        nets = _complete_nets(module, {}) or [d for d in module.definitions.values() if d.kind == "net"]
        names = _names(nets)
        if len(names) != 1 and not module.diagnostics:
            file = module.source.name
            if not names:
                raise NetcError(
                    f"{file} defines no net", "only a `net` can be compiled; a `block` is a part of one"
                )
            choice = f"{ZOO if file.startswith(ZOO) else file + ':'}{names[0]}"
            raise NetcError(
                f"{file} has several nets: {', '.join(names[:50])}", f"choose one, as in {choice}"
            )
        name = names[0] if len(names) == 1 else None
    findings = check(module, name, settings)
    if not findings.nets:
        raise SpecError(findings.diagnostics)
    return findings.nets[0]
