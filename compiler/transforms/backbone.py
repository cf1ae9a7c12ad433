"""Cuts a net in two: a frozen backbone, whose features for an example never change, and the head that trains.

The cut lies after the last values that the inputs reach through frozen weights alone, with no random draw:

    image -> conv (frozen) -> relu -> global_avgpool  |  dropout -> dense -> loss
"""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from netc.compiler.parallel.data_parallel import outputs_split
from netc.compiler.passes.modes import with_statistics
from netc.compiler.transforms.net_edits import replace_values, results_of
from netc.spec.ir import dims
from netc.spec.ir.graph import Node, Value, trace
from netc.spec.ir.net import CheckedNet
from netc.spec.ir.primitives.elementwise import ByMode
from netc.spec.ir.primitives.leaves import Input, Weight
from netc.spec.ir.primitives.movement import concat, reshape, split
from netc.spec.ir.primitives.scan import Scan
from netc.spec.ir.task import Task

# The backbone's one output and the head's input: all the values that cross the cut, in one row per example.
FEATURES = "frozen/features"
# Storing a value and reading it back takes about as long as so many multiply-adds.
_MACS_PER_VALUE = 100


class BackboneSplit(NamedTuple):
    backbone: CheckedNet
    head: CheckedNet
    # The head's part of the multiply-adds.
    head_share: float


def split_backbone(net: CheckedNet, frozen: Collection[str]) -> BackboneSplit | None:
    """None if it does not pay. Only the net's batch may be symbolic."""
    if net.batch is None or net.symbols != [net.batch]:
        return None
    frozen, batch = with_statistics(net, frozen), dims.symbol(net.batch)
    net = replace(net, updates={name: new for name, new in net.updates.items() if name not in frozen})
    buffers = {name for name, new in net.updates.items() if new is net.weights[name]}
    crossing = _crossing(net, frozen | buffers)
    if not crossing:
        return None
    widths = [dims.product(value.shape[1:]) for value in crossing]
    rows = concat([reshape(x, (batch, width)) for x, width in zip(crossing, widths, strict=True)], 1)
    # Nothing of the head stays in it, so that nets with different heads share their cached features.
    backbone = replace(net, outputs={FEATURES: rows}, loss=None, updates={}, targets={})
    backbone = _trimmed(replace(backbone, task=Task("values", FEATURES)))
    work = _macs(backbone)
    if not outputs_split(backbone) or work < _MACS_PER_VALUE * dims.fixed(sum(widths), "a cost"):
        return None
    features = Input(FEATURES, "float32", rows.shape)()
    parts = {x: reshape(part, x.shape) for x, part in zip(crossing, split(features, widths, 1), strict=True)}
    head = _trimmed(replace(replace_values(net, parts)[0], inputs={FEATURES: features} | net.inputs))
    return BackboneSplit(backbone, head, _macs(head) / (work + _macs(head)))


def _crossing(net: CheckedNet, frozen: Collection[str]) -> list[Value]:
    """The last values that come from the inputs by frozen weights alone, and have a row for each example."""
    nodes, inputs = trace(results_of(net)), set(net.inputs.values())
    steady: set[Value] = set()
    from_data = set(inputs)
    for node in nodes:
        if node.output in inputs or (_is_deterministic(node, frozen) and steady.issuperset(node.inputs)):
            steady.update(node.outputs)
        if not from_data.isdisjoint(node.inputs):
            from_data.update(node.outputs)
    batch = next(iter(inputs)).shape[:1]
    storable = {
        x
        for x in steady & from_data - inputs
        if x.dtype == "float32" and x.shape[:1] == batch and all(isinstance(n, int) for n in x.shape[1:])
    }
    read = {*results_of(net), *[x for node in trace(results_of(net), storable) for x in node.inputs]}
    return [x for node in nodes for x in node.outputs if x in read and x in storable]


def _is_deterministic(node: Node, frozen: Collection[str]) -> bool:
    """Whether equal inputs give equal results at every step, and at inference. A scan may hide a dropout."""
    if isinstance(node.op, Weight):
        return node.op.name in frozen
    return not isinstance(node.op, Input | ByMode | Scan)


def _trimmed(net: CheckedNet) -> CheckedNet:
    """Without the inputs and weights that nothing reads."""
    read = {value for node in trace(results_of(net)) for value in node.outputs}
    inputs, weights = (
        {name: x for name, x in side.items() if x in read} for side in (net.inputs, net.weights)
    )
    names = inputs | net.targets | net.outputs
    ranges = [limits for limits in net.ranges if limits.name in names]
    padded = {name: lengths for name, lengths in net.padded.items() if lengths in inputs and name in names}
    return replace(net, inputs=inputs, weights=weights, ranges=ranges, padded=padded)


def _macs(net: CheckedNet) -> int:
    macs = sum(node.op.macs(node) for node in trace(results_of(net)))
    return dims.evaluate(macs, {net.batch or "": 1})
