"""The comment that silences a warning on its own line: `# netc: ignore[double-softmax]`."""

import re
from collections.abc import Iterable

from netc.spec.diagnostics.diagnostic import Diagnostic

# A `#` inside a string starts no comment.
_COMMENT = re.compile(r'(?:[^#"]++|"[^"]*+")*+(#.*)')
_IGNORE = re.compile(r"\bnetc:\s*ignore\[([\w\s,-]*)\]")


def silenced_codes(line: str) -> list[str]:
    comment = _COMMENT.match(line)
    lists = _IGNORE.findall(comment[1]) if comment else []
    return [code.strip() for codes in lists for code in codes.split(",")]


def unsuppressed(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    """All errors, and the warnings that no comment silences."""
    return [
        diagnostic
        for diagnostic in diagnostics
        if diagnostic.severity == "error"
        or diagnostic.code not in silenced_codes(diagnostic.span.source.lines[diagnostic.line - 1])
    ]
