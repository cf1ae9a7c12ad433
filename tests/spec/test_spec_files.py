"""Imports, and files as people save them."""

import os

import pytest
from marked_specs import diagnose

from netc.spec.diagnostics.render import render_full
from netc.spec.loader import check, load
from netc.spec.modules import Library

NET = "net n {\n  input x: [N, 8]\n  output y = x -> dense(width) -> relu\n}\n"
FAULTY = "const width = 4\n" + NET.replace("relu", "rleu")


@pytest.fixture
def checked(tmp_path, monkeypatch):
    """Writes the files, and gives the diagnostics of the first."""
    monkeypatch.chdir(tmp_path)

    def run(**files):
        for name, content in files.items():
            path = tmp_path / f"{name.replace('__', '/')}.net"
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return check(Library().open(f"{next(iter(files))}.net")).diagnostics

    return run


def brief(diagnostics):
    return [(d.file, d.line, d.code) for d in diagnostics]


def test_imports_are_relative_to_the_importing_file(checked):
    found = checked(
        main=f'import "lib/a.net" import "lib/b.net" import "lib/../lib/a.net" {NET}',
        lib__a='import "b.net" const width = 2 * half',
        lib__b="const half = 3",
    )
    assert found == []
    assert repr(load("main.net:n").outputs["y"]) == "[N, 6]"


def test_a_file_hides_its_imports_and_they_hide_the_builtins(checked):
    assert (
        checked(main=f'import "a.net" const width = 3 {NET}', a="const width = 0 block relu = dense(2)") == []
    )
    assert load("main.net").weights["relu1.dense1.weight"].shape == (2, 3)


def test_a_net_of_the_zoo_takes_a_new_head(checked):
    text = 'import "zoo:lenet" net n { input x: [N, 1, 28, 28] output y = x -> lenet5(20) -> dense(2) }'
    assert checked(main=text) == []
    assert list(load("main.net").weights)[::10] == ["lenet51.conv1.weight", "dense1.weight"]


@pytest.mark.parametrize(
    ("files", "expected", "words"),
    [
        ({"a": 'import "b.net"', "b": "const width = 1"}, ("main.net", 4, "unknown-name"), "not transitive"),
        (
            {"a": 'const width = 1\nimport "main.net"'},
            ("a.net", 2, "import-cycle"),
            "main.net -> a.net -> main",
        ),
        ({}, ("main.net", 1, "bad-import"), "there is no file a.net"),
        ({"a": "const width = = 1"}, ("a.net", 1, "syntax"), "expected a value"),
        ({"a": "const width = 1 / 0"}, ("a.net", 1, "bad-value"), "division by zero"),
        ({"a": "const width = nothing"}, ("a.net", 1, "unknown-name"), "`nothing`"),
    ],
)
def test_a_faulty_import_gives_one_error(checked, files, expected, words):
    found = checked(main=f'import "a.net"\n{NET}', **files)
    assert brief(found) == [expected]
    assert words in render_full(found)


def test_two_imports_may_not_define_one_name(checked):
    (error,) = checked(main=f'import "a.net" import "b.net" {NET}', a="const width = 1", b="const width = 2")
    assert error.message == "`width` is defined in both a.net and b.net"


@pytest.mark.skipif(os.name != "posix", reason="needs links and named pipes")
@pytest.mark.parametrize(
    "path",
    ["notes.txt", "link.net", "pipe.net", "folder.net", "loop.net", "zoo:../notes", "a\0.net", "a" * 900],
)
def test_a_spec_reads_only_net_files(checked, tmp_path, path):
    (tmp_path / "notes.txt").write_text("private words")
    (tmp_path / "link.net").symlink_to("notes.txt")
    (tmp_path / "loop.net").symlink_to("loop.net")
    (tmp_path / "folder.net").mkdir()
    os.mkfifo(tmp_path / "pipe.net")
    found = checked(main=f'import "{path}"')
    assert brief(found) == [("main.net", 1, "bad-import")]
    assert "private" not in render_full(found)


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + FAULTY,
        FAULTY.replace("\n", "\r\n"),
        FAULTY.replace("\n", "\r"),
        FAULTY.replace("  ", "\t\t"),
        FAULTY.rstrip(),
        FAULTY.replace("\n", " # caf\u00e9 \u7f51\u7edc \u2192 \u2028 \x0c \x85\n"),
        FAULTY + "# no final line break",
    ],
)
def test_a_file_as_saved_behaves_as_the_clean_one(checked, saved):
    (error,) = checked(**{"r\u00e9seau \u7f51": saved})
    assert (error.line, error.column, error.message) == (4, 35, "unknown name `rleu`")


@pytest.mark.parametrize(
    ("saved", "words"),
    [
        (FAULTY.encode("utf-16"), "UTF-16"),
        (FAULTY.encode("utf-16-le"), "UTF-16"),
        (FAULTY.encode("utf-16-be"), "UTF-16"),
        (b"const a = 1\n# caf\xe9", "not UTF-8: it holds the byte 0xe9\n  --> main.net:2:6"),
        ("const pad = \u201csame\u201d\nconst b = \u201ca\u201d", "a curly quote"),
        (NET.replace("->", "\u2192"), "a typographic arrow"),
        (NET.replace("->", "\u2013>"), "a typographic dash"),
        (NET.replace("  ", "\u00a0"), "a special space"),
        ("const gr\u00f6\u00dfe = 1", "names are ASCII"),
    ],
)
def test_a_foreign_encoding_or_character_is_named_once(checked, saved, words):
    found = checked(main=saved)
    assert len(found) == 1
    assert words in render_full(found)


@pytest.mark.parametrize(
    ("start", "columns"), [("\t", 4), ('const a = "\u7f51\u7edc" ', 17), ('const a = "e\u0301" ', 14)]
)
def test_the_underline_sits_below_its_word(start, columns):
    (error,) = diagnose(f"{start}const b = wrong")
    assert error.column == len(start) + 11
    assert f"   | {' ' * (columns + 10)}^^^^^" in render_full([error]).split("\n")


def test_a_spec_cannot_drive_the_terminal():
    text = 'net n { input x: [N] assert false, "\x1b[2J\u202e" output y = x }  # \x1b]0;title\x07'
    shown = render_full(diagnose(text, "\x1b[1m.net"))
    assert "assertion-failed" in shown
    assert all(line.isprintable() for line in shown.split("\n"))
