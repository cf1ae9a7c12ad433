"""Explain a diagnostic's code, with a faulty example and its fix. Without a code, list them all.

example:
  netc explain shape-mismatch
"""

import argparse

from netc.spec.diagnostics.suggest import did_you_mean
from netc.spec.support.options import OptionError
from netc.views.explanations import explanations, reference_page
from netc.views.text import Table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("code", metavar="CODE", nargs="?", help="what stands in the brackets of error[...]")
    parser.add_argument("--all", action="store_true", help="explain every code")
    parser.add_argument("--format", choices=["text", "markdown"], default="text")


def run(args: argparse.Namespace) -> int:
    known = explanations()
    markdown = args.format == "markdown"
    if args.code and args.all:
        raise OptionError("give a code or --all, not both")
    if args.code:
        # `error[syntax]`, pasted whole, works too.
        code = args.code.lower().rstrip(":]").rpartition("[")[2]
        if code not in known:
            hint = did_you_mean(code, known) or "`netc explain` lists the codes"
            raise OptionError(f"no diagnostic has the code {args.code!r}", hint)
        print(known[code].markdown() if markdown else known[code].text())
    elif args.all:
        print(reference_page() if markdown else "\n\n\n".join(entry.text() for entry in known.values()))
    else:
        rows = [(entry.code, entry.severity, entry.title) for entry in known.values()]
        table = Table(("code", "severity", "meaning"), rows)
        print(table.markdown() if markdown else table.text())
    return 0
