"""Masks the padding of a finished build, and limits its lengths."""

from netc.spec.checker.building.build import Build
from netc.spec.checker.building.ranges import input_ranges
from netc.spec.diagnostics.diagnostic import Problem
from netc.spec.ir.net import Range
from netc.spec.ir.primitives.leaves import Input
from netc.spec.padding.analysis import Analysis
from netc.spec.padding.axes import LENGTH, Length, Place
from netc.spec.padding.masking import Masking


def mask_padding(build: Build) -> dict[str, str]:
    """Swaps the build's values for masked ones. Gives `CheckedNet.padded`."""
    results = [*build.outputs.values(), *build.losses, *build.updates.values()]
    analysis = Analysis([*results, *build.inner_losses], build.declarations, build.spend)
    if _report(build, list(analysis.problems())):
        return {}
    masking = Masking(analysis, build.first_example, build.batch)
    masking.rewrite(results)
    for y in build.outputs.values():
        masking.clear(y)
    if _report(build, list(masking.problems(results))):
        return {}
    for source, sizes in analysis.longest.items():
        for size in sizes:
            limit = Range("", "length", analysis.shortest.get(source, 1), size)
            build.ranges += input_ranges(source, limit, build.sequences, build.spend)

    names = {Length(x, LENGTH): name for name, x in (build.inputs | build.targets).items()}
    padded = {
        name: names[padding.length]
        for name, x in (build.inputs | build.targets | build.outputs).items()
        for padding in analysis.of(x)
        if padding.length in names and x.rank > 1 and padding.steps == Place(1, x.shape[1])
    }
    new = masking.new
    build.outputs = {name: new[y] for name, y in build.outputs.items()}
    build.losses = [new[loss] for loss in build.losses]
    build.updates = {name: new[value] for name, value in build.updates.items()}
    in_steps = {old: x for old, x in new.items() if not (isinstance(old.op, Input) and old.op.name)}
    for step in build.root.walk():
        step.inputs, step.outputs = ([in_steps.get(x, x) for x in xs] for xs in (step.inputs, step.outputs))
    build.root.outputs = list(build.outputs.values())
    return padded


def _report(build: Build, problems: list[Problem]) -> bool:
    for problem in problems:
        build.report(problem, build.root.span)
    return bool(problems)
