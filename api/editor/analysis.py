"""What one check of an open file knows: its diagnostics, shapes and names. Places are offsets and spans."""

import inspect
import os
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from netc.spec.diagnostics.diagnostic import Diagnostic
from netc.spec.diagnostics.source import Source, Span
from netc.spec.ir.net import Step
from netc.spec.layers import LAYERS
from netc.spec.loader import check
from netc.spec.modules import Module
from netc.spec.syntax import ast
from netc.views.costs import Costs
from netc.views.steps import types_text
from netc.views.text import markdown_code, rounded

_MOST_APPLICATIONS = 8


class Analysis:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.source = module.source
        self.findings = check(module)

    @cached_property
    def modules(self) -> dict[Source, Module]:
        """This file and all that it imports, however indirectly."""
        return {module.source: module for module in self.module.with_imports()}

    def place(self, diagnostic: Diagnostic) -> Span:
        """Where this file shows a diagnostic. One from another file goes to the call or import behind it."""
        if diagnostic.span.source is self.source:
            return diagnostic.span
        calls = {note.partition(", called at ")[2] for note in diagnostic.notes}
        for use, _ in self.module.references:
            if str(use) in calls:
                return use
        for line, module in self._imports():
            if any(other.source is diagnostic.span.source for other in module.with_imports()):
                return line
        return Span(self.source, 0, 0)

    def _imports(self) -> Iterator[tuple[Span, Module]]:
        for line in self.module.file.imports if self.module.file else ():
            path = os.path.realpath(self.module.folder / line.path.replace("\0", ""))
            for module in self.module.imports:
                if line.path == module.source.name or path == str(module.path):
                    yield line.span, module

    @cached_property
    def applications(self) -> dict[tuple[int, int], list[Step]]:
        """The steps that each piece of text made. A block's text runs once for each call."""
        found = defaultdict(list)
        for root in self.findings.roots:
            for step in root.walk():
                if step.parent and step.outputs and step.span.source is self.source:
                    found[step.span.start, step.span.end].append(step)
        return found

    def shape_hints(self) -> Iterator[tuple[int, str]]:
        """The shape after each step: that of its first application, with an ellipsis if others differ."""
        # Where steps end together, as a label and its layer do, the outermost speaks.
        ends = {end: steps for (_, end), steps in sorted(self.applications.items(), reverse=True)}
        for end, steps in sorted(ends.items()):
            if steps[0].kind != "input":
                first = steps[0].outputs
                shapes = [value.shape for value in first]
                varies = any([value.shape for value in step.outputs] != shapes for step in steps)
                yield end, types_text(first) + " \u2026" * varies

    def binding(self, offset: int) -> tuple[Span, Span] | None:
        """The name or import at an offset, and the place that binds it."""
        for use, bound in self.module.references:
            if use.start <= offset <= use.end:
                return use, bound
        for line, module in self._imports():
            if line.start <= offset <= line.end:
                return line, Span(module.source, 0, 0)
        for item in self.module.file.definitions if self.module.file else ():
            if item.name.span.start <= offset <= item.name.span.end:
                return item.name.span, item.name.span
        return None

    def hover(self, word: Span) -> str:
        """Markdown about a word: what it names, and the shapes there."""
        parts = []
        if binding := self.binding(word.start):
            parts += self._about_binding(binding[1])
        elif word.text in LAYERS and not self.source.text[word.end :].lstrip().startswith(("=", ":")):
            parts.append(layer_documentation(word.text))
        around = [place for place in self.applications if place[0] <= word.start < place[1]]
        if around:
            parts.append(_applications_text(self.applications[min(around, key=lambda p: p[1] - p[0])]))
        return "\n\n".join(parts)

    def _about_binding(self, name: Span) -> list[str]:
        file = self.modules[name.source].file
        for definition in file.definitions if file else ():
            if definition.name.span == name:
                return [definition_documentation(definition), *self._totals(definition)]
            for statement in definition.statements:
                if statement.span.contains(name):
                    steps = self.applications.get((statement.span.start, statement.span.end), [])
                    ending = [s for p, s in self.applications.items() if p[1] == statement.span.end]
                    shapes = dict.fromkeys(types_text(step.outputs) for step in steps or [*ending, []][0])
                    shown = list(shapes)[:_MOST_APPLICATIONS] if len(statement.names) == 1 else []
                    lines = [f"{name.text}: {shape}" for shape in shown]
                    return [_listing("\n".join(lines) or statement.span.text.partition("\n")[0])]
        return []

    def _totals(self, definition: ast.Definition) -> Iterator[str]:
        for net in self.findings.nets:
            if net.name == definition.name.text:
                costs = Costs(net)
                macs = f"{rounded(costs.macs[net.root])} multiply-adds for {costs.assumption()}"
                yield f"{costs.parameters[net.root]:,} parameters; {macs}"


def layer_documentation(name: str) -> str:
    return f"{_listing(LAYERS[name].signature())}\n\n{inspect.getdoc(LAYERS[name])}"


def signature(definition: ast.Definition) -> str:
    parameters = [
        f"{name.text} = {default.span.text}" if default else name.text
        for name, default in definition.parameters
    ]
    return definition.name.text + (f"({', '.join(parameters)})" if parameters else "")


def definition_documentation(definition: ast.Definition) -> str:
    """The comments just above a definition, and its heading."""
    source = definition.span.source
    first = line = source.position(definition.span.start)[0] - 1
    while first and source.lines[first - 1].startswith("#"):
        first -= 1
    heading = (
        definition.span.text if definition.kind == "const" else f"{definition.kind} {signature(definition)}"
    )
    return _listing("\n".join([*source.lines[first:line], heading]))


def _listing(code: str) -> str:
    fence = "```"
    while fence in code:
        fence += "`"
    return f"{fence}netc\n{code}\n{fence}"


def _applications_text(steps: list[Step]) -> str:
    distinct: dict[str, Step] = {}
    for step in steps:
        shapes = [types_text(step.inputs), types_text(step.outputs)]
        distinct.setdefault(" -> ".join(filter(None, shapes)), step)
    lines = [
        f"- {markdown_code(step.path or step.title)}: {markdown_code(shapes)}"
        for shapes, step in list(distinct.items())[:_MOST_APPLICATIONS]
    ]
    more = len(distinct) - len(lines)
    return "\n".join(lines + [f"- and {more} more"] * bool(more))
