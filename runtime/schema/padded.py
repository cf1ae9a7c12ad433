"""Finds which of a net's inputs and targets are padded sequences, and which input holds their lengths."""

from collections import defaultdict

from netc.spec.ir.graph import Value
from netc.spec.ir.net import CheckedNet, Step


def padded_arrays(net: CheckedNet) -> dict[str, str]:
    """`{"words": "lengths", "tags": "lengths"}`: all that runs step for step with a padded sequence.

    Equal sizes do not tell: a decoder's targets may be as long as the encoder's input, and not be padded.
    """
    lengths = {net.inputs[r.name]: r.name for r in net.ranges if r.role == "length" and r.name in net.inputs}
    if not lengths:
        return {}
    touching: dict[Value, list[Step]] = defaultdict(list)
    found: dict[Value, str] = {}
    for step in net.root.walk():
        if step.kind in ("layer", "operator"):
            for value in step.inputs + step.outputs:
                touching[value].append(step)
    for value, name in lengths.items():
        for step in touching[value]:
            # In `[query, memory, lengths] -> attention`, the lengths are those of the memory.
            if at := step.inputs.index(value) if value in step.inputs else 0:
                found.setdefault(step.inputs[at - 1], name)
    pending = list(found)
    while pending:
        value = pending.pop()
        for step in touching[value]:
            # A final state [N, units] is no sequence, even where there are as many units as steps.
            least = 3 if any(other in lengths for other in step.inputs) else 2
            for other in step.inputs + step.outputs:
                if other not in found and other.rank >= least and other.shape[:2] == value.shape[:2]:
                    found[other] = found[value]
                    pending.append(other)
    return {name: found[value] for name, value in (net.inputs | net.targets).items() if value in found}
