"""The cpu target: its passes in order, and what its choices go by."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace

from netc.compiler.passes.finish import finish
from netc.compiler.passes.recurrence_fusion import fuse_recurrence
from netc.compiler.passes.rewrite import eliminate_common_subexpressions, expand
from netc.compiler.passes.simplify import simplify
from netc.compiler.targets.base import Lowered, Sizes, Target
from netc.compiler.targets.cpu import batches
from netc.compiler.targets.cpu.attention import fuse_attention
from netc.compiler.targets.cpu.blocked.assignment import BlockedAssignment
from netc.compiler.targets.cpu.blocked.layout import to_blocked, with_reorders
from netc.compiler.targets.cpu.columns import to_columns
from netc.compiler.targets.cpu.conv.methods import Selector, Timer
from netc.compiler.targets.cpu.costs import AVX2, AVX512, Processor
from netc.compiler.targets.cpu.crops import slice_crops
from netc.compiler.targets.cpu.elementwise import faster_elementwise
from netc.compiler.targets.cpu.layout import to_hwnc
from netc.compiler.targets.cpu.layout_assignment import LayoutAssignment
from netc.compiler.targets.cpu.loop_fusion import fuse_loops
from netc.compiler.targets.cpu.recurrence import faster_recurrence, regroup_products
from netc.compiler.targets.cpu.rows import flat_layer_norms, slice_early
from netc.compiler.targets.cpu.statistics import cheaper_statistics
from netc.compiler.targets.cpu.weight_layouts import kernel_layouts
from netc.spec.ir.graph import Graph
from netc.spec.ir.primitives.normalization import BatchNormGradient, BatchStatisticsNorm, LocalResponse
from netc.spec.ir.primitives.products import Linear, OuterSum

# These have no form in HWNC, but the primitives that they expand into have.
_NORMS = (BatchStatisticsNorm, BatchNormGradient, LocalResponse)


@dataclass(frozen=True)
class Cpu(Target):
    processor: Processor = AVX512
    timer: Timer | None = None
    # Whether convolutions may use the methods that work in tiles.
    tiles: bool = True
    # The floats to a block in ONNX Runtime's blocked kernels. 0 keeps to standard operators, as files do.
    block: int = 0

    # Its convolutions would lose too many digits.
    supports_fp16 = False
    chooses_by_size = splits_batches = True

    def lower(self, graph: Graph, sizes: Sizes, threads: int) -> Lowered:
        graph = slice_crops(graph)
        graph = expand(faster_recurrence(graph, sizes, threads), lambda node: isinstance(node.op, _NORMS))
        graph = eliminate_common_subexpressions(faster_elementwise(flat_layer_norms(slice_early(graph))))
        selector, methods = Selector(self.processor, self.timer, self.tiles), {}
        if self.block:
            graph = cheaper_statistics(fuse_attention(graph))
            blocked = BlockedAssignment(graph, threads, selector, self.block)
            graph, methods = to_blocked(graph, blocked), blocked.method_names()
        layouts = LayoutAssignment(graph, sizes, threads, selector)
        graph = with_reorders(to_hwnc(graph, layouts))
        graph = expand(graph, lambda node: isinstance(node.op, Linear | OuterSum) and not node.op.emits(node))
        graph = to_columns(regroup_products(simplify(graph), sizes), sizes, self.processor)
        # Threads inside operators gain nothing on pieces as small as a fused loop's.
        if threads == 1:
            graph = fuse_loops(simplify(graph), sizes)
        return Lowered(finish(fuse_recurrence(graph)), layouts.method_names() | methods, layouts.is_tiled())

    def for_machine(self, avx512: bool, block: Callable[[], int]) -> Cpu:
        return replace(self, processor=self.processor if avx512 else AVX2, block=block())

    def tuned(self, timer: Timer) -> Cpu:
        return replace(self, timer=timer)

    def exact(self) -> Cpu:
        return replace(self, tiles=False)

    def inference_chunks(self, graph: Graph, sizes: Sizes, batch: str, threads: int) -> int:
        return batches.inference_chunks(graph, sizes, batch, threads, self.processor)

    def training_shards(self, graph: Graph, sizes: Sizes, batch: str, threads: int) -> int:
        return batches.training_shards(graph, sizes, batch, threads, self.processor)

    def weight_layouts(self, graph: Graph, trained: Collection[str]) -> Mapping[str, tuple[int, ...]]:
        return kernel_layouts(graph, trained)
