"""The checks that need no evaluation, so they also cover templates, unused blocks and untaken branches."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING

from netc.spec import syntax
from netc.spec.checker.functions import FUNCTIONS
from netc.spec.diagnostics import Code, Diagnostic
from netc.spec.layers import LAYERS
from netc.spec.source import Span
from netc.spec.suggest import did_you_mean

if TYPE_CHECKING:
    from netc.spec.modules import Module

Names = ChainMap[str, Span]
ARITHMETIC = ("+", "-", "*", "/", "//", "%", "@", "**")
# Looking for a near miss is slow, and past this many errors nobody reads on.
_MOST_SUGGESTIONS = 30


def size_pattern(size: syntax.Expr) -> tuple[syntax.Name, int] | None:
    """The name and factor of a size in a type that could bind a name: `H`, `16 * H` or `H * 16`."""
    match syntax.ungrouped(size):
        case syntax.Name() as name:
            factor = 1
        case syntax.Operation(_, [syntax.Constant(_, int(factor)), syntax.Name() as name], ["*"]):
            pass
        case syntax.Operation(_, [syntax.Name() as name, syntax.Constant(_, int(factor))], ["*"]):
            pass
        case _:
            return None
    return (name, factor) if name.text[0].isupper() and factor > 0 else None


def is_wildcard(size: syntax.Expr) -> bool:
    return isinstance(size, syntax.Name) and size.text == "_"


def is_builtin(name: str) -> bool:
    return name in LAYERS or name in FUNCTIONS or name == "param"


class Resolver:
    """Fills in a module's definitions, references and diagnostics. Its imports are already resolved."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.uses: dict[str, dict[str, Span]] = {}
        self.later: dict[str, Span] = {}
        self.current = ""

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
        self.module.diagnostics.append(Diagnostic(code, message, span, help, list(labels)))
        self.module.faulty.add(span)

    def duplicate(self, name: syntax.Name, first: Span) -> None:
        help = "a name is bound once; choose another, or continue the chain with `->`"
        self.error(
            "duplicate-name",
            f"`{name.text}` is already defined",
            name.span,
            help,
            (first, "first defined here"),
        )

    def import_names(self, file: syntax.File) -> None:
        module = self.module
        for other in dict.fromkeys(module.imports):
            module.complete &= other.file is not None
            for name, definition in other.definitions.items():
                owner, first = module.imported.setdefault(name, (other, definition))
                if owner is not other and name not in module.definitions:
                    message = f"`{name}` is defined in both {owner.source.name} and {other.source.name}"
                    labels = [(d.name.span, f"`{name}` is defined here") for d in (first, definition)]
                    self.error(
                        "duplicate-name", message, file.imports[-1].span, "rename one of them", *labels
                    )

    def definition(self, definition: syntax.Definition) -> None:
        self.current = definition.name.text
        self.uses[self.current] = {}
        self.later = {name.text: name.span for s in reversed(definition.statements) for name in s.names}
        settings: Names = ChainMap()
        for name, default in definition.parameters:
            self.expressions([default], settings)
            self.bind(name, settings)
        names = settings.new_child()
        self.expressions([definition.value], names)
        for statement in definition.statements:
            self.statement(statement, names, definition)
        if definition.value is None:
            for kind, code in (("input", "bad-input"), ("output", "missing-output")):
                if all(statement.kind != kind for statement in definition.statements):
                    message = f"`{self.current}` has no `{kind}`"
                    self.error(code, message, definition.name.span, f"add an `{kind}` statement")  # type: ignore[arg-type]

    def statement(self, statement: syntax.Statement, names: Names, definition: syntax.Definition) -> None:
        span, kind = statement.span, statement.kind
        if definition.kind != "net" and kind in ("target", "loss"):
            self.error("misplaced", f"`{kind}` belongs in a net, not in a block", span, "move it to the net")
        elif definition.kind == "net" and kind == "input" and statement.type is None:
            example = f"`input {statement.names[0].text}: [N, 3, 224, 224]`"
            self.error(
                "bad-input", "a net's input needs a type", span, f"write its shape, batch first: {example}"
            )
        elif definition.kind == "net" and kind == "output" and not statement.names:
            assert statement.value is not None
            if not isinstance(syntax.ungrouped(statement.value), syntax.Name):
                self.error(
                    "missing-output", "a net's output needs a name", span, "write `output logits = ...`"
                )
        # In `y: [N, C] = ...` the value is computed first.
        self.expressions([statement.value], names)
        if statement.type:
            self.pattern(statement.type.sizes, names)
        for name in statement.names:
            self.bind(name, names)

    def bind(self, name: syntax.Name, names: Names) -> None:
        if name.text in names.maps[0]:
            self.duplicate(name, names[name.text])
        elif name.text != "_":
            names[name.text] = name.span

    def pattern(self, sizes: list[syntax.Expr], names: Names) -> None:
        for size in sizes:
            found = size_pattern(size)
            if found and found[0].text not in names and not self.module.find(found[0].text):
                names[found[0].text] = found[0].span
            elif not is_wildcard(size):
                self.expressions([size], names)

    def expressions(self, expressions: Iterable[syntax.Expr | None], names: Names) -> None:
        for expr in expressions:
            match expr:
                case None:
                    pass
                case syntax.Name():
                    self.use(expr, names)
                case syntax.Loop(_, variables, sequence, body):
                    self.expressions([sequence], names)
                    inner = names.new_child()
                    for variable in variables:
                        self.bind(variable, inner)
                    self.expressions([body], inner)
                case syntax.Call(_, syntax.Name(_, "expect"), [(_, syntax.List(_, sizes))]) if (
                    "expect" not in names and not self.module.find("expect")
                ):
                    self.pattern(sizes, names)
                case _:
                    self.form(expr)
                    self.expressions(syntax.children(expr), names)

    def form(self, expr: syntax.Expr) -> None:
        match expr:
            case syntax.List(span, [syntax.Loop()]):
                help = "`for` composes layers in series; drop the brackets, or list the branches one by one"
                self.error(
                    "misplaced", "a `for` alone in a list reads as a fan-out, which it is not", span, help
                )
            case syntax.Chain(span, steps):
                for position, step in enumerate(steps):
                    if isinstance(step, syntax.Unary) or (
                        isinstance(step, syntax.Operation) and step.operators[0] in ARITHMETIC
                    ):
                        text = "(y + x) -> relu` or `y + (x -> relu)"
                        if position == 0 and len(step.span.text) < 40 and "\n" not in step.span.text:
                            text = f"({step.span.text}) -> ..."
                        message = "arithmetic beside `->` needs parentheses"
                        self.error(
                            "needs-parentheses", message, step.span, f"say which comes first: `{text}`"
                        )
                        self.module.faulty.add(span)

    def use(self, name: syntax.Name, names: Names) -> None:
        module, text = self.module, name.text
        if text in names:
            module.references.append((name.span, names[text]))
        elif found := module.find(text):
            module.references.append((name.span, found[1].name.span))
            if found[0] is module:
                self.uses[self.current].setdefault(text, name.span)
        elif not is_builtin(text):
            module.faulty.add(name.span)
            if module.complete:
                self.unknown(name, names)

    def unknown(self, name: syntax.Name, names: Names) -> None:
        module, text = self.module, name.text
        labels, help = [], None
        if text in self.later:
            labels, help = (
                [(self.later[text], "it is bound here")],
                "a statement sees only the names bound before it",
            )
        elif text == "_":
            help = "`_` stands for any size only in a type or in `expect`"
        elif owner := next((m for m in module.imports if text in m.imported), None):
            help = f"imports are not transitive; import {owner.imported[text][0].source.name} here too"
        elif len(module.diagnostics) < _MOST_SUGGESTIONS:
            known = [
                *names,
                *module.definitions,
                *module.imported,
                *LAYERS,
                *FUNCTIONS,
                "param",
                "true",
                "false",
                "none",
            ]
            help = did_you_mean(text, known)
            if text[0].isupper() and len(text) <= 2:
                help = f"a type gives a size its name: `input x: [{text}, ...]`"
        self.error("unknown-name", f"unknown name `{text}`", name.span, help, *labels)
        # One misspelling is one cause, however often the definition repeats it.
        if text not in self.later:
            names.maps[-1].setdefault(text, name.span)

    def recursion(self) -> None:
        for _ in range(_MOST_SUGGESTIONS):
            try:
                return TopologicalSorter(self.uses).prepare()
            except CycleError as error:
                cycle = error.args[1][::-1]
                shown = " -> ".join(cycle if len(cycle) < 9 else [*cycle[:4], "...", *cycle[-3:]])
                span = self.uses[cycle[-2]].pop(cycle[-1])
                help = (
                    "repeat layers with `for`"
                    if not is_builtin(cycle[0])
                    else "this name hides the built-in one; choose another"
                )
                self.error("recursion", f"`{cycle[0]}` is defined in terms of itself: {shown}", span, help)
        return None
