"""Finds the large values that each shard would compute from weights alone, such as transformed kernels.

One shard computes each of them for all, which saves the others its time and its memory.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from netc.compiler.parallel.collectives import AllGather
from netc.compiler.parallel.stages import Sharing, is_made_again, read_as_is, room
from netc.compiler.passes.constant_folding import ConstantAnalysis
from netc.spec.ir.graph import Graph, Value, trace
from netc.spec.ir.primitives.movement import Broadcast
from netc.spec.ir.primitives.scan import Scan

# The floats of a value that is worth sharing, and of all those that are worth a stage of their own.
_LARGE, _WORTH_A_STAGE = 16_000, 1_000_000


class _Holder(NamedTuple):
    shard: int
    value: Value


def shared_work(graphs: Sequence[Graph], weights: Collection[str]) -> list[Sharing]:
    """For each shard's graph. The inputs named in `weights` are the same for all."""
    numbers: dict[object, int] = {}
    holders: dict[int, list[_Holder]] = defaultdict(list)
    for shard, graph in enumerate(graphs):
        for value, number in _from_weights(graph, weights, numbers).items():
            holders[number].append(_Holder(shard, value))
    # Shards with unequal numbers of examples may have chosen different methods.
    common = [group for group in holders.values() if len({shard for shard, _ in group}) > 1]
    if (floats := sum(room(group[0].value) for group in common)) < _WORTH_A_STAGE:
        return [Sharing()] * len(graphs)
    loads = [0] * len(graphs)
    offsets: list[dict[Value, int]] = [{} for _ in graphs]
    made: list[list[Value]] = [[] for _ in graphs]
    for group in sorted(common, key=lambda group: -room(group[0].value)):
        maker = min(group, key=lambda holder: loads[holder.shard])
        for holder in group:
            offsets[holder.shard][holder.value] = sum(loads)
        made[maker.shard].append(maker.value)
        loads[maker.shard] += room(maker.value)
    return [Sharing(floats, *parts) for parts in zip(offsets, made, strict=True)]


def _from_weights(graph: Graph, weights: Collection[str], numbers: dict[object, int]) -> dict[Value, int]:
    """Those that meet the data, each with a number that is equal for equal computations in any graph."""

    def number(key: object) -> int:
        return numbers.setdefault(key, len(numbers))

    nodes, statics = trace(graph.outputs.values(), set(graph.inputs.values())), ConstantAnalysis(graph)
    known = {value: number(name) for name, value in graph.inputs.items() if name in weights}
    as_is, found = read_as_is(nodes), {}
    for node in nodes:
        if not isinstance(node.op, Scan | AllGather) and all(x in known for x in node.inputs):
            key = (node.op.key(), *[known[x] for x in node.inputs])
            known |= {y: number((key, index)) for index, y in enumerate(node.outputs)}
            continue
        for x in filter(known.__contains__, node.inputs):
            while x.node.inputs and is_made_again(x.node, as_is):
                x = x.node.inputs[0]
            is_work = x.node.inputs and x not in statics and not isinstance(x.op, Broadcast)
            if is_work and room(x) >= _LARGE:
                found[x] = known[x]
    return found
