"""The language server: the protocol's messages, answered from an Analysis."""

import asyncio
import gc
import re
from bisect import bisect_left
from importlib.metadata import version
from pathlib import Path
from typing import Any

from lsprotocol import types as lsp
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path
from pygls.workspace import TextDocument

from netc.editor.analysis import Analysis, signature
from netc.editor.completion import Context
from netc.editor.formatter import format_source
from netc.spec.diagnostics.diagnostic import Diagnostic, SpecError
from netc.spec.diagnostics.source import Source, Span
from netc.spec.modules import Library
from netc.spec.syntax import ast

# Edits that wait in the pipe arrive within this time, and are answered by one check.
_SETTLE_SECONDS = 0.002
_IDLE_SECONDS = 0.05
_KINDS = {
    "setting": lsp.CompletionItemKind.Property,
    "variable": lsp.CompletionItemKind.Variable,
    "definition": lsp.CompletionItemKind.Class,
    "layer": lsp.CompletionItemKind.Function,
    "function": lsp.CompletionItemKind.Function,
    "keyword": lsp.CompletionItemKind.Keyword,
}
_SYMBOLS = {"const": lsp.SymbolKind.Constant, "block": lsp.SymbolKind.Function, "net": lsp.SymbolKind.Class}


class Server(LanguageServer):
    def __init__(self) -> None:
        super().__init__("netc", version("netc"), lsp.TextDocumentSyncKind.Full)
        self._analyses: dict[str, Analysis] = {}
        # What each file could use when it last parsed, for completion in the midst of an edit.
        self._definitions: dict[str, dict[str, ast.Definition]] = {}
        self._stale: dict[str, None] = {}
        self._timer: asyncio.TimerHandle | None = None

    def source(self, uri: str) -> Source:
        return Source(uri, self.workspace.get_text_document(uri).source)

    def _documents(self) -> dict[str, TextDocument]:
        """The open documents, by the editor's own spelling of their addresses."""
        return {document.uri: document for document in self.workspace.text_documents.values()}

    def analysis(self, uri: str) -> Analysis:
        if uri not in self._analyses:
            documents = self._documents()
            library = Library({path: text.source for key, text in documents.items() if (path := _path(key))})
            path = _path(uri)
            if path and path.suffix.lower() == ".net":
                module = library.open(str(path))
            else:
                module = library.add(self.source(uri), path.parent if path else Path.cwd())
            self._analyses[uri] = Analysis(module)
            if module.file:
                files = [visible.file for visible in (*module.imports, module) if visible.file]
                self._definitions[uri] = {item.name.text: item for file in files for item in file.definitions}
        return self._analyses[uri]

    def changed(self, uri: str) -> None:
        """Forgets what depended on a file, and soon checks that again."""
        path = _path(uri)
        for other, analysis in list(self._analyses.items()):
            imports_it = any(module.path == path for module in analysis.modules.values())
            # A missing import may just have been written.
            if other == uri or (path and (imports_it or analysis.module.diagnostics)):
                del self._analyses[other]
                self._stale[other] = None
        self._stale = {uri: None} | self._stale
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(_SETTLE_SECONDS, self._publish)

    def _publish(self) -> None:
        stale, self._stale = self._stale, {}
        for uri in stale:
            document = self._documents().get(uri)
            shown = []
            if document:
                analysis = self.analysis(uri)
                shown = [self._diagnostic(uri, found) for found in analysis.findings.diagnostics]
            else:
                self._definitions.pop(uri, None)
            edit = document.version if document else None
            self.text_document_publish_diagnostics(lsp.PublishDiagnosticsParams(uri, shown, edit))
        # Graphs are full of cycles. Freeing old ones between keystrokes spares an answer a long pause.
        self._timer = asyncio.get_running_loop().call_later(_IDLE_SECONDS, gc.collect)

    def _diagnostic(self, uri: str, diagnostic: Diagnostic) -> lsp.Diagnostic:
        place = self.analysis(uri).place(diagnostic)
        labels = diagnostic.labels + [(diagnostic.span, "found here")] * (place != diagnostic.span)
        lines = [diagnostic.message, *diagnostic.notes] + [f"help: {diagnostic.help}"] * bool(diagnostic.help)
        return lsp.Diagnostic(
            self.range(place),
            "\n".join(lines),
            lsp.DiagnosticSeverity[diagnostic.severity.capitalize()],
            diagnostic.code,
            source="netc",
            related_information=[
                lsp.DiagnosticRelatedInformation(self.location(uri, span), text) for span, text in labels
            ],
        )

    def context(self, uri: str, position: lsp.Position) -> Context:
        source = self.analysis(uri).source
        return Context(source.text[: self.offset(source, position)], self._definitions.get(uri, {}))

    # pygls's own conversions also end lines at form feeds and the like, which editors do not.
    def position(self, source: Source, offset: int) -> lsp.Position:
        line, column = source.position(offset)
        return lsp.Position(line - 1, self._units(source.lines[line - 1][: column - 1]))

    def offset(self, source: Source, position: lsp.Position) -> int:
        if position.line >= len(source.lines):
            return len(source.text)
        line = source.lines[position.line]
        column = bisect_left(range(len(line)), position.character, key=lambda end: self._units(line[:end]))
        return sum(len(before) + 1 for before in source.lines[: position.line]) + column

    def _units(self, text: str) -> int:
        return len(text) if text.isascii() else int(self.workspace.position_codec.client_num_units(text))

    def range(self, span: Span) -> lsp.Range:
        return lsp.Range(self.position(span.source, span.start), self.position(span.source, span.end))

    def location(self, uri: str, span: Span) -> lsp.Location:
        analysis = self.analysis(uri)
        module = analysis.modules.get(span.source)
        elsewhere = module.path if module and module is not analysis.module else None
        return lsp.Location(elsewhere.as_uri() if elsewhere else uri, self.range(span))


def _path(uri: str) -> Path | None:
    path = to_fs_path(uri) if uri.startswith("file:") else None
    return Path(path).resolve() if path else None


def _markdown(text: str) -> lsp.MarkupContent:
    return lsp.MarkupContent(lsp.MarkupKind.Markdown, text)


server = Server()


@server.feature(lsp.TEXT_DOCUMENT_DID_OPEN)
@server.feature(lsp.TEXT_DOCUMENT_DID_CHANGE)
@server.feature(lsp.TEXT_DOCUMENT_DID_SAVE)
@server.feature(lsp.TEXT_DOCUMENT_DID_CLOSE)
def document_changed(params: Any) -> None:
    server.changed(params.text_document.uri)


@server.feature(lsp.WORKSPACE_DID_CHANGE_WATCHED_FILES)
def did_change_files(params: lsp.DidChangeWatchedFilesParams) -> None:
    for change in params.changes:
        server.changed(change.uri)


@server.feature(lsp.TEXT_DOCUMENT_INLAY_HINT)
def inlay_hints(params: lsp.InlayHintParams) -> list[lsp.InlayHint]:
    analysis = server.analysis(params.text_document.uri)
    source = analysis.source
    start, end = server.offset(source, params.range.start), server.offset(source, params.range.end)
    return [
        lsp.InlayHint(server.position(source, offset), text, lsp.InlayHintKind.Type, padding_left=True)
        for offset, text in analysis.shape_hints()
        if start <= offset <= end
    ]


@server.feature(lsp.TEXT_DOCUMENT_HOVER)
def hover(params: lsp.HoverParams) -> lsp.Hover | None:
    analysis = server.analysis(params.text_document.uri)
    source = analysis.source
    offset = server.offset(source, params.position)
    line_start = source.text.rfind("\n", 0, offset) + 1
    for match in re.compile(r'#.*|"[^"\n]*"|(\w+|[*/+@]+|-(?!>))|\n').finditer(source.text, line_start):
        if match.end() > offset:
            word = Span(source, *match.span())
            text = analysis.hover(word) if match[1] and word.start <= offset else ""
            return lsp.Hover(_markdown(text), server.range(word)) if text else None
    return None


@server.feature(lsp.TEXT_DOCUMENT_DEFINITION)
def definition(params: lsp.DefinitionParams) -> lsp.Location | None:
    uri = params.text_document.uri
    analysis = server.analysis(uri)
    binding = analysis.binding(server.offset(analysis.source, params.position))
    return server.location(uri, binding[1]) if binding else None


@server.feature(lsp.TEXT_DOCUMENT_COMPLETION, lsp.CompletionOptions(trigger_characters=["("]))
def completion(params: lsp.CompletionParams) -> list[lsp.CompletionItem]:
    suggestions = server.context(params.text_document.uri, params.position).suggestions()
    return [
        lsp.CompletionItem(
            text,
            kind=_KINDS[kind],
            detail=detail,
            documentation=_markdown(documentation) if documentation else None,
            insert_text=f"{text} = " if kind == "setting" else None,
            sort_text=f"{rank:04}",
        )
        for rank, (text, kind, detail, documentation) in enumerate(suggestions)
    ]


@server.feature(lsp.TEXT_DOCUMENT_SIGNATURE_HELP, lsp.SignatureHelpOptions(trigger_characters=["(", ","]))
def signature_help(params: lsp.SignatureHelpParams) -> lsp.SignatureHelp | None:
    call = server.context(params.text_document.uri, params.position).call()
    if call is None:
        return None
    callee, active = call
    places = [re.search(rf"(?:\(|, )({name})\b", callee.signature) for name in callee.settings]
    parameters = [lsp.ParameterInformation(place.span(1) if place else "") for place in places]
    return lsp.SignatureHelp([lsp.SignatureInformation(callee.signature, None, parameters)], 0, active)


@server.feature(lsp.TEXT_DOCUMENT_DOCUMENT_SYMBOL)
def symbols(params: lsp.DocumentSymbolParams) -> list[lsp.DocumentSymbol]:
    file = server.analysis(params.text_document.uri).module.file
    return [
        lsp.DocumentSymbol(
            item.name.text,
            _SYMBOLS[item.kind],
            server.range(item.span),
            server.range(item.name.span),
            signature(item),
        )
        for item in (file.definitions if file else ())
    ]


@server.feature(lsp.TEXT_DOCUMENT_FORMATTING)
def formatting(params: lsp.DocumentFormattingParams) -> list[lsp.TextEdit] | None:
    source = server.source(params.text_document.uri)
    try:
        text = format_source(source)
    except SpecError:
        return None
    whole = lsp.Range(lsp.Position(0, 0), lsp.Position(len(source.lines), 0))
    return [lsp.TextEdit(whole, text)] if text != source.text else []
