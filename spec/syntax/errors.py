"""Lark's exceptions, reworded for people who have never heard of Lark, and where to parse on after one."""

import re
import unicodedata

from lark import Lark, Token, UnexpectedInput, UnexpectedToken

from netc.spec.diagnostics.diagnostic import Diagnostic
from netc.spec.diagnostics.source import Source, Span
from netc.spec.diagnostics.suggest import did_you_mean
from netc.spec.syntax.hints import HERE, hint_for

_DEFINITIONS = ("net", "block", "const", "import")
_STATEMENTS = ("input", "target", "output", "loss", "shared", "assert")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_QUOTED = r'#[^\n]*|"[^"\n]*"'
_BRACKETS = re.compile(rf"{_QUOTED}|[][(){{}}]")
_NEXT_DEFINITION = re.compile(rf"^(?:{'|'.join(_DEFINITIONS)}) ", re.MULTILINE)
_NEXT_STATEMENT = re.compile(rf"^[ \t]*+(?:(?:{'|'.join(_STATEMENTS)}) |\w++ = \w++ ->)", re.MULTILINE)
# How many characters on each side of an error are searched for its cause.
_AROUND = 200
# Characters that editors substitute, or that other languages use, and what to write instead.
_STRAYS = {
    "\u201c\u201d\u201e\u2018\u2019\u00ab\u00bb": ("a curly quote", 'write a straight one: "'),
    "'`": ("this kind of quote", 'strings take double quotes: "same"'),
    "\u2192\u27f6\u21d2\u2794\u279c\u21a6": ("a typographic arrow", "write `->`"),
    "\u2013\u2014\u2212": ("a typographic dash", "write `-`"),
    "\u00d7": ("a multiplication sign", "write `*`"),
    "\u00a0\u202f\u2009\u200b\u3000\ufeff": ("a special space", "replace it with a plain space"),
    "\0": ("a NUL character", "the file may be UTF-16; save it as UTF-8"),
    ";": ("`;`", "statements need no separator"),
    "\\": ("`\\`", "a statement may run over several lines without it"),
    "!": ("`!`", "write `not`"),
    "&": ("`&`", "write `and`"),
    "|": ("`|`", "write `or`, or `->` to apply a layer"),
    "^": ("`^`", "write `**` for a power"),
}


class Failure:
    """One error in `text`, which is the source's text with what is already dealt with blanked out."""

    def __init__(self, error: UnexpectedInput, parser: Lark, source: Source, text: str) -> None:
        self.text = text
        self.token = error.token if isinstance(error, UnexpectedToken) else Token("", "")
        self.terminals = error.expected if isinstance(error, UnexpectedToken) else set()
        literals = {t.name: t.pattern.value for t in parser.terminals if t.pattern.type == "str"}
        self.expected = {literals[name] for name in self.terminals if name in literals}
        start = error.pos_in_stream or 0
        self.span = Span(source, start, self.token.end_pos or start + 1)
        # At the end of the file, the span is the last token's.
        self.stopped = self.span.end if self.token.type == "$END" else start
        self.opened: list[int] = []
        for match in _BRACKETS.finditer(text, 0, self.stopped):
            if match[0] in _CLOSERS:
                self.opened.append(match.start())
            elif match[0] in _CLOSERS.values() and self.opened:
                self.opened.pop()
        self.closer = _CLOSERS[text[self.opened[-1]]] if self.opened else None
        # From the start of a line, so that comments can be told.
        self.first = text.find("\n", max(0, start - _AROUND), start) if start > _AROUND else 0
        self.first = max(self.first, start - _AROUND)
        self.before = re.sub(_QUOTED, _without_comment, text[self.first : self.stopped])

    def rest(self) -> str | None:
        """The text to parse for further errors: from the body's next statement, or the next definition."""
        text, opened = self.text, self.opened
        in_body = bool(opened) and text[opened[0]] == "{"
        # A definition inside closed braces is the error itself, not a place to start anew.
        misplaced = in_body and not self._never_closed(opened[0])
        definition = _NEXT_DEFINITION.search(text, self.stopped + misplaced)
        statement = _NEXT_STATEMENT.search(text, self.stopped + 1) if in_body else None
        if statement and (definition is None or statement.start() < definition.start()):
            return "net _{".rjust(opened[0] + 1).ljust(statement.start()) + text[statement.start() :]
        return text[definition.start() :].rjust(len(text)) if definition else None

    def habit(self) -> Diagnostic | None:
        """The error, if it is of a kind that its author is likely to repeat all through the file."""
        return self._hinted() or (None if self.token.type else self._stray())

    def diagnostic(self) -> Diagnostic:
        return self.habit() or self._bracket() or self._unexpected()

    def _error(self, message: str, help: str | None = None, span: Span | None = None) -> Diagnostic:
        return Diagnostic("syntax", message, span or self.span, help)

    def _hinted(self) -> Diagnostic | None:
        after = self.text[self.stopped : self.stopped + _AROUND].partition("\n")[0]
        found = hint_for(self.before.replace(HERE, " ") + HERE + after.replace(HERE, " "))
        if found is None:
            return None
        message, help, place = found
        ends = [self.first + at - (at > len(self.before)) for at in place or ()]
        return self._error(message, help, Span(self.span.source, *ends) if ends else None)

    def _stray(self) -> Diagnostic:
        character = self.span.text
        if character == '"':
            return self._error("this string is never closed", 'end it with " on the same line')
        for characters, (name, help) in _STRAYS.items():
            if character in characters:
                return self._error(f"{name} is not part of the language", help)
        described = unicodedata.name(character, f"U+{ord(character):04X}").lower()
        shown = f"`{character}` ({described})" if character.isprintable() else described
        advice = "names are ASCII; other letters belong in comments and strings" * character.isalpha()
        if character == ".":
            advice = "layers are applied with `->`, and a type names sizes: `input x: [N, C]`"
        return self._error(f"unexpected character {shown}", advice or None)

    def _never_closed(self, opening: int) -> bool:
        """Whether the bracket has no partner. Only a brace can hold an unmatched brace."""
        sign, depth = self.text[opening], {"(": 0, "[": 0, "{": 0}
        for match in _BRACKETS.finditer(self.text, opening):
            for kind, closer in _CLOSERS.items():
                depth[kind] += (match[0] == kind) - (match[0] == closer)
            if depth[sign] == 0 or depth["{"] < 0:
                return depth[sign] != 0
        return True

    def _bracket(self) -> Diagnostic | None:
        word, closer = self.token.value, self.closer
        closes = word in _CLOSERS.values()
        if closes and word != closer and not any(_CLOSERS[self.text[at]] == word for at in self.opened):
            return self._error(f"this `{word}` closes nothing", "remove it, or add its partner")
        ends = word in ("", *_DEFINITIONS) or (
            closer != "}" and (closes or re.search(r"\n\s*$", self.before))
        )
        if closer is None or word == closer or not ends or not self._never_closed(self.opened[-1]):
            return None
        opening = Span(self.span.source, self.opened[-1], self.opened[-1] + 1)
        diagnostic = self._error(
            f"this `{opening.text}` is never closed", f"add the missing `{closer}`", opening
        )
        diagnostic.labels = [(self.span, f"expected `{closer}` by here")]
        return diagnostic

    def _unexpected(self) -> Diagnostic:
        token, expected = self.token, self.expected
        if {"=", ","} <= expected and "->" not in expected and (word := re.search(r"(\w+)\s*$", self.before)):
            return self._not_a_statement(word)
        found = "the end of the file" if token.type == "$END" else f"`{token[:40]}`"
        wanted, help = self._wanted(), None
        if "->" in expected and token.value in ("<", "<=", ">", ">=", "==", "!="):
            help = "comparisons do not chain; join them with `and`"
        elif "int64" in expected and token.type == "NAME":
            help = "the types are `float32`, `int64` and `bool`"
        elif token.value == "," and self.closer == "}":
            help = "join layers with `->`, and put several tensors in a list: `[a, b]`"
        elif token.value in _DEFINITIONS and self.closer == "}":
            help = "drop `const` in a body" if token.value == "const" else "move it outside the braces"
        elif token.value in _STATEMENTS and self.closer is None:
            help = "statements belong inside a net or block: `net NAME { ... }`"
        elif token.type == "NAME" and self.closer is None and "NUMBER" not in self.terminals:
            binds = re.match(r"\s*=", self.text[self.span.end : self.span.end + _AROUND])
            help = f"write `const {token} = ...`" if binds else did_you_mean(token, _DEFINITIONS)
        return self._error(f"expected {wanted}, found {found}", help)

    def _wanted(self) -> str:
        expected = self.expected
        if "NUMBER" in self.terminals:
            return "a value"
        # Lark's tables merge the contexts of an expression, so the open bracket tells what may follow.
        if self.closer is None and "net" in expected:
            return "`net`, `block`, `const` or `import`"
        if self.closer == "}" and "output" in expected:
            return "a statement or `}`" if len(self.opened) == 1 else "`->` or `}`"
        if "->" in expected:
            return f"`,`, `->` or `{self.closer}`" if self.closer in (")", "]") else "`->`"
        words = [f"`{text}`" for text in sorted(expected)]
        words += [
            word for name, word in [("NAME", "a name"), ("STRING", "a string")] if name in self.terminals
        ]
        return " or ".join(words)

    def _not_a_statement(self, word: re.Match[str]) -> Diagnostic:
        """The parser took the word for the start of a binding."""
        name, start = word[1], self.first + word.start()
        span = Span(self.span.source, start, start + len(name))
        starts_line = re.search(r"(?:\n|\{)\s*$", self.before[: word.start()])
        if starts_line and (help := did_you_mean(name, _STATEMENTS)):
            return self._error(f"`{name}` is not a statement", help, span)
        if starts_line and self.token.value != "(":
            help = f"name its result, as in `y = {name} -> ...`, or continue the line above with `->`"
            return self._error("a statement starts with `NAME =` or a keyword", help, span)
        return self._error(
            f"a `->` is missing before `{name}`", "each step of a chain follows an arrow", span
        )


def _without_comment(match: re.Match[str]) -> str:
    return " " * len(match[0]) if match[0][0] == "#" else match[0]
