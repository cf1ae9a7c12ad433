"""Makes inner layers a net's outputs, for embeddings and for debugging. What follows them is cut off."""

from collections.abc import Sequence
from dataclasses import replace

from netc.spec.diagnostics.suggest import did_you_mean
from netc.spec.ir.graph import Value, trace
from netc.spec.ir.net import CheckedNet
from netc.spec.ir.primitives.scan import all_nodes
from netc.spec.ir.task import Task, class_axis
from netc.spec.support.errors import NetcError
from netc.spec.support.options import option


def with_outputs(net: CheckedNet, names: Sequence[str]) -> CheckedNet:
    """Each name is an output of the net, or a layer or block as `netc summary` shows it."""
    outputs: dict[str, Value] = {}
    for name in names:
        values = _results(net, name)
        outputs |= {name if len(values) == 1 else f"{name}.{at}": value for at, value in enumerate(values)}
    read = {value for node in all_nodes(trace(outputs.values())) for value in node.outputs}
    if target := next((name for name, value in net.targets.items() if value in read), None):
        raise NetcError(
            f"{option('output')} cannot give a part of the loss, which reads the target `{target}`"
        )
    first, y = next(iter(outputs.items()))
    return replace(
        net,
        targets={},
        outputs=outputs,
        loss=None,
        weights={name: value for name, value in net.weights.items() if value in read},
        spare_weights=[
            *net.spare_weights,
            *[name for name, value in net.weights.items() if value not in read],
        ],
        updates={name: value for name, value in net.updates.items() if net.weights[name] in read},
        task=net.task if net.task.output in outputs else Task("values", first, class_axis(y.shape)),
        rebuild=lambda settings: with_outputs(net.rebuild(settings), names),
    )


def _results(net: CheckedNet, name: str) -> list[Value]:
    if name in net.outputs:
        return [net.outputs[name]]
    steps = [step for step in net.root.walk() if step.kind not in ("operator", "input") and step.path]
    # A block comes before the layers inside it, which may have its path too.
    step = next((step for step in steps if step.path == name), None)
    if step is None:
        known = [*net.outputs, *[step.path for step in steps]]
        raise NetcError(
            f"{net.name} has no layer `{name}`", did_you_mean(name, known) or "`netc summary` lists them"
        )
    outer = step.parent
    while outer and outer.kind != "layer":
        outer = outer.parent
    if outer:
        raise NetcError(
            f"`{name}` is inside the cell of `{outer.path}`, so it has a result for each step",
            f"ask for {outer.path}",
        )
    return step.outputs
