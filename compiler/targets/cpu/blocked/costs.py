"""What the blocked kernels cost, in nanoseconds."""

import math

from netc.compiler.targets.cpu.blocked.images import whole_blocks
from netc.compiler.targets.cpu.conv.costs import native
from netc.compiler.targets.cpu.conv.methods import Convolution
from netc.compiler.targets.cpu.costs import Processor
from netc.spec.ir.primitives.spatial.windows import Window

_NODES_PER_TURN = 10


def reorder(cpu: Processor, floats: int) -> float:
    """Between the blocked layout and another."""
    return 2 * cpu.node + floats * cpu.by_size(floats, cpu.reordered)


def pool_gain(cpu: Processor, window: Window, outputs: int) -> float:
    return math.prod(window.kernel) * outputs * (cpu.hwnc_average_pool - cpu.blocked_pool)


def _arithmetic(conv: Convolution, block: int, positions: int, depth: int, filters: int) -> float:
    cpu, taps = conv.processor, math.prod(conv.window.kernel)
    width = whole_blocks(filters, block)
    if conv.groups > 1:
        return cpu.sweep(positions * width) + positions * taps * width * cpu.blocked_depthwise
    # Too few filters leave too few independent sums to keep the processor busy.
    slowdown = cpu.blocked_factors[min(width // block, len(cpu.blocked_factors)) - 1]
    return cpu.sweep(positions * width) / 2 + positions * taps * depth * width * cpu.multiply_add * slowdown


def _depth(conv: Convolution, block: int) -> int:
    return conv.channels if conv.channels < block else whole_blocks(conv.channels, block)


def _weights(conv: Convolution) -> int:
    return math.prod(conv.window.kernel) * conv.channels * conv.filters // conv.groups


def _filters(conv: Convolution) -> float:
    """Packing the filters, and reading them for each example."""
    cpu, weights = conv.processor, _weights(conv)
    packing = 0 if conv.stored else reorder(cpu, weights) * (1 if max(conv.window.kernel) == 1 else 2)
    return packing + weights * (cpu.cold_packed_weight + conv.batch * cpu.blocked_weight)


def forward(conv: Convolution, block: int) -> float:
    outputs = conv.batch * math.prod(conv.outputs)
    if conv.stored:
        # ONNX Runtime's own convolution is then this very kernel.
        return native(conv._replace(forward=True, for_input=False, for_kernels=False))
    return _arithmetic(conv, block, outputs, _depth(conv, block), conv.filters) + _filters(conv)


def for_input(conv: Convolution, block: int) -> float:
    inputs, depth = conv.batch * math.prod(conv.sizes), whole_blocks(conv.filters, block)
    spacing = 2 * conv.processor.sweep(inputs * depth) if max(conv.window.stride) > 1 else 0
    return spacing + _arithmetic(conv, block, inputs, depth, conv.channels) + _filters(conv)


def for_kernels(conv: Convolution, block: int) -> float:
    cpu, outputs = conv.processor, conv.batch * math.prod(conv.outputs)
    arithmetic = _arithmetic(conv, block, outputs, _depth(conv, block), conv.filters)
    copies = 2 * cpu.sweep(conv.batch * math.prod(conv.sizes) * conv.channels) * (max(conv.window.kernel) > 1)
    summing = 2 * cpu.sweep(conv.batch * _weights(conv)) + reorder(cpu, _weights(conv))
    # A dense one takes a turn of a loop for each example.
    turns = conv.batch * _NODES_PER_TURN * cpu.node if conv.groups == 1 else 0
    return arithmetic * cpu.blocked_gradient_factor + copies + summing + turns
