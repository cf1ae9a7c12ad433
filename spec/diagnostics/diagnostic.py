"""Diagnostics as data. `render` turns them into text."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, get_args

from netc.spec.diagnostics import limits
from netc.spec.diagnostics.render import render_full
from netc.spec.diagnostics.source import Span
from netc.spec.support.errors import NetcError

if TYPE_CHECKING:
    from netc.spec.ir.graph import Value

ErrorCode = Literal[
    "unreadable-file",
    "syntax",
    "needs-parentheses",
    "limit",
    "bad-import",
    "import-cycle",
    "unknown-name",
    "duplicate-name",
    "reserved-name",
    "recursion",
    "misplaced",
    "missing-output",
    "bad-input",
    "unknown-setting",
    "missing-setting",
    "bad-setting",
    "wrong-type",
    "bad-value",
    "bad-label",
    "input-count",
    "wrong-rank",
    "shape-mismatch",
    "does-not-fit",
    "ambiguous-axis",
    "symbolic-size",
    "duplicate-weight",
    "missing-lengths",
    "reads-padding",
    "target-in-output",
    "unmoved-pixels",
    "assertion-failed",
    "over-budget",
    "weights-mismatch",
]
WarningCode = Literal[
    "double-softmax",
    "unused-result",
    "untrained-weights",
    "mixes-examples",
    "unshared-weights",
    "input-width",
    "channels-last",
    "idle-augmentation",
]
Code = ErrorCode | WarningCode
WARNING_CODES: tuple[str, ...] = get_args(WarningCode)
CODES: tuple[str, ...] = get_args(ErrorCode) + WARNING_CODES


@dataclass
class Diagnostic:
    code: Code
    message: str
    span: Span
    help: str | None = None
    # Other places that explain this one, each with a few words.
    labels: list[tuple[Span, str]] = field(default_factory=list)
    # The chain of calls, innermost first, and other background.
    notes: list[str] = field(default_factory=list)

    @property
    def severity(self) -> Literal["error", "warning"]:
        return "warning" if self.code in WARNING_CODES else "error"

    @property
    def file(self) -> str:
        return self.span.source.name

    @property
    def line(self) -> int:
        return self.span.source.position(self.span.start)[0]

    @property
    def column(self) -> int:
        return self.span.source.position(self.span.start)[1]


class SpecError(NetcError):
    """A spec has errors. `diagnostics` holds them, with any warnings."""

    def __init__(self, diagnostics: Sequence[Diagnostic]) -> None:
        super().__init__(render_full(diagnostics))
        self.diagnostics = list(diagnostics)


class Problem(Exception):
    """A fault found by code that does not know its place in the file; the checker adds the place.

    `about` lists the tensors whose sizes the message quotes, so that their origins can be shown.
    `setting` names the setting at fault, and `span` gives the place where it is known after all.
    """

    def __init__(
        self,
        code: Code,
        message: str,
        help: str | None = None,
        *,
        about: Sequence[Value] = (),
        setting: str | None = None,
        span: Span | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.help = help
        self.about = about
        self.setting = setting
        self.span = span
        # Independent faults that were found in the same look.
        self.others: Sequence[Problem] = ()

    def at(self, span: Span) -> Diagnostic:
        """As a diagnostic, at `span` unless it knows its place."""
        return Diagnostic(self.code, self.message, self.span or span, self.help)


def past_limit(what: str, limit: int, span: Span | None = None) -> Problem:
    return Problem("limit", f"{what} is past the limit of {limit:,}", span=span)


def too_many_errors() -> Problem:
    return Problem(
        "limit", f"the check stops here: the number of errors is past the limit of {limits.ERRORS}"
    )


def ordered(diagnostics: Sequence[Diagnostic]) -> list[Diagnostic]:
    """Sorted by place, and once each: loops, variants and imports meet one cause many times."""
    first: dict[tuple[str, int, str], Diagnostic] = {}
    for diagnostic in diagnostics:
        first.setdefault((diagnostic.file, diagnostic.span.start, diagnostic.code), diagnostic)
    return [first[key] for key in sorted(first)]
