"""The cuda target: only operators that ONNX Runtime has CUDA kernels for."""

from netc.compiler.passes.finish import finish
from netc.compiler.passes.recurrence_fusion import fuse_recurrence
from netc.compiler.targets.base import Lowered, Sizes, Target
from netc.spec.ir.graph import Graph


class Cuda(Target):
    def lower(self, graph: Graph, sizes: Sizes, threads: int) -> Lowered:
        # CUDA's RNN kernel has no ReLU.
        return Lowered(finish(fuse_recurrence(graph, lambda op: op.activation != "Relu")))
