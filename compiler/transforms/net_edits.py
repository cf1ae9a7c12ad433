"""Makes one checked net from another, without its spec."""

from collections.abc import Mapping
from dataclasses import replace

from netc.spec.ir.graph import Value, replay, trace
from netc.spec.ir.net import CheckedNet


def results_of(net: CheckedNet) -> list[Value]:
    """All that training or inference computes."""
    return [*net.outputs.values(), *filter(None, [net.loss]), *net.updates.values()]


def replace_values(net: CheckedNet, replaced: Mapping[Value, Value]) -> tuple[CheckedNet, dict[Value, Value]]:
    """The net with some values swapped for others of their type, and what became of each of its values.

    Its steps still describe the first net.
    """
    new = dict(replaced)
    replay(trace(results_of(net), new), new)
    edited = replace(
        net,
        outputs={name: new[value] for name, value in net.outputs.items()},
        loss=net.loss and new[net.loss],
        updates={name: new[value] for name, value in net.updates.items()},
    )
    return edited, new
