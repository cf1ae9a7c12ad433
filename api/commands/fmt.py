"""Format specs in place, keeping their comments and meaning. A file that does not parse is left alone.

examples:
  netc fmt nets/
  netc fmt --check --diff .
  netc fmt - < lenet5.net
"""

import argparse
import difflib
import sys
from pathlib import Path

from netc.commands.spec_files import find_specs
from netc.editor.formatter import format_source
from netc.spec.diagnostics import limits
from netc.spec.diagnostics.diagnostic import SpecError
from netc.spec.diagnostics.render import printable, render_full
from netc.spec.diagnostics.source import Source
from netc.spec.modules import decode_source, read_source
from netc.spec.support.files import atomic
from netc.spec.support.options import OptionError
from netc.terminal import wants_color
from netc.views.text import counted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", metavar="PATH", nargs="*", help="files and folders (default: .), or - for standard input"
    )
    parser.add_argument("--check", action="store_true", help="write nothing; fail if a file would change")
    parser.add_argument("--diff", action="store_true", help="as --check, and show the changes")


def run(args: argparse.Namespace) -> int:
    if "-" in args.paths:
        if len(args.paths) > 1:
            raise OptionError("- stands for standard input, and takes no other path beside it")
        source = decode_source(sys.stdin.buffer.read(limits.FILE_BYTES + 1), "<stdin>")
        if args.check or args.diff:
            return int(_report(source, format_source(source), args.diff))
        sys.stdout.buffer.write(format_source(source).encode())
        return 0
    specs = find_specs(args.paths or ["."])
    changed = faulty = 0
    for spec in specs:
        try:
            changed += _format_file(spec, args)
        except SpecError as error:
            print(render_full(error.diagnostics, wants_color(sys.stderr)), end="\n\n", file=sys.stderr)
            faulty += 1
    dry = args.check or args.diff
    tally = f"{changed} of {counted(len(specs), 'file')} {'would change' if dry else 'changed'}"
    print(tally + (f"; {faulty} could not be formatted" if faulty else ""), file=sys.stderr)
    return int(bool(faulty or (dry and changed)))


def _format_file(spec: str, args: argparse.Namespace) -> bool:
    path = Path(spec)
    source = read_source(path, spec)
    text = format_source(source)
    if args.check or args.diff:
        return _report(source, text, args.diff)
    if text != source.text:
        # A checkout on Windows keeps its line ends.
        newline = "\r\n" if b"\r\n" in path.read_bytes() else "\n"
        with atomic(path) as partial:
            partial.write_text(text, encoding="utf-8", newline=newline)
    return text != source.text


def _report(source: Source, text: str, diff: bool) -> bool:
    """Says whether, or how, the file would change."""
    if diff:
        for line in difflib.unified_diff(
            source.lines, text.split("\n"), source.name, source.name, lineterm=""
        ):
            print("\t".join(map(printable, line.split("\t"))))
    elif text != source.text:
        print("would change", printable(source.name))
    return text != source.text
