"""Helpers for the language's tests: specs from their bodies, and errors marked on the offending line.

A mark is `#! code`, or `#! code: words` where the full message must hold these words.
"""

import re
import textwrap
from pathlib import Path

from netc.spec.diagnostics.render import render_full
from netc.spec.diagnostics.source import Source
from netc.spec.loader import check, load_text
from netc.spec.modules import Library

_MARK = re.compile(r" *#! ([a-z-]+)(?:: (.*))?$", re.MULTILINE)


def whole(text):
    """A file as it is; bare statements get a net around them."""
    text = textwrap.dedent(text).strip("\n")
    return f"net n {{\n{text}\n}}\n" if text.startswith("inp") else text + "\n"


def build(text, name=None, **settings):
    net = load_text(whole(text), settings, name)
    assert not net.warnings, render_full(net.warnings)
    return net


def shape(chain, type="[N, 8]"):
    """The type of `x -> chain`, as text."""
    return repr(build(f"input x: {type}\noutput y = x -> {chain}").outputs["y"])


def diagnose(text, name="spec.net"):
    return check(Library().add(Source(name, text), Path.cwd())).diagnostics


def assert_marks(text):
    text = whole(text)
    marks = [(text.count("\n", 0, m.start()) + 1, m[1], m[2] or "") for m in _MARK.finditer(text)]
    found = diagnose(_MARK.sub("", text))
    assert [(d.line, d.code) for d in found] == [mark[:2] for mark in marks], render_full(found)
    for diagnostic, (_, _, words) in zip(found, marks, strict=True):
        said = [diagnostic.message, diagnostic.help or "", *diagnostic.notes]
        assert words in "\n".join(said + [text for _, text in diagnostic.labels]), render_full([diagnostic])


def cases(folder):
    """The sections of a folder's files, each under a line `=== title`."""
    found = {}
    for path in sorted(Path(__file__).with_name(folder).glob("*.txt")):
        for section in path.read_text(encoding="utf-8").split("=== ")[1:]:
            title, _, text = section.partition("\n")
            found[f"{path.stem}: {title}"] = text
    return found
