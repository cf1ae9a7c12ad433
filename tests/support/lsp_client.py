"""An editor's side of the protocol: pygls's client, talking to `netc lsp` over standard input and output."""

import asyncio
import sys
from collections import defaultdict

from lsprotocol import types as lsp
from pygls.lsp.client import LanguageClient


class Editor:
    def __init__(self):
        self._loop = asyncio.new_event_loop()
        self._client = LanguageClient("test", "1")
        self._published = defaultdict(asyncio.Queue)
        self._texts = {}
        self._version = 0

        @self._client.feature(lsp.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
        def published(params):
            self._published[params.uri].put_nowait(params)

        self._wait(self._client.start_io(sys.executable, "-m", "netc", "lsp"))
        self._wait(self._client.initialize_async(lsp.InitializeParams(lsp.ClientCapabilities())))
        self._client.initialized(lsp.InitializedParams())

    def _wait(self, work):
        return self._loop.run_until_complete(asyncio.wait_for(work, 30))

    def type(self, uri, text):
        """Opens or changes a document, and gives its diagnostics."""
        self._version += 1
        if uri in self._texts:
            document = lsp.VersionedTextDocumentIdentifier(self._version, uri)
            change = lsp.TextDocumentContentChangeWholeDocument(text)
            self._client.text_document_did_change(lsp.DidChangeTextDocumentParams(document, [change]))
        else:
            item = lsp.TextDocumentItem(uri, "netc", self._version, text)
            self._client.text_document_did_open(lsp.DidOpenTextDocumentParams(item))
        self._texts[uri] = text
        return self.diagnostics(uri, self._version)

    def close(self, uri):
        del self._texts[uri]
        self._client.text_document_did_close(lsp.DidCloseTextDocumentParams(lsp.TextDocumentIdentifier(uri)))
        return self.diagnostics(uri)

    def diagnostics(self, uri, version=None):
        while True:
            params = self._wait(self._published[uri].get())
            if version in (None, params.version):
                return list(params.diagnostics)

    def ask(self, request, params, uri, **fields):
        method = getattr(self._client, f"text_document_{request}_async")
        return self._wait(method(params(text_document=lsp.TextDocumentIdentifier(uri), **fields)))

    def hints(self, uri):
        whole = lsp.Range(lsp.Position(0, 0), lsp.Position(10**6, 0))
        return self.ask("inlay_hint", lsp.InlayHintParams, uri, range=whole)

    def after(self, uri, text):
        """The position just after the first occurrence of `text`."""
        whole = self._texts[uri]
        lines = whole[: whole.index(text) + len(text)].split("\n")
        return lsp.Position(len(lines) - 1, len(lines[-1].encode("utf-16-le")) // 2)

    def quit(self):
        async def stop():
            await self._client.shutdown_async(None)
            self._client.exit(None)
            await self._client.stop()

        self._wait(stop())
        self._loop.close()
