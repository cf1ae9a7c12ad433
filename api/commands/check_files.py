"""The work of `netc check`: each spec's diagnostics, with those about budgets and checkpoints."""

import argparse
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from netc.net import is_onnx
from netc.spec.diagnostics.diagnostic import Diagnostic, ordered
from netc.spec.diagnostics.source import Source
from netc.spec.ir.net import CheckedNet
from netc.spec.loader import check, split_spec
from netc.spec.modules import Library, Module
from netc.spec.support.errors import NetcError
from netc.spec.support.options import OptionError
from netc.spec.syntax.parser import lark

# The files of one task. They share a Library, so a common import is parsed once, and memory stays bounded.
_SHARE = 25


@dataclass
class Outcome:
    diagnostics: list[Diagnostic] = field(default_factory=list)
    nets: int = 0
    files: int = 0
    # The files that were read or looked for, imports included.
    read: set[str] = field(default_factory=set)
    # The names in `--set` that some net has.
    settings: set[str] = field(default_factory=set)


def check_specs(specs: Sequence[str], args: argparse.Namespace) -> Outcome:
    if args.weights and len(specs) > 1:
        raise OptionError(f"--weights is checked against one net, but {len(specs)} specs were found")
    shares = [specs[start : start + _SHARE] for start in range(0, len(specs), _SHARE)]
    outcomes = list(_spread(partial(_check_share, args=args), shares))
    diagnostics = [diagnostic for outcome in outcomes for diagnostic in outcome.diagnostics]
    unused = dict(args.settings).keys() - {name for outcome in outcomes for name in outcome.settings}
    if unused and all(diagnostic.severity == "warning" for diagnostic in diagnostics):
        raise NetcError(f"no net here has a setting or symbolic size `{min(unused)}`")
    return Outcome(
        ordered(diagnostics),
        sum(outcome.nets for outcome in outcomes),
        len({split_spec(spec)[0] for spec in specs}),
        {path for outcome in outcomes for path in outcome.read},
    )


def _spread(task: partial[Outcome], shares: Sequence[Sequence[str]]) -> Iterator[Outcome]:
    """Uses all cores where forking is safe; a fresh interpreter would cost more than it saves."""
    workers = min(len(shares), len(os.sched_getaffinity(0))) if sys.platform == "linux" else 1
    if workers < 2:
        yield from map(task, shares)
        return
    import multiprocessing
    import signal
    from concurrent.futures import ProcessPoolExecutor

    lark()  # Loaded once, for all workers.
    context = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(workers, context, signal.signal, (signal.SIGINT, signal.SIG_DFL)) as pool:
        yield from pool.map(task, shares)


def _check_share(specs: Sequence[str], args: argparse.Namespace) -> Outcome:
    library, outcome = Library(), Outcome()
    for spec in specs:
        where, only = split_spec(spec)
        outcome.read.add(where)
        module = _imported(where, library) if is_onnx(where) else library.open(where)
        findings = check(module, only, dict(args.settings))
        for other in module.with_imports():
            outcome.read |= {
                str(other.folder / line.path) for line in (other.file.imports if other.file else ())
            }
        outcome.settings |= {name for net in findings.nets for name in net.settings}
        outcome.diagnostics += findings.diagnostics
        outcome.nets += len(findings.roots)
        if args.max_parameters is not None or args.max_macs is not None:
            outcome.diagnostics += [found for net in findings.nets for found in _over_budget(net, args)]
        if args.weights and not any(found.severity == "error" for found in findings.diagnostics):
            outcome.diagnostics += _misfit(spec, findings.nets, args)
    return outcome


def _imported(path: str, library: Library) -> Module:
    """The spec that `netc import` would write."""
    from netc.runtime.importing.model import import_model

    return library.add(Source(path, import_model(path).text), Path.cwd())


def _over_budget(net: CheckedNet, args: argparse.Namespace) -> list[Diagnostic]:
    from netc.views.costs import Costs

    costs = Costs(net)
    faults, notes = [], []
    for what, figures, budget in [
        ("parameters", costs.parameters, args.max_parameters),
        (f"multiply-adds for {costs.assumption()}", costs.macs, args.max_macs),
    ]:
        total = figures[net.root]
        if budget is not None and total > budget:
            faults.append(f"{total:,} {what}, past the budget of {budget:,}")
            largest = sorted(net.root.children, key=figures.__getitem__, reverse=True)[:3]
            shares = [f"{s.path or s.title} {figures[s] / total:.0%}" for s in largest if figures[s]]
            notes += [f"the largest shares of the {what.split()[0]}: {', '.join(shares)}"] * bool(shares)
    if not faults:
        return []
    help = "`netc summary` shows the cost of each block"
    return [
        Diagnostic("over-budget", f"{net.name} has {', and '.join(faults)}", net.root.span, help, notes=notes)
    ]


def _misfit(spec: str, nets: Sequence[CheckedNet], args: argparse.Namespace) -> list[Diagnostic]:
    from netc.runtime.weights.loading import compare_header

    if len(nets) != 1:
        choices = ", ".join(net.name for net in nets)
        raise NetcError(
            f"--weights is checked against one net, but {spec} has {len(nets)}",
            f"add `:NET`, with one of {choices}" if nets else None,
        )
    net = nets[0]
    options = {name: getattr(args, name) for name in ("fresh", "rename", "drop", "normalize")}
    fit = compare_header(net, args.weights, **options, needed=net.inference_weights)
    message = f"{args.weights} does not fit {net.name}"
    return (
        []
        if fit.fits
        else [Diagnostic("weights-mismatch", message, net.root.span, fit.help, notes=fit.lines())]
    )
