import json
from pathlib import Path

import pytest

from netc.editor.formatter import format_source
from netc.spec.diagnostics.diagnostic import CODES
from netc.spec.diagnostics.source import Source
from netc.views.explanations import explanations

PAGE = Path(__file__).parents[3] / "docs" / "diagnostics.md"


def test_every_code_is_explained():
    assert sorted(explanations()) == sorted(CODES)


@pytest.mark.parametrize("code", explanations())
def test_the_faulty_example_gives_its_code_alone_and_the_fix_gives_none(cli, write, code):
    entry = explanations()[code]
    for name, text in entry.files.items():
        write(name, text)
    if entry.setup:
        assert cli(*entry.setup.split()[1:]).status == 0

    def codes(data):
        result = cli("check", write("example.net", data), "--format", "json", *entry.options.split())
        return [found["code"] for found in json.loads(result.out)]

    assert codes(entry.faulty.encode(entry.encoding)) == [code]
    assert codes(entry.fixed) == []
    assert format_source(Source("", entry.fixed)) == entry.fixed


def test_explain(cli):
    out = cli("explain", "error[Wrong-Rank]").out
    assert out.startswith("error[wrong-rank]: ")
    assert "-> flatten -> dense(10)" in out.partition("Fixed:")[2]
    assert all(code in cli("explain").out for code in CODES)
    status, _, err = cli("explain", "shape-mismach")
    assert status == 2
    assert "did you mean `shape-mismatch`?" in err


def test_the_reference_page_is_current(cli):
    page = cli("explain", "--all", "--format", "markdown").out
    assert PAGE.read_text() == page, "run: netc explain --all --format markdown > docs/diagnostics.md"
