"""The cuda target: only operators that ONNX Runtime has CUDA kernels for."""

from netc.compiler.passes.finish import finish
from netc.compiler.passes.recurrence_fusion import fuse_recurrence
from netc.compiler.passes.rewrite import expand
from netc.compiler.targets.base import Lowered, Sizes, Target
from netc.spec.ir.graph import Graph
from netc.spec.ir.primitives.spatial.convolution import ConvKernels


class Cuda(Target):
    def lower(self, graph: Graph, sizes: Sizes, threads: int) -> Lowered:
        # Before `finish` can sum these strip by strip, in a scan that would prevent graph capture.
        graph = expand(graph, lambda node: isinstance(node.op, ConvKernels))
        # CUDA's RNN kernel has no ReLU.
        return Lowered(finish(fuse_recurrence(graph, lambda op: op.activation != "Relu")))
