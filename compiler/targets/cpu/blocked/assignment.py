"""Chooses which nodes work in the blocked layout. The others are left to HWNC and NCHW.

Each node that has a blocked form gains or loses some time by it, and each tensor that is needed in both
layouts costs a conversion. A convolution's three products are chosen one by one: a wide 1x1 layer may run
blocked, and leave its kernels' gradient to a matrix product in HWNC.
"""

import math
from collections import defaultdict

from netc.compiler.passes.constant_folding import ConstantAnalysis
from netc.compiler.targets.cpu.blocked import costs
from netc.compiler.targets.cpu.blocked.convolutions import transposed_window
from netc.compiler.targets.cpu.blocked.epilogues import as_activation
from netc.compiler.targets.cpu.blocked.min_cut import best_choice
from netc.compiler.targets.cpu.conv.families import convolution_families, varies_in_space
from netc.compiler.targets.cpu.conv.methods import Convolution, Selector
from netc.compiler.targets.cpu.hwnc import fixed
from netc.spec.ir.graph import Graph, Node, Value
from netc.spec.ir.primitives.elementwise import Binary, Elementwise
from netc.spec.ir.primitives.movement import Broadcast, Concat, Split
from netc.spec.ir.primitives.normalization import StoredNorm
from netc.spec.ir.primitives.reductions import Reduce
from netc.spec.ir.primitives.spatial.convolution import Conv, ConvKernels, ConvTranspose
from netc.spec.ir.primitives.spatial.pooling import AvgPool, AvgPoolGradient, MaxPool, Upsample

# A kernels' gradient adds up one example's positions in a single float32 sum.
_MOST_SUMMED = 16_384
# With fewer blocks of filters than this, the kernel has too few independent sums.
_FEW_BLOCKS = 3


def _is_image(x: Value) -> bool:
    return x.rank == 4 and x.dtype == "float32" and all(isinstance(size, int) for size in x.shape)


def _floats(x: Value) -> int:
    return math.prod(fixed(x.shape))


def reads_plain(node: Node, block: int) -> bool:
    """Whether it is a product that reads an input of less than a block of channels, which stays in NCHW."""
    is_dense = isinstance(node.op, Conv | ConvKernels) and node.op.groups == 1
    return is_dense and fixed(node.inputs[0].shape)[1] < block


class BlockedAssignment:
    def __init__(self, graph: Graph, threads: int, selector: Selector, block: int) -> None:
        self.block, self._cpu = block, selector.processor
        self.constants = ConstantAnalysis(graph)
        nodes = [node for node in graph.nodes() if node.output not in self.constants]
        # None stands for the graph's caller.
        self.readers: dict[Value, set[Node | None]] = defaultdict(set)
        self.readers.update({y: {None} for y in graph.outputs.values()})
        for node in nodes:
            for x in node.inputs:
                self.readers[x].add(node)
        gains: dict[Node, float] = {}
        images = [
            node for node in nodes if node.inputs and all(map(_is_image, (node.inputs[0], node.output)))
        ]
        for conv, family in convolution_families(images, self.constants, {}, threads, self._cpu).items():
            gains |= self._product_gains(conv, family, selector)
        if gains:
            gains |= {node: gain for node in nodes if (gain := self._gain(node)) is not None}
        touching: dict[Value, set[Node | None]] = defaultdict(set)
        for node in graph.nodes():
            blocked = self._images(node) if node in gains else []
            for x in (*node.inputs, *node.outputs):
                touching[x].add(node if x in blocked else None)
        for y in graph.outputs.values():
            touching[y].add(None)
        tensors = [(n, costs.reorder(self._cpu, _floats(x))) for x, n in touching.items() if n != {None}]
        self.gains = gains
        self.nodes = best_choice(gains, tensors)

    def method_names(self) -> dict[str, str]:
        return {n.origin.path: "blocked" for n in self.nodes if isinstance(n.op, Conv) and n.origin}

    def sum_of(self, node: Node) -> Node | None:
        """The sum that alone reads this product of two images."""
        if not (isinstance(node.op, Binary) and node.op.name == "Mul"):
            return None
        reader, *others = self.readers[node.output]
        is_summed = not others and reader is not None and isinstance(reader.op, Reduce)
        return reader if is_summed and node.inputs[0].shape == node.inputs[1].shape else None

    def _images(self, node: Node) -> list[Value]:
        """The inputs and results that the node's blocked form has in that layout."""
        op, inputs = node.op, list(node.inputs)
        if isinstance(op, Elementwise | Broadcast):
            inputs = [x for x in inputs if x.shape == node.output.shape]
        elif isinstance(op, StoredNorm):
            inputs = inputs[:1]
        elif isinstance(op, Conv | ConvTranspose | ConvKernels):
            inputs = inputs[reads_plain(node, self.block) : 2 if isinstance(op, ConvKernels) else 1]
        return inputs if isinstance(op, Reduce | ConvKernels) else [*inputs, *node.outputs]

    def _product_gains(self, conv: Convolution, family: list[Node], selector: Selector) -> dict[Node, float]:
        if conv.groups > 1 and not conv.groups == conv.channels == conv.filters:
            return {}
        window = conv.window
        times: dict[type, float] = {Conv: costs.forward(conv, self.block)}
        if min(map(min, transposed_window(window, conv.sizes).pads)) >= 0:
            times[ConvTranspose] = costs.for_input(conv, self.block)
        if math.prod(conv.outputs) <= _MOST_SUMMED and (conv.groups > 1 or max(window.dilation) == 1):
            times[ConvKernels] = costs.for_kernels(conv, self.block)
        otherwise = selector.estimate(conv) / conv.total(1, 1, 1)
        if conv.channels < self.block and conv.filters < _FEW_BLOCKS * self.block:
            # HWNC's method for few channels fills its registers with examples, and takes a pool along.
            times = {kind: time * self._cpu.few_channels_factor for kind, time in times.items()}
        return {node: otherwise - times[type(node.op)] for node in family if type(node.op) in times}

    def _gain(self, node: Node) -> float | None:
        """None for a node that has no blocked form."""
        op, y = node.op, node.output
        x = node.inputs[0] if node.inputs and not isinstance(op, Elementwise | Broadcast) else y
        if not _is_image(x) or not (isinstance(op, Reduce) or _is_image(y)):
            return None
        sweep = self._cpu.sweep(_floats(x))
        match op:
            case Elementwise() if x.shape[2:] != (1, 1) and (passes := self._saved_passes(node)) is not None:
                return passes * sweep
            case StoredNorm():
                return self._cpu.fused_passes * sweep
            case Concat(1) | Split(_, 1):
                whole = all(fixed(part.shape)[1] % self.block == 0 for part in node.inputs + node.outputs)
                return 0 if whole else None
            case Reduce("Sum" | "Mean", (2, 3) | (0, 2, 3)) | Upsample(_, False):
                return 0
            case Broadcast() if not varies_in_space(node.inputs[0], y):
                return 0
            case MaxPool(window) | AvgPool(window) if max(window.dilation) == 1:
                fits = all(max(pads) < size for pads, size in zip(window.pads, window.kernel, strict=True))
                return costs.pool_gain(self._cpu, window, _floats(y)) if fits else None
            case AvgPoolGradient(window) if window == window.unpadded()._replace(stride=window.kernel):
                return sweep if window.covered(x.shape[2:]) == y.shape[2:] else None
        return None

    def _saved_passes(self, node: Node) -> float | None:
        """For an elementwise node: how many passes over its result fusion saves."""
        op, y, cpu = node.op, node.output, self._cpu
        numbers = [x for x in node.inputs if x.shape != y.shape]
        if len(numbers) == len(node.inputs) or any(varies_in_space(x, y) for x in numbers):
            return None
        if any(x.dtype != "float32" for x in node.inputs):
            return None
        if as_activation(op):
            # Every method of convolution takes its activation along.
            return 0 if isinstance(node.inputs[0].op, Conv) else cpu.fused_passes
        name = op.name if isinstance(op, Binary) else None
        if name in ("Add", "Sub", "Mul") or (name == "Div" and node.inputs[1] in numbers):
            is_fused = numbers or name == "Add" or self.sum_of(node)
            return cpu.fused_passes if is_fused else 0
        # Other functions could make infinities in the channels that fill up the last block.
        is_safe = fixed(y.shape)[1] % self.block == 0
        return 0 if is_safe and all(_floats(x) == 1 for x in numbers) else None
