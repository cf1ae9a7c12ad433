import io
import os
import random
from pathlib import Path

import pytest
from small_specs import GOOD, WARNED

from netc.editor.formatter import WIDTH, format_source
from netc.spec.diagnostics.source import Source, Span
from netc.spec.support.folders import zoo_folder
from netc.spec.syntax.parser import lark, parse
from netc.views.explanations import explanations

ZOO = sorted(zoo_folder().glob("*.net"))
UNTIDY = "net small{input x:[N,8] output y=x->dense( 4, )}"


def formatted(text):
    return format_source(Source("a.net", text))


def meaning(node):
    """The syntax tree without places."""
    if isinstance(node, list | tuple):
        return type(node), [meaning(part) for part in node if not isinstance(part, Span)]
    return node


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (UNTIDY, GOOD),
        ("", ""),
        ("\n\n#a\n\n\n\n#! b  \n\n", "# a\n\n#! b\n"),
        ("const a=- 1- -b [ 0 ]**2 const b=not(a)", "const a = -1 - -b[0] ** 2\nconst b = not (a)\n"),
        ("block b = f ->\n\tg -> # why\n h", "block b = f\n  -> g  # why\n  -> h\n"),
        ("block b = [\nf\n,g]->add", "block b = [\n  f,\n  g,\n] -> add\n"),
        ("block b = [f,\ng,\n]", "block b = [f,\n  g]\n"),
        ("block b = (\nf\n) -> g(\nh,) -> k(\nh\n)", "block b = (\n  f\n) -> g(\n  h) -> k(\n    h,\n  )\n"),
        ("block b = f(\n# none\n)", "block b = f(\n  # none\n)\n"),
        ("block b = a.0\n:\nif c{\nf}\nelse{g}", "block b = a.0: if c {\n  f\n} else { g }\n"),
        ("net a{\n\ntarget t:int64 [N]\n\n}net b{\n}", "net a {\n  target t: int64[N]\n}\nnet b {}\n"),
    ],
)
def test_style(before, after):
    assert formatted(before) == after
    assert formatted(after) == after


def test_long_lines_break_at_their_outermost_arrows():
    lines = formatted("block b = " + " -> ".join(["[conv(64, 3) -> relu, identity]"] * 12)).splitlines()
    assert max(map(len, lines)) <= WIDTH
    assert all(line.startswith("  -> [conv") for line in lines[1:])


@pytest.mark.parametrize("path", ZOO, ids=lambda path: path.name)
def test_the_zoo_is_formatted(path):
    assert formatted(path.read_text()) == path.read_text()


@pytest.mark.parametrize("seed", range(6))
def test_any_spacing_keeps_meaning_and_comments_and_settles_at_once(seed):
    chance = random.Random(seed)
    for text in [path.read_text() for path in ZOO] + [entry.fixed for entry in explanations().values()]:
        gaps = [" "] * 4 ** (seed % 3) * 3 + ["\n", "\n\n\n", "\t", " # c{}\n", "\n#c{} -> ]\n\n"]
        pieces = [token + chance.choice(gaps).format(at) for at, token in enumerate(lark().lex(text))]
        scattered = "".join(pieces)
        once = formatted(scattered)
        trees = [parse(Source("", version)) for version in (once, text)]
        assert meaning([trees[0].imports, trees[0].definitions]) == meaning(
            [trees[1].imports, trees[1].definitions]
        )
        assert formatted(once) == once
        comments = [
            [token.lstrip("# ") for token in lark().lex(version, dont_ignore=True) if token.type == "COMMENT"]
            for version in (scattered, once)
        ]
        assert comments[0] == comments[1]


def test_a_silenced_warning_stays_silenced(cli, write):
    line = "dense(2)" + " -> relu" * 20 + " output y = x -> dense(4) # netc: ignore[unused-result]"
    write("a.net", WARNED.replace("dense(2)\n  output y = x -> dense(4)", line))
    assert cli("check", "--strict").status == 0
    assert cli("fmt").status == 0
    assert cli("check", "--strict").status == 0


def test_files_are_rewritten_unless_checked(cli, write):
    write("a.net", UNTIDY)
    os.utime(write("b.net", GOOD), (0, 0))
    assert cli("fmt", "--check")[:2] == (1, "would change a.net\n")
    assert "+  output y = x -> dense(4)\n" in cli("fmt", "--diff").out
    assert Path("a.net").read_text() == UNTIDY
    assert cli("fmt") == (0, "", "1 of 2 files changed\n")
    assert Path("a.net").read_text() == GOOD
    assert os.stat("b.net").st_mtime == 0
    assert cli("fmt", "--check").status == 0


@pytest.mark.parametrize("data", [b"net a {  input", GOOD.encode("utf-16"), b"#caf\xe9\n"])
def test_a_file_that_does_not_parse_is_left_untouched(cli, write, data):
    status, _, err = cli("fmt", write("a.net", data), write("b.net", UNTIDY))
    assert status == 1
    assert "a.net:1" in err
    assert Path("a.net").read_bytes() == data
    assert Path("b.net").read_text() == GOOD


def test_windows_line_ends_stay(cli, write):
    windows = GOOD.replace("\n", "\r\n")
    assert cli("fmt", "--check", write("a.net", "\ufeff" + windows)).status == 0
    cli("fmt", write("a.net", UNTIDY + "\r\n"))
    assert Path("a.net").read_bytes() == windows.encode()


@pytest.mark.parametrize(
    ("text", "options", "status", "out"),
    [
        (UNTIDY, [], 0, GOOD),
        (GOOD, ["--check"], 0, ""),
        (UNTIDY, ["--check"], 1, "would change <stdin>\n"),
        ("net", [], 1, ""),
    ],
)
def test_standard_input(cli, monkeypatch, text, options, status, out):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    assert cli("fmt", "-", *options)[:2] == (status, out)
