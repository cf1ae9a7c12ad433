"""The portable target: plain operators, but for two that ONNX Runtime runs very slowly."""

from netc.compiler.passes.finish import finish
from netc.compiler.passes.recurrence_fusion import fuse_recurrence
from netc.compiler.passes.rewrite import Results, rewrite
from netc.compiler.passes.simplify import powers_by_roots
from netc.compiler.targets.base import Lowered, Sizes, Target
from netc.spec.ir import dims
from netc.spec.ir.graph import Graph, Node, Value
from netc.spec.ir.primitives.movement import reshape
from netc.spec.ir.primitives.normalization import MOST_BANDED, LocalResponse, band
from netc.spec.ir.primitives.products import matmul
from netc.spec.ir.primitives.recurrent import Recurrent


class Portable(Target):
    def lower(self, graph: Graph, sizes: Sizes, threads: int) -> Lowered:
        return Lowered(finish(fuse_recurrence(_avoid_slow_operators(graph), trusts_lengths=False)))


def _avoid_slow_operators(graph: Graph) -> Graph:
    """`RNN` becomes a Scan, and `LRN(x)` becomes `x / (k + band @ x²)^β`. Both kernels use scalar code."""

    def rule(node: Node, inputs: list[Value]) -> Results:
        op = node.op
        if isinstance(op, Recurrent) and op.kind == "RNN":
            return op.expand(*inputs)
        if not isinstance(op, LocalResponse):
            return None
        (x,), channels = inputs, inputs[0].shape[1]
        if not isinstance(channels, int) or channels > MOST_BANDED:
            return None
        squares = reshape(x * x, (x.shape[0], channels, dims.product(x.shape[2:])))
        sums = reshape(matmul(band(channels, op.size // 2), squares), x.shape)
        return op.scaled(x, sums)

    return powers_by_roots(rewrite(graph, rule))
