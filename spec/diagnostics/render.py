"""Diagnostics as text for people: the `full` and `concise` formats."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from typing import TYPE_CHECKING

from netc.spec.diagnostics.source import Span

if TYPE_CHECKING:
    from netc.spec.diagnostics.diagnostic import Diagnostic

_WIDEST = 160
_LONGEST_TEXT = 1_000
_COLORS = {"error": "1;31", "warning": "1;33", "margin": "1;34", "bold": "1"}


def printable(text: str) -> str:
    """Text from a user's file, with nothing left in it that a terminal would obey."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or unicodedata.category(c) == "Zs" else "\ufffd" for c in text)


def render_concise(diagnostics: Sequence[Diagnostic], color: bool = False) -> str:
    return "\n".join(f"{printable(str(d.span))}: {_headline(d, color)}" for d in diagnostics)


def render_full(diagnostics: Sequence[Diagnostic], color: bool = False) -> str:
    return "\n\n".join(_full(diagnostic, color) for diagnostic in diagnostics)


def _paint(text: str, style: str, color: bool) -> str:
    return f"\x1b[{_COLORS[style]}m{text}\x1b[0m" if color else text


def _shown(text: str) -> str:
    return printable(text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}...")


def _headline(diagnostic: Diagnostic, color: bool) -> str:
    kind = _paint(f"{diagnostic.severity}[{diagnostic.code}]", diagnostic.severity, color)
    return f"{kind}: {_paint(_shown(diagnostic.message), 'bold', color)}"


def _full(diagnostic: Diagnostic, color: bool) -> str:
    source = diagnostic.span.source
    marks = [(diagnostic.span, "^", "", diagnostic.severity)] + [
        (span, "-", text, "margin") for span, text in diagnostic.labels if span.source is source
    ]
    marks.sort(key=lambda mark: mark[0].start)
    width = max(2, len(str(source.position(marks[-1][0].start)[0])))

    def margin(left: str = "", sign: str = "|") -> str:
        return _paint(f"{left:>{width}} {sign}", "margin", color)

    arrow = _paint(f"{'':{width}}-->", "margin", color)
    lines = [_headline(diagnostic, color), f"{arrow} {printable(str(diagnostic.span))}", margin()]
    shown: tuple[int, str] | None = None
    for span, sign, text, style in marks:
        number, before, inside, after = _excerpt(span)
        if shown and number > shown[0] + 1:
            lines.append(_paint("...", "margin", color))
        if shown != (number, before + inside + after):
            shown = (number, before + inside + after)
            lines.append(f"{margin(str(number))} {shown[1]}".rstrip())
        underline = f"{sign * max(1, _columns(inside))} {_shown(text)}".rstrip()
        lines.append(f"{margin()} {' ' * _columns(before)}{_paint(underline, style, color)}")
    notes = [f"{span}: {text}" for span, text in diagnostic.labels if span.source is not source]
    notes += diagnostic.notes + ([f"help: {diagnostic.help}"] if diagnostic.help else [])
    return "\n".join(lines + [f"{margin(sign='=')} {_shown(note)}" for note in notes])


def _excerpt(span: Span) -> tuple[int, str, str, str]:
    """The span's first line, cut to fit a screen: its number, and the text before, in and after the span."""
    number, column = span.source.position(span.start)
    line = span.source.lines[number - 1]
    start = column - 1
    end = min(start + span.end - span.start, len(line), start + _WIDEST)
    before = line[:start] if start <= _WIDEST else "..." + line[start - 40 : start]
    after = line[end:] if len(line) - end <= _WIDEST else line[end : end + 40] + "..."
    before, inside, after = (
        printable(part.replace("\t", "    ")) for part in (before, line[start:end], after)
    )
    return number, before, inside, after


def _columns(text: str) -> int:
    spacing = [c for c in text if unicodedata.category(c) not in ("Mn", "Me")]
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in spacing)
