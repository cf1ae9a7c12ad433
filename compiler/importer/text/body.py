"""Writes terms as the statements of a block or net.

A term that is read once continues a chain, and any other gets a name. Numbers go through `spell`, so that
one body can be written with its numbers, with gaps for them, or with the names of settings.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from netc.compiler.importer.graph.constants import Const
from netc.compiler.importer.graph.terms import OPERATORS, Path, Term, terms_in
from netc.compiler.importer.names import KEYWORDS, identifier, unused
from netc.compiler.importer.task import Setting
from netc.compiler.importer.text.loops import Loop, Step, with_loops
from netc.spec.layers import LAYERS

# From a setting's name and value to its text.
Spell = Callable[[str, Any], str]
# Bodies that differ in one of these are different blocks.
_STRUCTURAL = ("axis", "axes", "order", "keep", "mode", "type", "layout", "states", "last", "trainable")
_LARGEST = 3.4e38
_LINE = 90


def literal(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, Setting):
        return value.name
    if isinstance(value, str):
        return '"' + re.sub(r"[^a-z0-9_]", "", value) + '"'
    if isinstance(value, float):
        if value == 1 / 6:
            return "1 / 6"
        value = math.copysign(_LARGEST, value) if abs(value) > _LARGEST else value
        return re.sub(r"\.0$", "", repr(value)).replace("e-0", "e-").replace("e+", "e")
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def weights_under(module: Path, terms: Sequence[Term]) -> dict[str, Const]:
    """The weights of the terms, by their names within the module."""
    return {
        ".".join(filter(None, [*(term.scope or ())[len(module) :], key])): const
        for term in terms
        for key, const in term.weights.items()
    }


@dataclass
class _Chain:
    head: str
    # Arithmetic needs parentheses before an arrow, and in other arithmetic.
    is_arithmetic: bool = False
    steps: list[Step] = field(default_factory=list)


class Body:
    def __init__(self, module: Path, names: Mapping[Term, str], taken: Collection[str], spell: Spell) -> None:
        """`names` has the tensors that come from outside."""
        self.statements: list[str] = []
        self._module = module
        self._names = dict(names)
        self._taken = {*taken, *names.values()}
        self._spell = spell
        self._chains: dict[Term, _Chain] = {}
        self._lists: dict[Term, list[str]] = {}

    def write(self, terms: Sequence[Term], results: Sequence[Term], wanted: Mapping[Term, str] = {}) -> None:
        """Writes all that the results need. `wanted` has names for some of the terms."""
        uses = Counter([*results, *[x for term in terms for x in term.operands]])
        roles = {x: role for term in terms for role, value in term.settings.items() for x in terms_in(value)}
        self._taken.update(wanted.values())
        for term in terms:
            if term.op == "item":
                self._names[term] = self._lists[term.inputs[0]][term.settings["index"]]
                continue
            self._chains[term] = self._chain(term)
            if len(term.types) > 1 or term.op == "split":
                read = {
                    item.settings["index"] for item in terms if item.op == "item" and item.inputs == [term]
                }
                names = [self._new("part") if index in read else "_" for index in range(len(term.types))]
                self._lists[term] = names
                self.statements.append(f"{', '.join(names)} = {self.expression(term)}")
            elif term.op == "param":
                self._bind_param(term)
            elif uses[term] > 1 or roles.get(term, "cell") != "cell" or term in wanted:
                role = roles.get(term, "other")
                self.bind(term, wanted.get(term) or self._new("h" if role.startswith("other") else role))

    def bind(self, term: Term, name: str | None = None) -> str:
        name = name or self._new("h")
        self.statements.append(f"{name} = {self.expression(term)}")
        self._names[term] = name
        return name

    def expression(self, term: Term) -> str:
        chain = self._taken_chain(term)
        head = f"({chain.head})" if chain.is_arithmetic and chain.steps else chain.head
        return head + self._steps(chain.steps, len(head))

    def layer(self, term: Term) -> str:
        """The call, without the settings that have their defaults."""
        fields = LAYERS[term.op].model_fields if term.op in LAYERS else {}
        order = [name for name in fields if name in term.settings] or list(term.settings)
        texts = {name: self._value(name, term.settings[name]) for name in order}
        arguments = []
        for index, (name, text) in enumerate(texts.items()):
            if name not in fields:
                is_plain = index == 0 and name in ("width", "shape", text)
                arguments.append(text if is_plain else f"{name} = {text}")
            elif fields[name].is_required():
                arguments.append(text)
            elif name == "axis" or text != texts.get(fields[name].title or "", literal(fields[name].default)):
                arguments.append(f"{name} = {text}")
        return f"{term.op}({', '.join(arguments)})" if arguments else term.op

    def _new(self, name: str) -> str:
        self._taken.add(name := unused(name, self._taken))
        return name

    def _label(self, term: Term) -> str:
        return ".".join((term.scope or ())[len(self._module) :]) if term.weights else ""

    def _bind_param(self, term: Term) -> None:
        label = self._label(term)
        self._names[term] = name = self._new(identifier(label.rpartition(".")[2], "table"))
        self.statements.append(
            f"{name} = {_labelled('' if label == name else label, self._chains.pop(term).head)}"
        )

    def _value(self, name: str, value: Any) -> str:
        if isinstance(value, Term):
            return self.expression(value)
        if terms_in(value):
            return f"[{', '.join(map(self.expression, value))}]"
        if name in ("shape", "size", "parts") and isinstance(value, list):
            return f"[{', '.join(self._spell('size', size) for size in value)}]"
        is_structural = name in _STRUCTURAL or (name == "parts" and isinstance(value, int))
        return literal(value) if is_structural else self._spell(name, value)

    def _taken_chain(self, term: Term) -> _Chain:
        if term in self._names:
            return _Chain(self._names[term])
        if term.const is None:
            return self._chains.pop(term)
        values = term.const.array
        if term.dtype == "float32":
            values = np.reshape([float(str(number)) for number in values.flat], values.shape)
        kind = "" if term.dtype == "float32" else f', type = "{term.dtype}"'
        return _Chain(f"constant({self._spell('values', values.tolist())}{kind})")

    def _chain(self, term: Term) -> _Chain:
        if not term.inputs:
            return _Chain(self.layer(term))
        if term.op in OPERATORS:
            a, b = term.inputs
            # Two plain numbers would give a number, not a tensor.
            left = self._operand(a, term, b.const is None and term.op != "@")
            right = self._operand(b, term, term.op != "@")
            return _Chain(f"{left} {term.op} {right}", is_arithmetic=True)
        if len(term.inputs) == 1:
            chain = self._taken_chain(term.inputs[0])
        else:
            parts = [self.bind(x) if self._is_long(x) else x for x in term.inputs]
            chain = _Chain(f"[{', '.join(x if isinstance(x, str) else self.expression(x) for x in parts)}]")
        chain.steps.append(Step(term, self._label(term)))
        return chain

    def _is_long(self, term: Term) -> bool:
        chain = self._chains.get(term)
        return chain is not None and len(chain.head) + sum(len(s.label) + 22 for s in chain.steps) > 55

    def _operand(self, x: Term, term: Term, may_be_number: bool) -> str:
        if x.const is not None and x.const.size == 1 and may_be_number and x.dtype != "bool":
            value = x.const.array.flat[0] if x.const.symbolic else x.number
            text = self._spell(
                "size" if x.const.symbolic else "factor" if term.op in "*/" else "number", value
            )
            # An integer would keep an int64 tensor int64.
            if (
                isinstance(value, float)
                and text.isdecimal()
                and any(y.dtype != "float32" for y in term.inputs)
            ):
                return f"{text}.0"
            return (
                text
                if re.fullmatch(r"[\w.?]+(-\d+)?", text)
                or (text[0] == "-" and " " not in text and term.op != "**")
                else f"({text})"
            )
        if self._is_long(x):
            return self.bind(x)
        chain = self._chains.get(x)
        is_plain = chain is None or not (chain.steps or chain.is_arithmetic)
        binds_tighter = chain and not chain.steps and term.op in ("+", "-") and x.op in ("*", "/", "@", "**")
        return self.expression(x) if is_plain or binds_tighter else f"({self.expression(x)})"

    def _steps(self, steps: Sequence[Step], width: int) -> str:
        """In a long chain, each block and loop has a line of its own. The formatter wraps the rest."""
        texts, alone = [], []
        for step in with_loops(steps):
            if isinstance(step, Loop):
                bounds = f"{step.start}, " * bool(step.start) + self._spell("depth", step.stop)
                inner = " -> ".join(_labelled(label, self.layer(term)) for term, label in step.steps)
                texts.append(f" -> for i in range({bounds}) {{ {inner} }}")
            else:
                texts.append(f" -> {_labelled(step.label, self.layer(step.term))}")
            alone.append(isinstance(step, Loop) or (step.term.op not in LAYERS and not self._module))
        if width + sum(map(len, texts)) <= _LINE:
            return "".join(texts)
        breaks = [a or b for a, b in pairwise([False, *alone])]
        return "".join("\n   " * before + text for before, text in zip(breaks, texts, strict=True))


def _labelled(label: str, text: str) -> str:
    if not label:
        return text
    is_plain = re.fullmatch(r"[A-Za-z_]\w*(\.\w+)*", label) and label not in KEYWORDS
    return f"{label}: {text}" if is_plain else f'"{label}": {text}'
