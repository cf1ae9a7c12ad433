"""Warnings about a whole net: mistakes that would run without complaint."""

from netc.spec.checker.building.build import Build
from netc.spec.diagnostics.diagnostic import Problem
from netc.spec.ir.graph import Value


def unused_results(build: Build, used: set[Value]) -> None:
    """Warns at the end of each dead chain, and at a dead block rather than inside it."""
    read: set[Value] = set()
    for step in build.root.walk():
        if not step.children:
            read |= set(step.inputs).difference(step.outputs)
    pending = list(build.root.children)
    while pending:
        step = pending.pop()
        made = set(step.outputs).difference(step.inputs)
        if step.kind == "input" or not made or not used.isdisjoint(made):
            pending += step.children
        elif read.isdisjoint(made):
            message = f"nothing uses the result of `{step.title}`"
            build.report(
                Problem("unused-result", message, "feed it to an `output` or a `loss`, or remove it"),
                step.span,
            )


def untrained_weights(build: Build, for_outputs: set[Value], for_loss: set[Value]) -> None:
    names = [name for name, value in build.weights.items() if value in for_outputs and value not in for_loss]
    if names and build.losses:
        listed = ", ".join(f"`{name}`" for name in names[:3]) + (
            f" and {len(names) - 3} more" * (len(names) > 3)
        )
        help = "training leaves them as they are; add a loss on the output that uses them"
        build.report(
            Problem("untrained-weights", f"the loss never reaches {listed}", help),
            build.owners[names[0]].span,
        )
