import pytest

pytest.importorskip("pygls")

from lsp_client import Editor
from lsprotocol import types as lsp
from small_specs import FAULTY, GOOD, net

BLOCK = "# Two layers.\nblock hidden(units, rate = 0.1) = dense(units) -> dropout(rate)\n"


@pytest.fixture(scope="module")
def editor():
    editor = Editor()
    yield editor
    editor.quit()


@pytest.fixture
def uri(tmp_path):
    return (tmp_path / "my r\u00e9seau.net").as_uri()


def hover(editor, uri, before):
    result = editor.ask("hover", lsp.HoverParams, uri, position=editor.after(uri, before))
    return result and result.contents.value


def completions(editor, uri, before):
    return [
        item.label
        for item in editor.ask("completion", lsp.CompletionParams, uri, position=editor.after(uri, before))
    ]


def test_diagnostics_follow_typing(editor, uri):
    assert editor.type(uri, GOOD) == []
    [found] = editor.type(uri, FAULTY)
    assert (found.code, found.range) == ("unknown-name", lsp.Range(lsp.Position(2, 18), lsp.Position(2, 24)))
    assert "did you mean `dense`?" in found.message
    assert [found.code for found in editor.type(uri, GOOD[:-8])] == ["syntax"]
    assert editor.close(uri) == []


def test_places_count_as_editors_do(editor, uri):
    text = "# \f \u2028\n" + net('assert true, "\U0001f600" output y = x -> linear(4)')
    [found] = editor.type(uri, text.replace("\n", "\r\n"))
    assert found.range.start == editor.after(uri, "x -> ")
    assert completions(editor, uri, "linear(")


def test_a_buffer_without_a_file_is_checked(editor):
    assert [found.code for found in editor.type("untitled:Untitled-1", FAULTY)] == ["unknown-name"]


def test_unsaved_imports_count_and_their_faults_show_in_the_importer(editor, uri, tmp_path):
    blocks = (tmp_path / "blocks.net").as_uri()
    editor.type(blocks, BLOCK)
    assert editor.type(uri, 'import "blocks.net"\n' + net("output y = x -> hidden(4)")) == []
    editor.type(blocks, BLOCK.replace("dense(units)", "conv(units, 3)"))
    [found] = editor.diagnostics(uri)
    assert (found.code, found.range.start) == ("wrong-rank", editor.after(uri, "x -> "))
    assert blocks in [related.location.uri for related in found.related_information]


def test_each_step_shows_its_shape(editor, uri):
    editor.type(uri, BLOCK + net("output y = x -> a: dense(6) -> hidden(4) -> hidden(2)"))
    expected = {"dense(units)": "[N, 4] \u2026", "dropout(rate)": "[N, 4] \u2026", "dense(6)": "[N, 6]"}
    expected |= {"hidden(4)": "[N, 4]", "hidden(2)": "[N, 2]"}
    hints = [(hint.position, hint.label) for hint in editor.hints(uri)]
    assert hints == [(editor.after(uri, text), shape) for text, shape in expected.items()]


def test_shapes_show_up_to_an_error(editor, uri):
    editor.type(uri, net("output y = x -> dense(6) -> conv(1, 1)"))
    assert [hint.label for hint in editor.hints(uri)] == ["[N, 6]"]


def test_hover(editor, uri):
    editor.type(uri, BLOCK + net("h = x -> hidden(4)  # dense", "output y = h -> dense(2)"))
    assert "dense(units" in hover(editor, uri, "h -> de")
    assert "[N, 4] -> [N, 2]" in hover(editor, uri, "h -> de")
    assert "# Two layers.\nblock hidden(units, rate = 0.1)" in hover(editor, uri, "x -> hid")
    assert "h: [N, 4]" in hover(editor, uri, "y = ")
    assert "46 parameters" in hover(editor, uri, "net sm")
    assert hover(editor, uri, "# de") is None


def test_completion_works_while_the_file_does_not_parse(editor, uri):
    editor.type(uri, BLOCK + GOOD)
    editor.type(uri, BLOCK + net("early = x -> hidden(4, ) -> conv(8, stride = 2, pa", "output y = x -> "))
    assert completions(editor, uri, "hidden(4, ")[0] == "rate"
    settings = completions(editor, uri, "2, pa")
    assert {"kernel", "pad", "groups"} < set(settings)
    assert not {"filters", "stride"} & set(settings)
    assert {"relu", "conv", "hidden", "early", "x"} < set(completions(editor, uri, "y = x -> "))
    assert completions(editor, uri, "# Two") == []
    help = editor.ask("signature_help", lsp.SignatureHelpParams, uri, position=editor.after(uri, "stride = "))
    [signature] = help.signatures
    assert signature.label[slice(*signature.parameters[help.active_parameter].label)] == "stride"


def test_go_to_definition(editor, uri):
    editor.type(
        uri,
        'import "zoo:resnet"\n'
        + net("h = x -> bottleneck(4, 1)", "output y = h -> relu", input="[N, 3, 8, 8]"),
    )

    def target(before):
        return editor.ask("definition", lsp.DefinitionParams, uri, position=editor.after(uri, before))

    assert (target("y = ").uri, target("y = ").range.start) == (uri, lsp.Position(3, 2))
    assert target("x -> bott").uri.endswith("/resnet.net")
    assert target('import "z').uri.endswith("/resnet.net")
    assert target("h -> re") is None


def test_formatting_and_outline(editor, uri):
    def edits():
        return editor.ask(
            "formatting", lsp.DocumentFormattingParams, uri, options=lsp.FormattingOptions(2, True)
        )

    editor.type(uri, GOOD.replace(" -> ", "->"))
    assert [edit.new_text for edit in edits()] == [GOOD]
    assert [symbol.name for symbol in editor.ask("document_symbol", lsp.DocumentSymbolParams, uri)] == [
        "small"
    ]
    editor.type(uri, "net {")
    assert not edits()
