"""What can be typed at a place. It reads the text itself, since a file being typed in seldom parses."""

import re
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from netc.editor.analysis import definition_documentation, layer_documentation, signature
from netc.spec.checker.language.functions import FUNCTIONS
from netc.spec.layers import LAYERS
from netc.spec.syntax import ast

_PIECE = re.compile(r'#.*|"[^"\n]*"?|[\w.]+|->|[=!<>]=|\S')
_DEFINITIONS = ("net", "block", "const", "import")
_STATEMENTS = ("input", "target", "output", "loss", "shared", "assert")
_VALUES = ("for", "if", "else", "in", "true", "false", "none", "float32", "int64", "bool")


class Suggestion(NamedTuple):
    text: str
    kind: Literal["setting", "variable", "definition", "layer", "function", "keyword"]
    detail: str | None = None
    documentation: str | None = None


class Callee(NamedTuple):
    signature: str
    settings: list[str]
    documentation: str


class Context:
    """The place at the end of `text`. `definitions` are those in scope when the file last parsed."""

    def __init__(self, text: str, definitions: Mapping[str, ast.Definition]) -> None:
        self._definitions = definitions
        found = list(_PIECE.finditer(text))
        last = found[-1][0] if found and found[-1].end() == len(text) else ""
        self._in_text = last.startswith("#") or last.count('"') == 1
        # The word being typed is no context.
        pieces = [piece[0] for piece in found[: -1 if last.isidentifier() else None] if piece[0][0] != "#"]
        start = max((at for at, piece in enumerate(pieces) if piece in _DEFINITIONS), default=0)
        self._pieces = ["", "", *pieces[start:]]
        # Each open bracket's position, followed by those of its commas.
        self._open: list[list[int]] = []
        for at, piece in enumerate(self._pieces):
            if piece in ("(", "[", "{"):
                self._open.append([at])
            elif piece in (")", "]", "}") and self._open:
                self._open.pop()
            elif piece == "," and self._open:
                self._open[-1].append(at)

    def call(self) -> tuple[Callee, int] | None:
        """The innermost call that is open, and the number of the setting being written."""
        for marks in reversed(self._open):
            if callee := self._callee(marks[0]):
                name = self._named(marks[-1])
                return callee, callee.settings.index(name) if name in callee.settings else len(marks) - 1
        return None

    def suggestions(self) -> Iterator[Suggestion]:
        previous = self._pieces[-1]
        if self._in_text or previous in (*_DEFINITIONS, "input", "target", "shared", "for"):
            return
        if not self._open and previous not in ("=", "->", ":"):
            yield from (Suggestion(word, "keyword") for word in _DEFINITIONS)
            return
        if previous in ("(", ",") and (callee := self._callee(self._open[-1][0])):
            named = [self._named(mark) for mark in self._open[-1][:-1]]
            for name in callee.settings[named.count(None) :]:
                if name not in named:
                    yield Suggestion(name, "setting", callee.signature)
        yield from (Suggestion(name, "variable") for name in dict.fromkeys(self._local_names()))
        for name, definition in self._definitions.items():
            yield Suggestion(name, "definition", signature(definition), definition_documentation(definition))
        for name, layer in LAYERS.items():
            yield Suggestion(name, "layer", layer.signature(), layer_documentation(name))
        if previous != "->":
            yield from (Suggestion(name, "function") for name in FUNCTIONS)
        words = ("for", "if") if previous == "->" else _VALUES + _STATEMENTS * (len(self._open) == 1)
        yield from (Suggestion(word, "keyword") for word in words)

    def _callee(self, bracket: int) -> Callee | None:
        keyword, name, opener = self._pieces[bracket - 2 : bracket + 1]
        if opener != "(" or keyword in _DEFINITIONS:
            return None
        if definition := self._definitions.get(name):
            settings = [parameter.name.text for parameter in definition.parameters]
            return Callee(signature(definition), settings, definition_documentation(definition))
        if name in LAYERS:
            return Callee(
                LAYERS[name].signature(), list(LAYERS[name].setting_names()), layer_documentation(name)
            )
        return None

    def _named(self, mark: int) -> str | None:
        """The name of the setting that follows a bracket or comma, if it is given by name."""
        return self._pieces[mark + 1] if self._pieces[mark + 2 : mark + 3] == ["="] else None

    def _local_names(self) -> Iterator[str]:
        """The settings, inputs, bindings and loop variables of the definition so far."""
        pieces = [*self._pieces, ""]
        opened: list[int] = []
        for at, piece in enumerate(pieces[:-1]):
            if piece in ("(", "[", "{"):
                opened.append(at)
            elif piece in (")", "]", "}"):
                opened = opened[:-1]
            elif piece.isidentifier() and opened:
                before, after = pieces[at - 1], pieces[at + 1]
                in_heading = opened == [4] and pieces[4] == "(" and before in ("(", ",")
                bound = pieces[opened[-1]] == "{" and after in ("=", ",", "in")
                typed = before in ("input", "target", "for") or pieces[at + 1 : at + 3] == [":", "["]
                if in_heading or bound or typed or (piece[0].isupper() and piece not in self._definitions):
                    yield piece
