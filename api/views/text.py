"""Numbers and tables as text."""

import html
import re
from collections.abc import Sequence
from typing import NamedTuple

from netc.spec.diagnostics.render import printable


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def rounded(number: int) -> str:
    """120.4M, or 4.09G: as papers quote multiply-adds."""
    for size, unit in ((10**12, "T"), (10**9, "G"), (10**6, "M"), (10**3, "k")):
        if abs(number) >= size * 0.9995 and abs(number) >= 1000:
            return f"{number / size:,.{1 if abs(number) >= 10 * size else 2}f}{unit}"
    return str(number)


def markdown_code(text: str) -> str:
    """A code span, in which Markdown, HTML and @mentions all stay text."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " * ("`" in text)
    return f"{fence}{padding}{printable(text)}{padding}{fence}" if text else ""


class Table(NamedTuple):
    """`numeric` names the columns that hold numbers rather than text from a spec."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric: Sequence[str] = ()

    def _is_text(self, column: int) -> bool:
        return self.header[column] not in self.numeric

    def without_empty_columns(self) -> "Table":
        kept = [at for at in range(len(self.header)) if any(row[at] for row in self.rows)]
        header, *rows = [[row[at] for at in kept] for row in (self.header, *self.rows)]
        return Table(header, rows, self.numeric)

    def text(self, color: bool = False) -> str:
        """Never wrapped or cut, so that a pipe gets every figure."""
        rows = [[printable(cell) for cell in row] for row in (self.header, *self.rows)]
        # One very long cell sticks out rather than pushing every row off the screen.
        widths = [max(len(cell) for cell in column if len(cell) <= 60) for column in zip(*rows, strict=True)]
        header, *lines = [
            "  ".join(
                cell.ljust(width) if self._is_text(at) else cell.rjust(width)
                for at, (cell, width) in enumerate(zip(row, widths, strict=True))
            ).rstrip()
            for row in rows
        ]
        return "\n".join([f"\x1b[1m{header}\x1b[0m" if color else header, *lines])

    def markdown(self) -> str:
        def cell(at: int, text: str) -> str:
            return markdown_code(text).replace("|", "\\|") if self._is_text(at) else text

        rule = ["---" if self._is_text(at) else "--:" for at in range(len(self.header))]
        rows = [[cell(at, text) for at, text in enumerate(row)] for row in self.rows]
        return "\n".join(f"| {' | '.join(row)} |" for row in (self.header, rule, *rows))

    def html(self) -> str:
        def row(cells: Sequence[str], tag: str) -> str:
            return "".join(
                f'<{tag} style="white-space:pre;text-align:{"left" if self._is_text(at) else "right"}">'
                f"{html.escape(printable(text))}</{tag}>"
                for at, text in enumerate(cells)
            )

        rows = [row(self.header, "th"), *[row(cells, "td") for cells in self.rows]]
        return (
            f'<table style="font-family:monospace">{"".join(f"<tr>{cells}</tr>" for cells in rows)}</table>'
        )
