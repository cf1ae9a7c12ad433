"""Diagnostics for programs: JSON, GitHub's annotations and SARIF."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from netc.spec.diagnostics.diagnostic import Diagnostic
from netc.spec.diagnostics.render import printable
from netc.spec.diagnostics.source import Span
from netc.spec.support.folders import zoo_folder


def background(diagnostic: Diagnostic) -> list[str]:
    """What the full format shows under the message, as plain lines."""
    labels = [f"{span}: {text}" for span, text in diagnostic.labels]
    return labels + diagnostic.notes + ([f"help: {diagnostic.help}"] if diagnostic.help else [])


def render_json(diagnostics: Sequence[Diagnostic]) -> str:
    findings = [
        {
            "code": diagnostic.code,
            "severity": diagnostic.severity,
            "message": diagnostic.message,
            **_place(diagnostic.span),
            "help": diagnostic.help,
            "notes": diagnostic.notes,
            "labels": [{"message": text, **_place(span)} for span, text in diagnostic.labels],
        }
        for diagnostic in diagnostics
    ]
    return json.dumps(findings, indent=2)


def render_github(diagnostics: Sequence[Diagnostic]) -> str:
    return "\n".join(map(_annotation, diagnostics))


def render_sarif(diagnostics: Sequence[Diagnostic]) -> str:
    from importlib.metadata import version

    from netc.views.explanations import explanations

    codes = sorted({diagnostic.code for diagnostic in diagnostics})
    rules = [
        {
            "id": entry.code,
            "shortDescription": {"text": entry.title},
            "fullDescription": {"text": entry.why},
            "help": {"text": entry.text(), "markdown": entry.markdown()},
            "defaultConfiguration": {"level": entry.severity},
        }
        for entry in (explanations()[code] for code in codes)
    ]
    results = [
        {
            "ruleId": diagnostic.code,
            "ruleIndex": codes.index(diagnostic.code),
            "level": diagnostic.severity,
            "message": _sarif_message("\n".join([diagnostic.message, *background(diagnostic)])),
            "locations": [_sarif_location(diagnostic.span)],
            "relatedLocations": [
                {"id": number, "message": _sarif_message(text), **_sarif_location(span)}
                for number, (span, text) in enumerate(diagnostic.labels)
            ],
        }
        for diagnostic in diagnostics
    ]
    run = {
        "tool": {"driver": {"name": "netc", "version": version("netc"), "rules": rules}},
        "columnKind": "unicodeCodePoints",
        "results": results,
    }
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    return json.dumps({"$schema": schema, "version": "2.1.0", "runs": [run]}, indent=2)


def _place(span: Span) -> dict[str, Any]:
    start, end = span.source.position(span.start), span.source.position(span.end)
    return dict(
        zip(
            ("file", "line", "column", "end_line", "end_column"),
            (span.source.name, *start, *end),
            strict=True,
        )
    )


def _path(span: Span, root: str) -> Path:
    """Hosts match a finding to a file by its path from the repository's root."""
    name = span.source.name
    path = zoo_folder() / f"{name[4:]}.net" if name.startswith("zoo:") else Path(os.path.abspath(name))
    return path.relative_to(root) if path.is_relative_to(root) else path


def _workspace() -> str:
    return os.environ.get("GITHUB_WORKSPACE") or os.getcwd()


def _annotation(diagnostic: Diagnostic) -> str:
    place = _place(diagnostic.span)
    properties = {
        "title": f"netc ({diagnostic.code})",
        "file": _path(diagnostic.span, _workspace()).as_posix(),
        "line": place["line"],
        "endLine": place["end_line"],
    }
    # GitHub refuses columns on an annotation of several lines.
    if place["line"] == place["end_line"]:
        properties |= {"col": place["column"], "endColumn": place["end_column"]}
    listed = ",".join(
        f"{key}={_escape(str(value)).replace(':', '%3A').replace(',', '%2C')}"
        for key, value in properties.items()
    )
    # The log shows only the message, so it repeats the place.
    lines = [f"{diagnostic.span}: {diagnostic.message}", *background(diagnostic)]
    return f"::{diagnostic.severity} {listed}::{'%0A'.join(map(_escape, lines))}"


def _escape(text: str) -> str:
    return printable(text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A"))


def _sarif_message(text: str) -> dict[str, str]:
    # SARIF reads `[text](target)` as a link, and `{0}` as a placeholder.
    return {"text": text.replace("](", "] (").replace("{", "{{").replace("}", "}}")}


def _sarif_location(span: Span) -> dict[str, Any]:
    place, path = _place(span), _path(span, _workspace())
    uri = path.as_uri() if path.is_absolute() else quote(os.fsencode(path.as_posix()))
    region = {
        "startLine": place["line"],
        "startColumn": place["column"],
        "endLine": place["end_line"],
        "endColumn": place["end_column"],
    }
    return {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}
