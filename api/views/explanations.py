"""What each diagnostic's code means, with a faulty example and its fix. The text is in explanations.toml."""

import textwrap
import tomllib
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from netc.spec.diagnostics.diagnostic import WARNING_CODES

_INTRODUCTION = """\
# Diagnostics

<!-- Written by `netc explain --all --format markdown` from api/views/explanations.toml. -->

Every finding has a stable code, which `netc explain CODE` explains in the terminal. An error stops every
command. A warning marks a spec that runs but is probably wrong;
[a comment](ci.md#silencing-a-warning) silences it."""


@dataclass
class Explanation:
    code: str
    title: str
    why: str
    faulty: str
    fixed: str
    # Further options of `netc check`, and further files beside `example.net`.
    options: str = ""
    files: dict[str, str] = field(default_factory=dict)
    # A shell command that prepares the example.
    setup: str = ""
    # How the faulty example is saved.
    encoding: str = "utf-8"

    @property
    def severity(self) -> str:
        return "warning" if self.code in WARNING_CODES else "error"

    def text(self) -> str:
        parts = [f"{self.severity}[{self.code}]: {self.title}", self.why.strip()]
        for caption, code in self._listings():
            parts += [caption, textwrap.indent(code.rstrip(), "    ")]
        return "\n\n".join(parts)

    def markdown(self) -> str:
        parts = [f"## {self.code}", f"{self.severity.capitalize()}: {self.title}.", self.why.strip()]
        for caption, code in self._listings():
            parts += [caption, f"```\n{code.rstrip()}\n```"]
        return "\n\n".join(parts)

    def _listings(self) -> list[tuple[str, str]]:
        listings = [(f"With `{name}`:", text) for name, text in self.files.items()]
        if self.setup:
            listings.append(("After:", self.setup))
        condition = f", under `netc check {self.options}`" if self.options else ""
        if self.encoding != "utf-8":
            condition += f", saved as {self.encoding.upper()}"
        return [*listings, (f"Faulty{condition}:", self.faulty), ("Fixed:", self.fixed)]


@cache
def explanations() -> dict[str, Explanation]:
    entries = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    return {code: Explanation(code, **entry) for code, entry in entries.items()}


def reference_page() -> str:
    entries = explanations().values()
    index = ["| Code | Severity | Meaning |", "|---|---|---|"]
    index += [f"| [{entry.code}](#{entry.code}) | {entry.severity} | {entry.title} |" for entry in entries]
    return "\n\n".join([_INTRODUCTION, "\n".join(index), *[entry.markdown() for entry in entries]])
