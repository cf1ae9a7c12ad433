"""Data parallelism: whether a batch may be split into shards, and the forward graph of one shard.

Each shard's outputs are weighted by its share of the examples, so the batch's loss, gradients and running
statistics are plain sums over the shards. Examples may meet in sums and means, and in batch norm, which
`collectives` synchronises. For a shard that holds a quarter of the batch:

    sum(errors) / N      becomes    (sum(errors) / 0.25) / N * 0.25
    sqrt(sum(errors))    becomes    sqrt(all_reduce(sum(errors))) * 0.25

The first form needs no word from the other shards. It serves wherever all sums reach the loss linearly.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from netc.compiler.parallel.collectives import WHOLE_BATCH, AllReduce, of_whole_batch
from netc.compiler.passes.rewrite import Results, rewrite
from netc.compiler.passes.scans import unroll_scans
from netc.compiler.training.autodiff import is_float
from netc.spec.ir import dims
from netc.spec.ir.graph import Graph, Node, Value, trace
from netc.spec.ir.net import CheckedNet
from netc.spec.ir.primitives.elementwise import Binary
from netc.spec.ir.primitives.leaves import Input, Size, Weight, scalar
from netc.spec.ir.primitives.movement import Reshape
from netc.spec.ir.primitives.normalization import BatchStatisticsNorm
from netc.spec.ir.primitives.reductions import Average, Reduce, total
from netc.spec.ir.primitives.scan import Scan, all_nodes

# The input that gives the place of a shard's first example in the whole batch, for random numbers.
FIRST_EXAMPLE = "shard/first_example"


def even_parts(count: int, parts: int) -> list[tuple[int, int]]:
    """(start, stop) of `parts` runs whose lengths differ by one at most; the longer ones come first."""
    size, longer = divmod(count, parts)
    return list(pairwise(i * size + min(i, longer) for i in range(parts + 1)))


def _has(batch: str, sizes: Iterable[dims.Dim]) -> int:
    return sum(batch in dims.names(size) for size in sizes)


def _mixes(node: Node, batch: str) -> bool:
    """Whether a node's result for one example depends on the others, or on their number."""
    return bool(_has(batch, node.op.across(node))) or any(_has(batch, y.shape) > 1 for y in node.outputs)


def _sums_batch(node: Node, batch: str) -> bool:
    is_sum = isinstance(node.op, Reduce) and node.op.kind in ("Sum", "Mean") and is_float(node.output)
    return is_sum and _mixes(node, batch) and not _has(batch, node.output.shape)


def _inputs_split(net: CheckedNet, batch: str) -> bool:
    return all(_has(batch, x.shape) == 1 for x in (net.inputs | net.targets).values())


def outputs_split(net: CheckedNet) -> bool:
    """Whether the outputs for a batch are those of its parts, one after another."""
    batch = net.batch
    if batch is None or any(y.shape[:1] != (dims.symbol(batch),) for y in net.outputs.values()):
        return False
    return _inputs_split(net, batch) and not any(_mixes(node, batch) for node in trace(net.outputs.values()))


def is_one_mean(net: CheckedNet) -> bool:
    """Whether the loss of a batch is that of its parts, weighted by their counts."""
    batch, loss = net.batch, net.loss
    if batch is None or loss is None or not isinstance(loss.op, Average) or not _inputs_split(net, batch):
        return False
    summed, count = loss.node.inputs
    is_additive = _sums_batch(count.node, batch) or isinstance(count.op, Size)
    mixing = {node for node in trace([loss]) if _mixes(node, batch)}
    return is_additive and _sums_batch(summed.node, batch) and mixing <= {summed.node, count.node}


class ShardGraph(NamedTuple):
    # Its sizes may hold the symbol WHOLE_BATCH.
    graph: Graph
    # What losses divide by where that depends on the data, such as the number of labels that are not ignored.
    # Summed over the ranks, its outputs are inputs of `graph`.
    counts: Graph


def shard_graph(graph: Graph, net: CheckedNet, unroll: bool = False) -> ShardGraph | None:
    """A forward graph for one shard, or None if the batch cannot be split.

    Shards cannot exchange anything within a scan. `unroll` unrolls such scans, where their length is fixed.
    """
    batch = net.batch
    if batch is None or not _inputs_split(net, batch):
        return None
    nodes = graph.nodes()
    mixing = [
        n for n in all_nodes(nodes) if _mixes(n, batch) and not isinstance(n.op, Size | BatchStatisticsNorm)
    ]
    scans = [n for n in mixing if unroll and isinstance(n.op, Scan) and isinstance(n.op.length(n), int)]
    sums = {node.output for node in mixing if _sums_batch(node, batch)}
    if len(sums) + len(scans) < len(mixing):
        return None
    is_linear = not scans and _reach_outputs_linearly(sums, nodes, batch)
    share = scalar(dims.symbol(batch)) / scalar(dims.symbol(WHOLE_BATCH))
    inputs = graph.inputs | {FIRST_EXAMPLE: net.first_example}
    counts = Graph("counts", {name: x for name, x in inputs.items() if name not in net.weights}, {})

    def rule(node: Node, new: list[Value]) -> Results:
        op = node.op
        if isinstance(op, Size):
            return scalar(of_whole_batch(op.size, batch), op.dtype)
        if isinstance(op, Reduce) and node.output in sums:
            if is_linear:
                return op(*new) / share if op.kind == "Sum" else None
            summed = AllReduce()(total(new[0], op.axes, op.keep))
            return (
                summed if op.kind == "Sum" else summed / of_whole_batch(dims.product(op.across(node)), batch)
            )
        if is_linear and isinstance(op, Average) and node.inputs[1] in sums:
            name, count = f"shard/count{len(counts.outputs)}", node.inputs[1]
            counts.outputs[name], inputs[name] = count, Input(name, count.dtype, ())()
            return op(new[0], inputs[name])
        return None

    graph = rewrite(graph, rule)
    if scans:
        graph = unroll_scans(graph, lambda node: _mixes(node, batch))
    return ShardGraph(
        Graph(graph.name, inputs, {name: y * share for name, y in graph.outputs.items()}), counts
    )


def _reach_outputs_linearly(sums: set[Value], nodes: Sequence[Node], batch: str) -> bool:
    """Whether all that is computed from these sums over the batch is linear in them."""
    derived = set(sums)
    for node in nodes:
        among = [x in derived for x in node.inputs]
        if not any(among):
            continue
        match node.op:
            case Reshape() | Reduce("Sum" | "Mean") | Binary("Add" | "Sub"):
                is_linear = True
            case Binary("Mul"):
                is_linear = not all(among)
            case Binary("Div"):
                is_linear = not among[1]
            case Average():
                is_linear = not among[1] or (
                    node.inputs[1] in sums and _is_known_ahead(node.inputs[1], batch)
                )
            case _:
                is_linear = False
        if not is_linear or _has(batch, node.output.shape):
            return False
        derived.add(node.output)
    return True


def _is_known_ahead(count: Value, batch: str) -> bool:
    """Whether a count is a sum that each rank can take from its own data, before the step."""
    *earlier, last = trace([count])
    is_sum = isinstance(last.op, Reduce) and last.op.kind == "Sum" and not count.shape
    return is_sum and not any(isinstance(node.op, Weight) or _mixes(node, batch) for node in earlier)
