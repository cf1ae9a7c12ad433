"""How to split a batch across threads.

Threads inside an operator gain little when operators are small. Whole parts of the batch, each on a
single-threaded session, keep every core busy and each part's tensors in that core's cache.
"""

from collections.abc import Mapping
from typing import NamedTuple

from netc.compiler.parallel.collectives import norm_exchanges
from netc.compiler.targets.cpu import costs
from netc.compiler.targets.cpu.tensor_parallel import divides, large_matrices
from netc.spec.ir import dims
from netc.spec.ir.graph import Graph, Node
from netc.spec.ir.primitives.leaves import Input, Weight
from netc.spec.ir.primitives.recurrent import Recurrent
from netc.spec.ir.primitives.scan import Scan

# Waking a Python thread and hearing back from it, and calling a session.
_HANDOVER = 40_000
_CALL = 25_000
# Ending a stage and starting the next, for each thread: they take turns with Python's lock.
_EXCHANGE = 32_000
# The floats that one core's own cache holds of a few tensors at a time.
_PRIVATE_CACHE = 100_000
# Each further shard has gradients of its own. Together they may take this many floats.
_SPARE_GRADIENTS = 64_000_000


class _Work(NamedTuple):
    """Per example, but for the weights and the nodes."""

    nanoseconds: float
    weights: int
    nodes: int
    widest: int


def _work(graph: Graph, sizes: Mapping[str, int], batch: str) -> _Work:
    def number(size: dims.Dim) -> int:
        return costs.expected_size(size, {**sizes, batch: 1})

    def repeats(node: Node) -> int:
        if isinstance(node.op, Scan):
            return number(node.op.length(node)) * len(node.op.body)
        return number(node.inputs[0].shape[0]) * 10 if isinstance(node.op, Recurrent) else 1

    nodes = graph.nodes()
    stored = [
        n
        for n in nodes
        if isinstance(n.op, Weight) or (isinstance(n.op, Input) and f"grad.{n.op.name}" in graph.outputs)
    ]
    tensors = [
        number(count) for node in nodes if batch in dims.names(count := dims.product(node.output.shape))
    ]
    arithmetic = sum(number(node.op.macs(node)) for node in nodes) * costs.MULTIPLY_ADD
    weights = sum(number(dims.product(node.output.shape)) for node in stored)
    return _Work(arithmetic + 0.1 * sum(tensors), weights, sum(map(repeats, nodes)), max(tensors, default=1))


def inference_chunks(graph: Graph, sizes: Mapping[str, int], batch: str, threads: int) -> int:
    """How many parts to run a batch in, one thread each. 1 leaves the threads to the operators."""
    work, examples = _work(graph, sizes, batch), sizes[batch]
    if examples < threads or examples * work.nanoseconds < 2 * _HANDOVER:
        return 1
    # Each part reads all weights again, so it must be long enough to pay for that.
    fixed = _CALL + work.nodes * 2 * costs.NODE + work.weights * 0.3
    chunk = max(1, _PRIVATE_CACHE // work.widest, round(12 * fixed / work.nanoseconds))
    return min(examples, threads * max(1, examples // (threads * chunk)))


def training_shards(graph: Graph, sizes: Mapping[str, int], batch: str, threads: int) -> int:
    """Each shard handles every weight by itself, so many weights favour threads inside operators.

    Large matrices are the exception: they are divided either way.
    """
    work, examples, matrices = _work(graph, sizes, batch), sizes[batch], large_matrices(graph, batch)
    large = sum(costs.expected_size(dims.product(graph.inputs[name].shape), {}) for name in matrices)
    own, own_time = work.weights - large, examples * (work.nanoseconds - 3 * large * costs.MULTIPLY_ADD)
    exchanges = (norm_exchanges(graph, batch) + 4 * len(matrices)) * _EXCHANGE

    def time(shards: int) -> float:
        # Threads inside an operator lose some time to sharing its data, and wait for each other after each.
        inside = threads // shards
        arithmetic = (max(0, own_time) / shards + own * 0.6) / inside * (1.3 if inside > 1 else 1)
        arithmetic += large * (3 * examples * costs.MULTIPLY_ADD + 0.6) / (shards * inside)
        waiting = work.nodes * costs.NODE * (3 if inside > 1 else 1)
        waiting += (shards > 1) * shards * exchanges
        reduction = (shards - 1) * (_HANDOVER + work.weights * 0.15 / threads)
        # They also go on spinning while the update's threads want their cores.
        return arithmetic + waiting + reduction + (inside > 1) * _HANDOVER

    most = min(threads, examples, 1 + _SPARE_GRADIENTS // max(1, own))
    return min((n for n in range(1, max(1, most) + 1) if divides(matrices, n)), key=time)
