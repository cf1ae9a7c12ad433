"""The cost model: nanoseconds on one core, from shapes alone, so that a command always gives the same bytes.

A `Processor` holds every measured constant, and prices single operators. `conv/costs.py` adds those up for
each method of convolution. A product of [64, 128] by [128, 32] costs 64 * 128 * 32 * `multiply_add`, plus
the traffic of its left side and result, plus the packing of its right side.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from netc.spec.ir import dims

# Assumed for a symbolic size about which nothing is known.
_TYPICAL_SIZE = 16

# A cost for tensors that stay in a cache, and one for those that do not.
Pair = tuple[float, float]


def expected_size(size: dims.Dim, sizes: Mapping[str, int]) -> int:
    values = {name: sizes.get(name, _TYPICAL_SIZE) for name in dims.names(size)}
    return max(1, dims.evaluate(size, values))


class Processor(NamedTuple):
    """The defaults were measured with ONNX Runtime on a core with AVX-512. A `_factor` has no unit."""

    # The floats in a vector register. Tensors below the first of `cache` stay in it; above the second, none.
    lanes: int = 16
    cache: Pair = (400_000, 2_400_000)

    # Each time.
    node: float = 700.0
    multiply_add: float = 0.0078
    gathered_row: float = 2.5

    # For each float that an operator moves.
    swept: Pair = (0.085, 0.17)
    converted: Pair = (0.25, 0.7)
    product_traffic: Pair = (0.025, 0.08)
    transform_traffic: Pair = (0.035, 0.1)
    packed: float = 0.08
    repacked_weight: Pair = (0.06, 0.2)
    transposed: float = 0.1
    transposed_operand: float = 0.15
    cold_weight: float = 0.28
    cold_packed_weight: float = 0.17
    between_cores: float = 0.45
    block_input: float = 0.3
    block_output: float = 0.2

    # Products and methods of awkward shapes.
    narrow_product_factor: float = 1.3
    short_product_rows: int = 12
    wide_right_side_factor: float = 1.2
    left_filters_factor: float = 0.3
    block_gradient_factor: float = 1.2
    depthwise_sum_factor: float = 1.5
    hwnc_elementwise_factor: float = 0.2

    # ONNX Runtime's im2col convolution: for each image and group, weight, or unfolded float.
    native_call: float = 300
    native_weight: float = 0.05
    native_unfolded: float = 0.4
    native_pointwise: float = 0.1
    native_folded: float = 0.9
    native_factor: float = 1.15
    # Its blocked (NCHWc) convolution. The factors are for one, two and more registers of filters.
    blocked_weight: float = 0.04
    blocked_depthwise: float = 0.03
    blocked_epilogue: float = 0.17
    blocked_factors: tuple[float, float, float] = (1.55, 1.15, 0.96)
    # In the blocked layout: a float converted, the passes that a fused operator saves, the kernels' gradient.
    reordered: Pair = (0.2, 0.4)
    fused_passes: float = 0.7
    blocked_gradient_factor: float = 1.15
    # For a convolution with less than a block of channels and few filters.
    few_channels_factor: float = 2

    # Pools, for each tap. Threads share ONNX Runtime's one operator better than a gather and a sum.
    blocked_pool: float = 0.06
    native_pool: float = 0.8
    threaded_pool: float = 0.5
    hwnc_max_pool: float = 0.22
    hwnc_average_pool: float = 0.13
    pool_gradient_gain: float = 1.0
    separable_pool_factor: float = 1.5

    # Many short operators keep threads less busy than one does, the more so below `short_method` ns.
    threaded_factor: float = 1.1
    short_threaded_factor: float = 0.4
    short_method: float = 3e6
    # A correction on top of those, at inference.
    threaded_inference_factor: float = 1

    # Splitting a batch. Each time: calling a session, waking a Python thread and hearing back from it, and,
    # for each thread, ending a stage and starting the next, as they take turns with Python's lock.
    call: float = 25_000
    handover: float = 40_000
    all_gather: float = 32_000
    # For each float of an example's tensors, and for each weight: at inference, in training, in a reduction.
    activation: float = 0.1
    read_weight: float = 0.3
    trained_weight: float = 0.6
    reduced_weight: float = 0.15
    # Threads inside operators leave this share of a step to one of them, and wait for each other after each
    # node. By Amdahl's law, two then take 0.65 of one's time, and no number takes less than 0.3.
    serial_share: float = 0.3
    intra_op_node_factor: float = 3
    # The floats that one core's own cache holds of a few tensors at a time.
    private_cache: int = 100_000

    def by_size(self, floats: float, costs: Pair) -> float:
        (cached, uncached), (small, large) = costs, self.cache
        return cached + (uncached - cached) * min(1, max(0, (floats - small) / (large - small)))

    def padded(self, columns: float) -> float:
        """Rounded up to whole registers."""
        return math.ceil(columns / self.lanes) * self.lanes

    def sweep(self, floats: float) -> float:
        """Reading and writing a tensor once."""
        return self.node + floats * self.by_size(floats, self.swept)

    def gather(self, rows: float, width: float) -> float:
        return self.sweep(rows * width) + rows * self.gathered_row

    def conversion(self, floats: float) -> float:
        """Between NCHW and HWNC."""
        return 2 * self.node + floats * self.by_size(floats, self.converted)

    def product(self, rows: float, depth: float, columns: float, packed: bool = False) -> float:
        """[rows, depth] by [depth, columns]. The right side is copied into a packed form, unless it is."""
        narrow = self.narrow_product_factor if columns <= self.lanes else 1
        traffic = rows * (depth + columns) * self.by_size(rows * max(depth, columns), self.product_traffic)
        packing = 0 if packed else depth * self.padded(columns) * self.packed
        return rows * depth * self.padded(columns) * self.multiply_add * narrow + traffic + packing


AVX512 = Processor()
# Its arithmetic is slower, but its threads meet as quickly.
AVX2 = Processor(threaded_inference_factor=0.6)
