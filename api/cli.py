"""The command line. Only the chosen command's module is imported, so each starts as fast as it can.

A command's module has `add_arguments(parser)` and `run(args) -> int`; its docstring is its `--help`.
"""

import argparse
import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from keyword import iskeyword
from types import ModuleType

from netc.spec.support.errors import NetcError
from netc.spec.support.options import OptionError, worded_as_flags
from netc.spec.support.pauses import without_collection

COMMANDS = {
    "check": "check the shapes of every net in files and folders",
    "compile": "write a net, its gradients or its training step as ONNX",
    "import": "turn an ONNX file into a spec and its weights",
    "init": "write a net's initial weights",
    "run": "run a net or an ONNX file on photos or arrays",
    "train": "train a net",
    "eval": "measure loss and accuracy on a data set",
    "preview": "write a sheet of augmented samples",
    "summary": "show shapes, parameters and cost by block",
    "profile": "show where a net spends its time",
    "draw": "draw a net",
    "diff": "compare two nets",
    "fmt": "format specs",
    "explain": "explain a diagnostic's code",
    "zoo": "list or show the nets that ship with netc",
    "lsp": "serve an editor over the Language Server Protocol",
}


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print("netc", version("netc"))
        parser.exit()


def main(argv: Sequence[str] | None = None) -> int:
    # Python gives None for a stream that the caller closed.
    for stream in ("stdout", "stderr"):
        if getattr(sys, stream) is None:
            setattr(sys, stream, open(os.devnull, "w"))  # noqa: SIM115 (open until the end)
    # A class name or path may hold letters that the locale lacks, as in a pipe on Windows.
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding.lower() != "utf-8":
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with worded_as_flags():
            return _run(argv)
    except KeyboardInterrupt:
        return 130


def _run(argv: Sequence[str] | None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if not words or words[0] not in COMMANDS:
        _overview().parse_args(words)
    # Pydantic would search every installed package for plugins, and the collector every imported object.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    with without_collection():
        command = command_module(words[0])
    if argv is None:
        gc.freeze()
    parser = argparse.ArgumentParser(
        f"netc {words[0]}", description=command.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    command.add_arguments(parser)
    try:
        status: int = command.run(parser.parse_intermixed_args(words[1:]))
        sys.stdout.flush()
        return status
    except OptionError as error:
        parser.error(str(error))
    except NetcError as error:
        _report(error)
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough.
        _settle_output()
        return 141
    except OSError as error:
        _settle_output()
        reason = error.strerror.lower() if error.strerror else str(error)
        _report(NetcError(f"{error.filename}: {reason}" if error.filename else reason))
    except MemoryError:
        _report(NetcError("the machine ran out of memory"))
    return 1


def command_module(name: str) -> ModuleType:
    return import_module(f"netc.commands.{name}_" if iskeyword(name) else f"netc.commands.{name}")


def _settle_output() -> None:
    """Drops what standard output cannot take. Python would try again on exit, and print a traceback."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _overview() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "netc",
        description="A compiler for neural networks.",
        epilog="example: netc compile zoo:lenet5 -o lenet5.onnx",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, purpose in COMMANDS.items():
        commands.add_parser(name, help=purpose)
    return parser


def _report(error: NetcError) -> None:
    from netc.spec.diagnostics.diagnostic import SpecError
    from netc.spec.diagnostics.render import printable, render_full
    from netc.terminal import wants_color

    if isinstance(error, SpecError):
        print(render_full(error.diagnostics, wants_color(sys.stderr)), file=sys.stderr)
    else:
        print("error:", "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)
