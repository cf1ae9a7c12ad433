"""Serve an editor over the Language Server Protocol, on standard input and output. The editor starts it.

example, in Neovim's init.lua:
  vim.lsp.config("netc", { cmd = { "netc", "lsp" }, filetypes = { "netc" } })
"""

import argparse
import gc
import signal
from importlib.util import find_spec

from netc.spec.support.errors import NetcError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--stdio", action="store_true", help="the only transport; some editors pass this")


def run(args: argparse.Namespace) -> int:
    if find_spec("pygls") is None:
        raise NetcError("the language server needs pygls", 'install it: pip install "pygls>=2.0"')
    from netc.editor.server import server

    # The protocol's many classes never die, and each full collection among them would delay an answer.
    gc.freeze()
    # A thread waits on standard input, and KeyboardInterrupt would wait for that thread.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    server.start_io()
    return 0
