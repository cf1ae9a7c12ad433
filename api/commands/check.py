"""Check every net in files and folders. Folders are searched as git would: ignored files are skipped.

A comment such as `# netc: ignore[unused-result]` silences that warning on its line.

examples:
  netc check zoo:resnet50
  netc check nets/ --strict --format github
  netc check resnet.net:resnet18 --max-parameters 12M --weights model.safetensors
"""

import argparse
import os
import re
import sys
import time
from collections.abc import Iterable

from netc.commands.check_files import Outcome, check_specs
from netc.commands.spec_files import find_specs
from netc.commands.spec_options import add_settings
from netc.commands.weight_options import add_checkpoint, add_normalize, check_checkpoint_options
from netc.spec.diagnostics.diagnostic import Diagnostic
from netc.spec.diagnostics.render import printable, render_concise, render_full
from netc.spec.support.errors import NetcError
from netc.spec.support.options import OptionError
from netc.terminal import wants_color
from netc.views.text import counted

_POLL_SECONDS = 0.25
_WATCHING = "watching for changes; Ctrl+C stops"
_UNITS = {"": 0, "k": 3, "m": 6, "g": 9, "b": 9, "t": 12}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", metavar="PATH", nargs="*", help="a folder, file.net, file.net:NET or zoo:NET (default: .)"
    )
    parser.add_argument("--format", choices=["full", "concise", "json", "github", "sarif"], default="full")
    parser.add_argument("--strict", action="store_true", help="fail on warnings too")
    parser.add_argument("--watch", action="store_true", help="check again whenever a file changes")
    add_settings(parser)
    parser.add_argument("--max-parameters", metavar="N", type=_amount, help="fail a larger net: 25M")
    parser.add_argument(
        "--max-macs",
        metavar="N",
        type=_amount,
        help="fail a net with more multiply-adds for one example: 4.1G",
    )
    add_checkpoint(parser)
    add_normalize(parser)


def run(args: argparse.Namespace) -> int:
    args.paths = args.paths or ["."]
    check_checkpoint_options(args)
    if args.watch:
        _watch(args)
    return _report(check_specs(find_specs(args.paths), args), args)


def _report(outcome: Outcome, args: argparse.Namespace) -> int:
    diagnostics = outcome.diagnostics
    if text := _render(diagnostics, args.format):
        print(text, end="\n\n" if args.format == "full" else "\n", flush=True)
    errors = sum(diagnostic.severity == "error" for diagnostic in diagnostics)
    warnings = len(diagnostics) - errors
    found = [counted(number, noun) for number, noun in ((errors, "error"), (warnings, "warning")) if number]
    if args.format in ("full", "concise", "github"):
        scope = f"{counted(outcome.nets, 'net')} in {counted(outcome.files, 'file')}"
        print(f"checked {scope}: {' and '.join(found) or 'no problems'}", file=sys.stderr)
    if diagnostics and args.format == "full":
        print(f"for an example and its fix, run `netc explain {diagnostics[0].code}`", file=sys.stderr)
    return int(bool(errors or (warnings and args.strict)))


def _render(diagnostics: list[Diagnostic], format: str) -> str:
    if format in ("full", "concise"):
        return (render_full if format == "full" else render_concise)(diagnostics, wants_color(sys.stdout))
    from netc.views.findings import render_github, render_json, render_sarif

    return {"json": render_json, "github": render_github, "sarif": render_sarif}[format](diagnostics)


def _watch(args: argparse.Namespace) -> None:
    """Polls until interrupted, which works on every file system and with editors that replace files."""
    seen: object = None
    shown_failure = None
    watched: set[str] = {args.weights} if args.weights else set()
    while True:
        try:
            specs = find_specs(args.paths)
            # Files are stamped before they are read, so that a change during the check is not missed.
            stamps = _stamps([*specs, *watched])
            if stamps != seen:
                seen, shown_failure = stamps, None
                outcome = check_specs(specs, args)
                if not outcome.read <= stamps.keys():
                    watched |= outcome.read
                    continue
                _clear_screen()
                _report(outcome, args)
                print(_WATCHING, file=sys.stderr)
        except (OptionError, BrokenPipeError):
            raise
        except (NetcError, OSError) as error:
            if str(error) != shown_failure:
                shown_failure = str(error)
                _clear_screen()
                print(*map(printable, f"error: {error}".split("\n")), _WATCHING, sep="\n", file=sys.stderr)
        time.sleep(_POLL_SECONDS)


def _clear_screen() -> None:
    if wants_color(sys.stdout):
        print("\x1b[2J\x1b[H", end="", flush=True)


def _stamps(paths: Iterable[str]) -> dict[str, object]:
    stamps: dict[str, object] = {}
    for path in paths:
        try:
            status = os.stat(path)
            stamps[path] = status.st_mtime_ns, status.st_size, status.st_ino
        except (OSError, ValueError):
            stamps[path] = None
    return stamps


def _amount(text: str) -> int:
    from decimal import Decimal

    match = re.fullmatch(r"(\d{1,3}(?:,\d{3})+|[\d_]*\d(?:\.\d+)?(?:e\d\d?)?)([kmgbt]?)", text.lower())
    if match is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number such as 250000, 25M or 4.1G")
    return int(Decimal(match[1].replace(",", "")).scaleb(_UNITS[match[2]]))
