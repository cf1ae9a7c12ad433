"""The checks that need no evaluation, so they also cover templates, unused blocks and untaken branches."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from graphlib import CycleError, TopologicalSorter
from itertools import chain
from typing import TYPE_CHECKING

from netc.spec.checker.language.arguments import unknown_setting
from netc.spec.checker.language.functions import FUNCTIONS
from netc.spec.diagnostics import limits
from netc.spec.diagnostics.diagnostic import Code, Diagnostic
from netc.spec.diagnostics.source import Span
from netc.spec.diagnostics.suggest import did_you_mean
from netc.spec.layers import LAYERS
from netc.spec.layers.tensors import Param
from netc.spec.syntax import ast
from netc.spec.syntax.forms import check_form
from netc.spec.syntax.habits import name_advice

if TYPE_CHECKING:
    from netc.spec.modules import Module

# Each name in sight, with the place that binds it.
Names = dict[str, Span]
# Looking for a near miss is slow, and past this many errors nobody reads on.
_MOST_SUGGESTIONS = 30
_VARYING = "give a size that varies a name with a capital letter, such as `N`, or write `_`"


def size_pattern(size: ast.Expr) -> tuple[ast.Name, int] | None:
    """The name and factor of a size in a type that could bind a name: `H`, `16 * H` or `H * 16`."""
    match ast.ungrouped(size):
        case ast.Name() as name:
            factor = 1
        case ast.Operation(_, [ast.Constant(_, int(factor)), ast.Name() as name], ["*"]):
            pass
        case ast.Operation(_, [ast.Name() as name, ast.Constant(_, int(factor))], ["*"]):
            pass
        case _:
            return None
    return (name, factor) if name.text[0].isupper() and name.text != "None" and factor > 0 else None


def is_wildcard(size: ast.Expr) -> bool:
    return isinstance(size, ast.Name) and size.text == "_"


def is_builtin(name: str) -> bool:
    return name in LAYERS or name in FUNCTIONS or name == "param"


def show_cycle(names: list[str]) -> str:
    return " -> ".join(names if len(names) < 9 else [*names[:4], "...", *names[-3:]])


class Resolver:
    """Fills in a module's definitions, references and diagnostics. Its imports are already resolved."""

    def __init__(self, module: Module) -> None:
        self.module = module
        # For each definition, those of this file that it uses, and where.
        self.uses: dict[str, dict[str, Span]] = {}
        self._settings: dict[str, Collection[str]] = {}
        # All the rest is about the definition being resolved.
        self.current = ""
        self.in_type = False
        self.names: Names = {}
        self.in_body: Names = {}
        self.labels: set[str] = set()
        self.reported: set[str] = set()

    def resolve(self) -> None:
        module = self.module
        if module.file is None:
            return
        for definition in module.file.definitions:
            first = module.definitions.setdefault(definition.name.text, definition)
            if first is not definition:
                self.duplicate(definition.name, first.name.span)
        self.import_names(module.file)
        for definition in module.definitions.values():
            self.definition(definition)
        self.recursion()

    def error(
        self, code: Code, message: str, span: Span, help: str | None = None, *labels: tuple[Span, str]
    ) -> None:
        self.module.report(Diagnostic(code, message, span, help, list(labels)))
        self.module.faulty.add(span)

    def duplicate(self, name: ast.Name, first: Span) -> None:
        help = "a name is bound once; choose another, or continue the chain with `->`"
        self.error(
            "duplicate-name",
            f"`{name.text}` is already defined",
            name.span,
            help,
            (first, "first defined here"),
        )

    def import_names(self, file: ast.File) -> None:
        module = self.module
        for other in module.imports:
            module.complete &= other.file is not None
            for name, definition in other.definitions.items():
                owner, first = module.imported.setdefault(name, (other, definition))
                if owner is not other and name not in module.definitions:
                    message = f"`{name}` is defined in both {owner.source.name} and {other.source.name}"
                    labels = [(d.name.span, f"`{name}` is defined here") for d in (first, definition)]
                    self.error(
                        "duplicate-name", message, file.imports[-1].span, "rename one of them", *labels
                    )

    def definition(self, definition: ast.Definition) -> None:
        self.current = definition.name.text
        self.names, self.labels, self.reported = {}, set(), set()
        self.in_body = {name.text: name.span for s in reversed(definition.statements) for name in s.names}
        errors = len(self.module.diagnostics)
        settings: Names = {}
        for name, default in definition.parameters:
            self.expression(default)
            self.bind([name], settings)
        self.expression(definition.value)
        bound: Names = {}
        for statement in definition.statements:
            self.statement(statement, definition)
            self.bind(statement.names, bound)
        kinds = {statement.kind for statement in definition.statements}
        if definition.value is None and not {"input", "output"} <= kinds:
            # What went wrong inside may be an attempt at the missing statement.
            if len(self.module.diagnostics) == errors:
                self.incomplete(definition, "input" in kinds)
            self.module.faulty.add(definition.name.span)

    def incomplete(self, definition: ast.Definition, has_input: bool) -> None:
        name, is_net = definition.name, definition.kind == "net"
        if has_input:
            help = f"give its result: `output {'y = ...' if is_net else '...'}`"
            self.error("missing-output", f"`{name.text}` has no `output`", name.span, help)
        else:
            help = "declare one: `input x: [N, 8]`" if is_net else "a block takes each tensor with `input x`"
            self.error("bad-input", f"`{name.text}` has no `input`", name.span, help)

    def statement(self, statement: ast.Statement, definition: ast.Definition) -> None:
        span, kind = statement.span, statement.kind
        if definition.kind != "net" and kind in ("target", "loss"):
            self.error("misplaced", f"`{kind}` belongs in a net, not in a block", span, "move it to the net")
        elif definition.kind == "net" and kind == "input" and statement.type is None:
            help = f"write its shape, batch first: `input {statement.names[0].text}: [N, 3, 224, 224]`"
            self.error("bad-input", "a net's input needs a type", span, help)
        elif definition.kind == "net" and kind == "output" and not statement.names:
            assert statement.value is not None
            if not isinstance(ast.ungrouped(statement.value), ast.Name):
                # In `output y -> dense(4)`, the unknown `y` is meant as that name.
                self.reported.update(
                    e.text for e in ast.children(statement.value)[:1] if isinstance(e, ast.Name)
                )
                self.error(
                    "missing-output", "a net's output needs a name", span, "write `output logits = ...`"
                )
        # In `y: [N, C] = ...` the value is computed first.
        self.expression(statement.value)
        if statement.type:
            self.pattern(statement.type.sizes)

    def bind(self, names: Iterable[ast.Name], level: Names) -> None:
        """`level` holds what the same settings, body or loop have bound so far."""
        for name in names:
            if name.text in level and name.text not in self.reported:
                self.reported.add(name.text)
                self.duplicate(name, level[name.text])
            elif name.text != "_":
                level[name.text] = self.names[name.text] = name.span

    def pattern(self, sizes: list[ast.Expr]) -> None:
        for size in sizes:
            found = size_pattern(size)
            if found and not self.is_defined(found[0].text):
                self.names[found[0].text] = found[0].span
            elif not is_wildcard(size):
                self.in_type = True
                self.expression(size)
                self.in_type = False

    def is_defined(self, name: str) -> bool:
        return name in self.names or self.module.find(name) is not None

    def expression(self, expr: ast.Expr | None) -> None:
        match expr:
            case ast.Name():
                self.use(expr)
            case ast.Constant() | None:
                pass
            case ast.Loop(_, variables, sequence, body):
                self.expression(sequence)
                hidden = {name.text: self.names[name.text] for name in variables if name.text in self.names}
                count = len(self.names)
                self.bind(variables, {})
                self.expression(body)
                while len(self.names) > count:
                    self.names.popitem()
                self.names.update(hidden)
            case ast.Call(_, ast.Name(_, "expect"), [(_, ast.List(_, sizes))]) if not self.is_defined(
                "expect"
            ):
                self.pattern(sizes)
            case ast.Call(_, ast.Name(_, "Input") as name) if not self.is_defined("Input"):
                self.use(name)
                self.module.faulty.add(expr.span)
            case _:
                if isinstance(expr, ast.Call):
                    self.settings(expr)
                elif isinstance(expr, ast.Labelled):
                    self.labels.add(expr.label.text)
                for problem in check_form(expr):
                    self.module.report(problem.at(expr.span))
                    self.module.faulty.add(expr.span)
                for child in ast.children(expr):
                    self.expression(child)

    def settings(self, call: ast.Call) -> None:
        named = [argument.name for argument in call.arguments if argument.name]
        if not named or not isinstance(call.callee, ast.Name) or call.callee.text in self.names:
            return
        who = call.callee.text
        if who not in self._settings:
            found = self.module.find(who)
            if found and found[1].kind != "const":
                self._settings[who] = dict.fromkeys(p.name.text for p in found[1].parameters)
            elif not found and self.module.complete and (who in LAYERS or who == "param"):
                self._settings[who] = LAYERS.get(who, Param).setting_names()
            else:
                return
        for name in named:
            if name.text not in self._settings[who]:
                self.module.faulty.add(call.span)
                if len(self.module.diagnostics) <= limits.ERRORS:
                    self.module.report(unknown_setting(who, name, self._settings[who]).at(name.span))

    def use(self, name: ast.Name) -> None:
        module, text = self.module, name.text
        if text in self.names:
            module.references.append((name.span, self.names[text]))
        elif found := module.find(text):
            module.references.append((name.span, found[1].name.span))
            if found[0] is module:
                self.uses.setdefault(self.current, {}).setdefault(text, name.span)
        elif not is_builtin(text):
            module.faulty.add(name.span)
            # One misspelling is one cause, however often the definition repeats it.
            if module.complete and text not in self.reported:
                self.reported.add(text)
                labels = [(self.in_body[text], "it is bound here")] if text in self.in_body else []
                help = self.advice(text) if len(module.diagnostics) < _MOST_SUGGESTIONS else None
                self.error("unknown-name", f"unknown name `{text}`", name.span, help, *labels)

    def advice(self, text: str) -> str | None:
        module = self.module
        if text == "_":
            return "`_` drops a value, or stands for any size in a type; it cannot be read"
        if text in self.in_body:
            return "a statement sees only the names bound before it"
        if text in self.labels:
            return f"a label only names weights; to use a layer again, write `shared {text} = ...`"
        if owner := next((other for other in module.imports if text in other.imported), None):
            return f"imports are not transitive; import {owner.imported[text][0].source.name} here too"
        if self.in_type and text[0].isupper() and text != "None":
            return f"a new size stands alone or times a number, as in `{text}` or `16 * {text}`"
        if text[0].isupper() and len(text) <= 2:
            return f"a type gives a size its name: `input x: [{text}, ...]`"
        own = chain(reversed(self.names), module.definitions, module.imported)
        if self.in_type:
            return did_you_mean(text, own) or _VARYING
        builtins = [*LAYERS, *FUNCTIONS, "param", "true", "false", "none"]
        return name_advice(text) or did_you_mean(text, chain(builtins, own))

    def recursion(self) -> None:
        # Each cycle takes a search of the whole file, so a very large one gets fewer.
        for _ in range(min(_MOST_SUGGESTIONS, 1 + 100_000 // (1 + len(self.module.references)))):
            try:
                TopologicalSorter(self.uses).prepare()
                return
            except CycleError as error:
                cycle = error.args[1][::-1]
            hides = is_builtin(cycle[0])
            help = "this name hides the built-in one; choose another" if hides else "repeat layers with `for`"
            span = self.uses[cycle[-2]].pop(cycle[-1])
            self.error(
                "recursion", f"`{cycle[0]}` is defined in terms of itself: {show_cycle(cycle)}", span, help
            )
