"""The one style of specs.

Line breaks mean nothing to the language but a lot to readers: a line is a stage of the net. So the formatter
keeps the author's breaks in chains and lists, and decides everything else. It changes only the space between
tokens and trailing commas, which is why it cannot change the meaning.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from netc.spec.diagnostics.source import Source
from netc.spec.diagnostics.suppress import silenced_codes
from netc.spec.syntax import ast
from netc.spec.syntax.parser import lark, parse

WIDTH = 110
_INDENT = "  "
_OPENERS, _CLOSERS = ("(", "[", "{"), (")", "]", "}")
_OPERATORS = frozenset("-> + - * / // % @ ** and or == != < <= > >=".split())  # noqa: SIM905
_VALUE_ENDS = frozenset("NAME NUMBER STRING TRUE FALSE NONE RPAR RSQB RBRACE".split())  # noqa: SIM905


@dataclass(eq=False)
class _Token:
    text: str
    type: str = ""
    # One entry for each line that ends before this token: its comment, or "". So the first entry is
    # the previous token's trailing comment, and any later "" is a blank line.
    gap: list[str] = field(default_factory=list)
    # Whether it follows a value, which tells a call from a group and `a - b` from `-b`.
    after_value: bool = False
    # It starts a definition or a statement.
    starts: bool = False
    # It starts one of those, a bracket's contents, or an item after a comma.
    leads: bool = False
    # Its line has a comment that silences a warning, which a new break would part from its cause.
    pinned: bool = False
    space: bool = True
    depth: int = 0

    @property
    def is_operator(self) -> bool:
        return self.after_value and self.text in _OPERATORS

    def break_line(self) -> None:
        if not self.gap and not self.pinned:
            self.gap = [""]

    def join_line(self) -> None:
        if not any(self.gap):
            self.gap = []


def format_source(source: Source) -> str:
    """Raises SpecError if the text does not parse."""
    tokens = _read(parse(source))
    _move_breaks(tokens)
    tokens = _settle_brackets(tokens)
    for previous, token in pairwise(tokens):
        token.space = _spaced(previous, token)
    return "".join(f"{line}\n" for line in _lines(tokens))


def _read(file: ast.File) -> list[_Token]:
    """The tokens, ending with an empty one that carries the last comments."""
    source = file.source
    starts = {line.span.start for line in file.imports} | {item.span.start for item in file.definitions}
    starts |= {statement.span.start for item in file.definitions for statement in item.statements}
    pinned = {number for number, line in enumerate(source.lines, 1) if silenced_codes(line)}
    tokens: list[_Token] = []
    end = 0
    for lexed in lark().lex(source.text):
        token = _Token(lexed.value, lexed.type, _gap(source.text[end : lexed.start_pos]))
        token.after_value = bool(tokens) and tokens[-1].type in _VALUE_ENDS
        token.starts, token.pinned = lexed.start_pos in starts, lexed.line in pinned
        tokens.append(token)
        end = lexed.end_pos or 0
    return [*tokens, _Token("", gap=_gap(source.text[end:] + "\n"), starts=True)]


def _gap(between: str) -> list[str]:
    return [re.sub(r"^#(?=\w)", "# ", line.strip()) for line in between.split("\n")[:-1]]


def _merged(first: list[str], second: list[str]) -> list[str]:
    if not any(first):
        return second or first
    return first + [line for line in second if line]


def _move_breaks(tokens: list[_Token]) -> None:
    """A line ends after a comma and before an operator; breaks in odd places are closed."""
    for token, following in pairwise(tokens):
        if token.text == ",":
            token.gap, following.gap = [], _merged(token.gap, following.gap)
        elif token.is_operator:
            token.gap, following.gap = _merged(token.gap, following.gap), []
    for previous, token in pairwise(tokens):
        if token.starts:
            token.break_line()
        elif not (token.is_operator or token.text in ("else", ")") or previous.text in (*_OPENERS, ",", "=")):
            token.join_line()


def _settle_brackets(tokens: list[_Token]) -> list[_Token]:
    """A list or brace that opens at the end of a line closes at the start of one; a parenthesis may.

    A trailing comma stands exactly where the closing bracket starts a line.
    """
    settled: list[_Token] = []
    # For each open bracket: the token after it, and whether it holds items between commas.
    opened = [(tokens[0], False)]
    in_loop_names = False
    tokens[0].leads = True
    for token, following in pairwise(tokens):
        if token.text in _CLOSERS:
            first, has_items = opened.pop()
            if not first.gap or first is token:
                token.join_line()
            elif token.text != ")":
                token.break_line()
            if settled[-1].text == ",":
                settled.pop()
            if token.gap and has_items and first is not token:
                settled.append(_Token(",", depth=len(opened) + 1))
            if token.gap and following.text == "else":
                following.join_line()
        token.depth = len(opened)
        # The commas of a `for`, an unpacking and an `assert` part no items.
        in_loop_names = token.text == "for" or (in_loop_names and token.text != "in")
        parts_items = token.text == "," and opened[-1][1] and not in_loop_names
        following.leads = following.starts or parts_items or token.text in _OPENERS
        if token.text in _OPENERS:
            if following.text in _CLOSERS:
                following.join_line()
            opened.append((following, token.text == ("(" if token.after_value else "[")))
        settled.append(token)
    return [*settled, tokens[-1]]


def _spaced(previous: _Token, token: _Token) -> bool:
    if token.text in (",", ":", ")", "]") or previous.text in ("(", "["):
        return False
    if token.text in ("(", "[") and (token.after_value or previous.text in ("float32", "int64", "bool")):
        return False
    return (previous.text, token.text) != ("{", "}") and (previous.text != "-" or previous.after_value)


@dataclass
class _Level:
    """An open bracket: the indentation of its own line, and of the line on which its latest item began."""

    base: int
    item: int


def _lines(tokens: list[_Token]) -> Iterator[str]:
    levels = [_Level(-1, 0)]
    start, previous = 0, _Token("")
    line = ""
    while True:
        token = tokens[start]
        closes = token.text in _CLOSERS
        inner = levels[-1].base + 1 if closes or token.leads else levels[-1].item + 1
        if start:
            yield f"{line}  {token.gap[0]}" if token.gap and token.gap[0] else line
        yield from _between(token.gap[1:] if start else token.gap, previous, token, inner)
        if not token.text:
            return
        indent = levels[-1].base if closes else inner
        stop = _line_end(tokens, start, len(_INDENT) * indent)
        for token in tokens[start:stop]:
            if token.leads:
                levels[-1].item = indent
            if token.text in _OPENERS:
                levels.append(_Level(indent, indent))
            elif token.text in _CLOSERS:
                levels.pop()
            previous = token
        line = _INDENT * indent + "".join(" " * t.space + t.text for t in tokens[start:stop]).lstrip()
        start = stop


def _between(lines: list[str], previous: _Token, token: _Token, indent: int) -> list[str]:
    """Comments on their own lines. Blank lines come singly, and not at the edge of a bracket or the file."""
    kept = [line for before, line in pairwise(["#", *lines]) if line or before]
    if kept and not kept[0] and previous.text in ("", *_OPENERS):
        del kept[0]
    if kept and not kept[-1] and token.text in ("", *_CLOSERS):
        del kept[-1]
    return [line and _INDENT * indent + line for line in kept]


def _line_end(tokens: list[_Token], start: int, width: int) -> int:
    """Where the next line starts. One that is too long ends at its outermost arrow or comma."""
    width += len(tokens[start].text)
    best = None
    for at in range(start + 1, len(tokens)):
        token = tokens[at]
        if token.gap:
            break
        breakable = token.text == "->" or (token.leads and tokens[at - 1].text == ",")
        if breakable and not token.pinned and (best is None or token.depth <= tokens[best].depth):
            best = at
        width += token.space + len(token.text)
        if width > WIDTH and best is not None:
            return best
    return at
