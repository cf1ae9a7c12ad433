"""Lark's exceptions, reworded for people who have never heard of Lark."""

import re
import unicodedata

from lark import Token, UnexpectedInput, UnexpectedToken

from netc.spec.diagnostics import Diagnostic
from netc.spec.parser import lark
from netc.spec.source import Source, Span
from netc.spec.suggest import did_you_mean

_DEFINITIONS = ("net", "block", "const", "import")
_STATEMENTS = ("input", "target", "output", "loss", "shared", "assert")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_BRACKETS = re.compile(r'#[^\n]*|"[^"\n]*"|[][(){}]')
# Characters that editors substitute, or that other languages use, and what to write instead.
_STRAYS = {
    "\u201c\u201d\u201e\u2018\u2019\u00ab\u00bb": ("a curly quote", 'write a straight one: "'),
    "'`": ("this kind of quote", 'strings take double quotes: "same"'),
    "\u2192\u27f6\u21d2\u2794\u279c\u21a6": ("a typographic arrow", "write `->`"),
    "\u2013\u2014\u2212": ("a typographic dash", "write `-`"),
    "\u00d7": ("a multiplication sign", "write `*`"),
    "\u00a0\u202f\u2009\u200b\u3000": ("a special space", "replace it with a plain space"),
    "\0": ("a NUL character", "the file may be UTF-16; save it as UTF-8"),
    ";": ("`;`", "statements need no separator"),
    "!": ("`!`", "write `not`"),
    "&": ("`&`", "write `and`"),
    "|": ("`|`", "write `or`, or `->` to apply a layer"),
    "^": ("`^`", "write `**` for a power"),
}


def explain(error: UnexpectedInput, source: Source, offset: int) -> tuple[Diagnostic, int]:
    """The diagnostic for an error in the text from `offset` on, and where the parser stopped."""
    if not isinstance(error, UnexpectedToken):
        at = offset + (error.pos_in_stream or 0)
        return _stray(Span(source, at, at + 1)), at
    token = error.token
    start, end = offset + (token.start_pos or 0), offset + (token.end_pos or 0)
    stopped = len(source.text) if token.type == "$END" else start
    diagnostic = _unexpected(token, error.expected, Span(source, start, end))
    opening = _unclosed(source, offset, stopped)
    if opening is not None:
        closer = _CLOSERS[opening.text]
        outside = ("", *_DEFINITIONS) if closer == "}" else ("", *_DEFINITIONS, *_STATEMENTS, *")]}")
        if token.value in outside and token.value != closer and _could_close(error, closer):
            diagnostic = Diagnostic("syntax", f"this `{opening.text}` is never closed", opening)
            diagnostic.labels = [(Span(source, start, end), f"expected `{closer}` by here")]
            diagnostic.help = f"add the missing `{closer}`"
    return diagnostic, stopped


def _could_close(error: UnexpectedToken, closer: str) -> bool:
    return closer in _texts(error.expected)


def _texts(terminals: set[str]) -> set[str]:
    patterns = {terminal.name: terminal.pattern for terminal in lark().terminals}
    return {patterns[name].value for name in terminals if name in patterns and patterns[name].type == "str"}


def _unclosed(source: Source, start: int, end: int) -> Span | None:
    opened: list[int] = []
    for match in _BRACKETS.finditer(source.text, start, end):
        if match[0] in _CLOSERS:
            opened.append(match.start())
        elif match[0] in _CLOSERS.values() and opened:
            opened.pop()
    return Span(source, opened[-1], opened[-1] + 1) if opened else None


def _stray(span: Span) -> Diagnostic:
    character = span.text
    if character == '"':
        return Diagnostic("syntax", "this string is never closed", span, 'end it with " on the same line')
    for characters, (name, help) in _STRAYS.items():
        if character in characters:
            return Diagnostic("syntax", f"{name} is not part of the language", span, help)
    described = unicodedata.name(character, f"U+{ord(character):04X}").lower()
    shown = f"`{character}` ({described})" if character.isprintable() else described
    advice = "names are ASCII; other letters belong in comments and strings" if character.isalpha() else None
    if character == ".":
        advice = "layers are applied with `->`, and a type names sizes: `input x: [N, C]`"
    return Diagnostic("syntax", f"unexpected character {shown}", span, advice)


def _unexpected(token: Token, terminals: set[str], span: Span) -> Diagnostic:
    expected = _texts(terminals)
    found = "the end of the file" if token.type == "$END" else f"`{token[:40]}`"
    before = span.source.text[max(0, span.start - 200) : span.start].rstrip()
    help = None
    if "NUMBER" in terminals:
        wanted = "a value"
    elif "->" in expected:
        # Lark's tables merge the contexts of an expression, so the open bracket tells what may follow.
        opening = _unclosed(span.source, 0, span.start)
        closer = _CLOSERS[opening.text] if opening else None
        wanted = {None: "`->` or a definition", "}": "`->`, a statement or `}`"}.get(
            closer, f"`,`, `->` or `{closer}`"
        )
    elif "net" in expected:
        wanted = "`net`, `block`, `const` or `import`"
        help = did_you_mean(token, _DEFINITIONS)
    elif "output" in expected:
        wanted = "a statement or `}`"
    else:
        words = [f"`{text}`" for text in sorted(expected)]
        words += [word for name, word in [("NAME", "a name"), ("STRING", "a string")] if name in terminals]
        wanted = " or ".join(words)
        if {"=", ","} <= expected and (word := re.search(r"\w+$", before)):
            help = did_you_mean(word[0], _STATEMENTS) or _statement_help(token, word[0])
        elif "int64" in expected and token.type == "NAME":
            help = "the types are `float32`, `int64` and `bool`"
    if token.type not in ("NAME", "$END") and token.isidentifier() and terminals <= {"NAME", "RPAR"}:
        help = f"`{token}` is a keyword; choose another name"
    elif token.value in ("<", "<=", ">", ">=", "==", "!=") and "->" in expected:
        help = "comparisons do not chain; join them with `and`"
    elif token.value == ">" and before.endswith(("-", "=")):
        help = "the arrow is `->`"
    elif token.value == "//" or (token.value == "/" and span.source.text[span.end : span.end + 1] == "*"):
        help = "comments start with `#`"
    elif token.type == "DOTTED" or (wanted == "`:`" and re.search(r"\w\.\w+$", before)):
        help = "only labels hold dots; a type names sizes: `input x: [N, C]`"
    return Diagnostic("syntax", f"expected {wanted}, found {found}", span, help)


def _statement_help(token: Token, word: str) -> str:
    if word == "return":
        return "a body gives its result with `output`"
    if token.value in ("(", "->"):
        return f"a statement starts with `NAME =`, `output` or `loss`; is a `->` missing before `{word}`?"
    return "a statement starts with `NAME =` or a keyword such as `input` or `output`"
