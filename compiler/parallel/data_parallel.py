"""Whether a batch may be split, and the loss of one part of it.

The loss and gradients of a batch are the sum of its shards', each weighted by its share of the examples.
Training-mode batch norm is not considered here: its statistics are those of the shard.
"""

from collections.abc import Iterable
from typing import NamedTuple

from netc.compiler.passes.rewrite import Results, rewrite
from netc.spec.ir import dims
from netc.spec.ir.graph import Graph, Node, Value, trace
from netc.spec.ir.net import CheckedNet
from netc.spec.ir.primitives.elementwise import Binary
from netc.spec.ir.primitives.leaves import Input, Size
from netc.spec.ir.primitives.movement import Reshape
from netc.spec.ir.primitives.reductions import Average, Reduce
from netc.spec.ir.primitives.scan import Scan

SHARE = "shard/share"
FIRST_EXAMPLE = "shard/first_example"


def _has(batch: str, sizes: Iterable[dims.Dim]) -> int:
    return sum(batch in dims.names(size) for size in sizes)


def _mixes(node: Node, batch: str) -> bool:
    return bool(_has(batch, node.op.across(node))) or any(_has(batch, y.shape) > 1 for y in node.outputs)


def outputs_split(net: CheckedNet) -> bool:
    """Whether the outputs for a batch are those of its parts, one after another."""
    batch = net.batch
    if batch is None or any(y.shape[:1] != (dims.symbol(batch),) for y in net.outputs.values()):
        return False
    return _inputs_split(net, batch) and not any(_mixes(node, batch) for node in trace(net.outputs.values()))


def _inputs_split(net: CheckedNet, batch: str) -> bool:
    return all(_has(batch, x.shape) == 1 for x in (net.inputs | net.targets).values())


def loss_splits(net: CheckedNet) -> bool:
    """Whether examples meet only in sums and means, which reach the loss linearly."""
    batch = net.batch
    if batch is None or net.loss is None or not _inputs_split(net, batch):
        return False
    # Sums and means over the batch, and the counts that they are divided by.
    pooled: set[Value] = set()
    for node in trace([net.loss]):
        op, among = node.op, [x in pooled for x in node.inputs]
        # The whole batch's count is computed ahead of the shards, by NumPy, which runs no scan.
        if isinstance(op, Average) and any(isinstance(n.op, Scan) for n in trace(node.inputs[1:])):
            return False
        if any(among):
            if not _is_linear(node, among) or _has(batch, node.output.shape):
                return False
        elif not _mixes(node, batch):
            continue
        elif isinstance(op, Size):
            if op.size % dims.symbol(batch) != 0 or _has(batch, [op.size // dims.symbol(batch)]):
                return False
        elif not (isinstance(op, Reduce) and op.kind != "Max") or _has(batch, node.output.shape):
            return False
        pooled.add(node.output)
    return True


def is_one_mean(net: CheckedNet) -> bool:
    """Whether the loss of a batch is that of its parts, weighted by their counts."""
    return net.loss is not None and isinstance(net.loss.op, Average) and loss_splits(net)


def _is_linear(node: Node, pooled: list[bool]) -> bool:
    match node.op:
        case Average() | Reshape() | Reduce("Sum" | "Mean") | Binary("Add" | "Sub"):
            return True
        case Binary("Mul"):
            return not all(pooled)
        case Binary("Div"):
            return not pooled[1] or isinstance(node.inputs[1].op, Size)
    return False


class Shard(NamedTuple):
    graph: Graph
    # Inputs that take a count over the whole batch, such as that of the labels that are not ignored,
    # each with the formula of a shard's part of it.
    counts: dict[str, Value]


def shard(graph: Graph, net: CheckedNet) -> Shard:
    """The forward graph of a loss that splits, for one shard, with its outputs weighted by its SHARE."""
    batch = net.batch
    assert batch is not None
    share = Input(SHARE, "float32", ())()
    inputs = {SHARE: share, FIRST_EXAMPLE: net.first_example}
    counts: dict[str, Value] = {}

    def rule(node: Node, new: list[Value]) -> Results:
        # Each sum over the shard becomes an estimate of the sum over the batch.
        op = node.op
        if (isinstance(op, Size) or (isinstance(op, Reduce) and op.kind == "Sum")) and _mixes(node, batch):
            return op(*new) / share
        if (
            isinstance(op, Average)
            and isinstance(node.inputs[1].op, Reduce)
            and _mixes(node.inputs[1].node, batch)
        ):
            name = f"shard/count{len(counts)}"
            counts[name], inputs[name] = node.inputs[1], Input(name, "float32", ())()
            return op(new[0], inputs[name])
        return None

    graph = rewrite(graph, rule)
    # Statistics that only pass through are left out: no shard has a part in them.
    idle = {name for name, value in graph.inputs.items() if graph.outputs.get(f"next.{name}") is value}
    inputs = {name: value for name, value in graph.inputs.items() if name not in idle} | inputs
    outputs = {name: y * share for name, y in graph.outputs.items() if name.removeprefix("next.") not in idle}
    return Shard(Graph(graph.name, inputs, outputs), counts)
