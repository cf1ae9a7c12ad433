"""Finds the large values that each shard would compute from weights alone, such as transformed kernels.

One shard computes each of them for all, which saves the others its time and its memory. Equal computations
in the shards' graphs are found by value numbering, and each goes to the shard that has least to do so far.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from netc.compiler.parallel.collectives import AllGather
from netc.compiler.parallel.memory_planning import aligned
from netc.compiler.parallel.stages import Sharing, is_recomputed, read_as_is
from netc.compiler.passes.constant_folding import ConstantAnalysis
from netc.compiler.training.names import LOSS
from netc.spec.ir import dims
from netc.spec.ir.graph import Graph, Value, trace
from netc.spec.ir.primitives.movement import Broadcast
from netc.spec.ir.primitives.scan import Scan

# The elements of a value that is worth sharing, and of all those that are worth a stage of their own.
_LARGE, _WORTH_A_STAGE = 16_000, 1_000_000


class _Holder(NamedTuple):
    shard: int
    value: Value


def _room(value: Value) -> int:
    return aligned(dims.fixed(dims.product(value.shape), "shared work"), value.dtype)


def shared_work(graphs: Sequence[Graph], weights: Collection[str]) -> list[Sharing]:
    """What each shard shares, from their graphs. The inputs named in `weights` are the same for all."""
    numbers: dict[object, int] = {}
    holders: dict[int, list[_Holder]] = defaultdict(list)
    for shard, graph in enumerate(graphs):
        for value, number in _from_weights(graph, weights, numbers).items():
            holders[number].append(_Holder(shard, value))
    # Shards with unequal numbers of examples may have chosen different methods.
    common = [group for group in holders.values() if len({shard for shard, _ in group}) > 1]
    if (size := sum(_room(group[0].value) for group in common)) < _WORTH_A_STAGE:
        return [Sharing()] * len(graphs)
    loads = [0] * len(graphs)
    offsets: list[dict[Value, int]] = [{} for _ in graphs]
    made: list[list[Value]] = [[] for _ in graphs]
    for group in sorted(common, key=lambda group: -_room(group[0].value)):
        maker = min(group, key=lambda holder: loads[holder.shard])
        for holder in group:
            offsets[holder.shard][holder.value] = sum(loads)
        made[maker.shard].append(maker.value)
        loads[maker.shard] += _room(maker.value)
    return [Sharing(size, *parts) for parts in zip(offsets, made, strict=True)]


def _from_weights(graph: Graph, weights: Collection[str], numbers: dict[object, int]) -> dict[Value, int]:
    """The large values from weights alone that meet the data. Equal computations get equal numbers."""

    def number(key: object) -> int:
        return numbers.setdefault(key, len(numbers))

    nodes, constants = trace(graph.outputs.values(), set(graph.inputs.values())), ConstantAnalysis(graph)
    known = {value: number(name) for name, value in graph.inputs.items() if name in weights}
    as_is, found = read_as_is(nodes), {}
    for node in nodes:
        if not isinstance(node.op, Scan | AllGather) and all(x in known for x in node.inputs):
            key = (node.op.key(), *[known[x] for x in node.inputs])
            known |= {y: number((key, index)) for index, y in enumerate(node.outputs)}
            continue
        for x in filter(known.__contains__, node.inputs):
            while x.node.inputs and is_recomputed(x.node, as_is, graph.outputs[LOSS].dtype):
                x = x.node.inputs[0]
            is_work = x.node.inputs and x not in constants and not isinstance(x.op, Broadcast)
            if is_work and _room(x) >= _LARGE:
                found[x] = known[x]
    return found
