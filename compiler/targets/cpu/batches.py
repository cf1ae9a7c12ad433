"""The cost model for data parallelism: into how many parts to split a batch among threads.

Threads inside an operator gain little when operators are small. Whole parts of the batch, each on a
single-threaded session, keep every core busy and each part's tensors in that core's cache.
"""

from collections.abc import Mapping
from typing import NamedTuple

from netc.compiler.parallel.collectives import collectives
from netc.compiler.parallel.tensor_parallel import divides, large_matrices
from netc.compiler.targets.cpu.costs import Processor, expected_size
from netc.compiler.training.names import gradient_name
from netc.spec.ir import dims
from netc.spec.ir.graph import Graph, Node
from netc.spec.ir.primitives.leaves import Input, Weight
from netc.spec.ir.primitives.recurrent import Recurrent
from netc.spec.ir.primitives.scan import Scan

# A fused recurrent operator takes about as long for a step as this many nodes.
_RECURRENT_NODES = 10
# A part of a batch should take this many times as long as what it costs to run any part at all.
_AMORTISED = 12
# A dense layer takes three products in training, and four all-gathers if it is divided.
_PRODUCTS, _ALL_GATHERS = 3, 4
# Each further shard has gradients of its own. Together they may take this many floats.
_SPARE_GRADIENTS = 64_000_000


class _Work(NamedTuple):
    """What a graph computes: the time and the largest tensor for one example, and its weights and nodes."""

    nanoseconds: float
    weights: int
    nodes: int
    widest: int


def _work(graph: Graph, sizes: Mapping[str, int], batch: str, cpu: Processor) -> _Work:
    def number(size: dims.Dim) -> int:
        return expected_size(size, {**sizes, batch: 1})

    def repeats(node: Node) -> int:
        if isinstance(node.op, Scan):
            return number(node.op.length(node)) * len(node.op.body)
        return number(node.inputs[0].shape[0]) * _RECURRENT_NODES if isinstance(node.op, Recurrent) else 1

    nodes = graph.nodes()
    stored = [
        n
        for n in nodes
        if isinstance(n.op, Weight) or (isinstance(n.op, Input) and gradient_name(n.op.name) in graph.outputs)
    ]
    tensors = [
        number(count) for node in nodes if batch in dims.names(count := dims.product(node.output.shape))
    ]
    arithmetic = sum(number(node.op.macs(node)) for node in nodes) * cpu.multiply_add
    weights = sum(number(dims.product(node.output.shape)) for node in stored)
    nanoseconds = arithmetic + cpu.activation * sum(tensors)
    return _Work(nanoseconds, weights, sum(map(repeats, nodes)), max(tensors, default=1))


def inference_chunks(graph: Graph, sizes: Mapping[str, int], batch: str, threads: int, cpu: Processor) -> int:
    """How many parts to run a batch in, one thread each. 1 leaves the threads to the operators."""
    work, examples = _work(graph, sizes, batch, cpu), sizes[batch]
    if examples < threads or examples * work.nanoseconds < 2 * cpu.handover:
        return 1
    # Each part reads all weights again, so it must be long enough to pay for that.
    fixed = cpu.call + work.nodes * 2 * cpu.node + work.weights * cpu.read_weight
    chunk = max(1, cpu.private_cache // work.widest, round(_AMORTISED * fixed / work.nanoseconds))
    return min(examples, threads * max(1, examples // (threads * chunk)))


def training_shards(graph: Graph, sizes: Mapping[str, int], batch: str, threads: int, cpu: Processor) -> int:
    """How many shards to compute a batch's gradients in. The other threads work inside their operators.

    Each shard handles every weight by itself, so many weights favour few shards. Large matrices are the
    exception: they are divided either way.
    """
    work, examples, matrices = _work(graph, sizes, batch, cpu), sizes[batch], large_matrices(graph, batch)
    large = sum(expected_size(dims.product(graph.inputs[name].shape), {}) for name in matrices)
    own, own_time = work.weights - large, examples * (work.nanoseconds - _PRODUCTS * large * cpu.multiply_add)
    all_gathers = len(collectives(graph, batch)) + _ALL_GATHERS * len(matrices)

    def time(shards: int) -> float:
        inside = threads // shards
        arithmetic = max(0, own_time) / shards + own * cpu.trained_weight
        arithmetic *= cpu.serial_share + (1 - cpu.serial_share) / inside
        waiting = work.nodes * cpu.node
        if inside > 1:
            # They also go on spinning while the update's threads want their cores.
            waiting = waiting * cpu.intra_op_node_factor + cpu.handover
        if shards > 1:
            waiting += shards * all_gathers * cpu.all_gather
        divided = large * (_PRODUCTS * examples * cpu.multiply_add + cpu.trained_weight) / (shards * inside)
        reduction = (shards - 1) * (cpu.handover + work.weights * cpu.reduced_weight / threads)
        return arithmetic + divided + waiting + reduction

    most = min(threads, examples, 1 + _SPARE_GRADIENTS // max(1, own))
    return min((n for n in range(1, max(1, most) + 1) if divides(matrices, n)), key=time)
