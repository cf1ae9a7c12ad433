"""Layout assignment: chooses which nodes work in HWNC, and each convolution's method.

Each node that has a form in HWNC would gain or lose some time there, and each change of layout costs some. A
walk back from the outputs adds up what having each value in HWNC is worth, and a walk forward then decides.
In `Conv -> Add -> Conv` the Add loses a little, but stays in HWNC, since leaving would take two conversions.
"""

import math
from collections import defaultdict
from collections.abc import Mapping

from netc.compiler.passes.constant_folding import ConstantAnalysis
from netc.compiler.passes.rewrite import use_counts
from netc.compiler.targets.cpu import costs
from netc.compiler.targets.cpu.blocked.images import Block, Unblock
from netc.compiler.targets.cpu.conv.families import (
    convolution_families,
    is_activation,
    is_image,
    varies_in_space,
)
from netc.compiler.targets.cpu.conv.methods import Method, Selector, is_tiled
from netc.spec.ir import dims
from netc.spec.ir.graph import Graph, Node, Value
from netc.spec.ir.primitives.elementwise import Elementwise
from netc.spec.ir.primitives.movement import Broadcast, Concat, Pad, Slice, Split
from netc.spec.ir.primitives.reductions import Reduce
from netc.spec.ir.primitives.spatial.convolution import Conv, ConvKernels, ConvTranspose
from netc.spec.ir.primitives.spatial.pooling import AvgPool, AvgPoolGradient, MaxPool, MaxPoolGradient, Pool
from netc.spec.ir.primitives.spatial.windows import Window


class LayoutAssignment:
    def __init__(self, graph: Graph, sizes: Mapping[str, int], threads: int, selector: Selector) -> None:
        self._cpu = selector.processor
        self._threads = threads
        self._sizes = sizes
        self._constants = ConstantAnalysis(graph)
        self.nodes = [node for node in graph.nodes() if node.output not in self._constants]
        uses = use_counts(graph)
        self._only_reader = {
            node.inputs[0]: node for node in self.nodes if node.inputs and uses[node.inputs[0]] == 1
        }
        self.methods: dict[Node, Method] = {}
        # The time that each node that could work in HWNC would save there, conversions aside.
        self._gains: dict[Node, float] = {}
        self._choose_methods(selector)
        self._gains |= {node: gain for node in self.nodes if (gain := self._gain(node)) is not None}
        self.in_hwnc = self._choose_layouts(graph) if self.methods else set()

    def method_names(self) -> dict[str, str]:
        """How each convolution is computed, by its layer's path."""
        return {
            node.origin.path: str(self.methods[node]) if node in self.in_hwnc else "direct"
            for node in reversed(self.nodes)
            if node in self.methods and node.origin
        }

    def is_tiled(self) -> bool:
        return any(is_tiled(method) for node, method in self.methods.items() if node in self.in_hwnc)

    def expected(self, size: dims.Dim) -> int:
        return costs.expected_size(size, self._sizes)

    def followers(self, conv: Node) -> tuple[Node | None, Node | None]:
        """The activation, and then the pool, that alone read a convolution's result."""
        activation = self._only_reader.get(conv.output)
        if activation and not is_activation(activation):
            activation = None
        reader = self._only_reader.get((activation or conv).output)
        return activation, reader if reader and isinstance(reader.op, MaxPool | AvgPool) else None

    def _floats(self, value: Value) -> int:
        return self.expected(dims.product(value.shape))

    def _choose_methods(self, selector: Selector) -> None:
        """A convolution and its gradients get one method, so that they share their transformed kernels."""

        def pool(conv: Node) -> Window | None:
            reader = self.followers(conv)[1]
            return reader.op.window if reader and isinstance(reader.op, Pool) else None

        families = convolution_families(
            self.nodes, self._constants, self._sizes, self._threads, self._cpu, pool
        )
        for conv, nodes in families.items():
            method, gain = selector.choose(conv)
            self.methods |= dict.fromkeys(nodes, method)
            self._gains |= dict.fromkeys(nodes, gain / conv.total(1, 1, 1))

    def _gain(self, node: Node) -> float | None:
        """None for a node that has no form in HWNC."""
        cpu, op, y = self._cpu, node.op, node.output
        x = node.inputs[0] if node.inputs else y
        if not is_image(x if isinstance(op, Reduce) else y):
            return None
        spatial = tuple(range(2, x.rank))
        match op:
            case Block() | Unblock():
                return 0
            case Elementwise():
                whole = [v for v in node.inputs if varies_in_space(v, y)]
                fits = all(v.rank == y.rank and v.shape[2:] == y.shape[2:] for v in whole)
                if fits and any(v.shape == y.shape for v in whole):
                    return -cpu.hwnc_elementwise_factor * cpu.sweep(self._floats(y))
            case Concat(axis) | Split(_, axis):
                return 0 if axis == 1 and all(map(is_image, node.inputs + node.outputs)) else None
            case Reduce("Sum" | "Mean", axes) if axes in (spatial, (0, *spatial)) and x.dtype == "float32":
                return cpu.sweep(self._floats(x))
            case Broadcast() if x.rank == y.rank and x.shape[:2] == y.shape[:2] and not varies_in_space(x, y):
                return cpu.sweep(self._floats(y))
            case Pad(amounts, 0) if amounts[:2] == ((0, 0), (0, 0)) and is_image(x) and x.dtype == "float32":
                return cpu.sweep(self._floats(y))
            case Slice(bounds) if (
                bounds[0][0] >= 2 and is_image(x) and all(isinstance(n, int) for b in bounds for n in b)
            ):
                return cpu.sweep(self._floats(y))
            case MaxPool(window) | AvgPool(window) if is_image(x):
                taps = min(math.prod(window.kernel), sum(window.kernel) * cpu.separable_pool_factor)
                blocked = x.rank == 4 and x.shape[1] % cpu.lanes == 0
                plain = cpu.native_pool if self._threads == 1 else cpu.threaded_pool
                lowered = cpu.hwnc_max_pool if isinstance(op, MaxPool) else cpu.hwnc_average_pool
                return taps * self._floats(y) * ((cpu.blocked_pool if blocked else plain) - lowered)
            case MaxPoolGradient(window) | AvgPoolGradient(window) if is_image(x):
                return math.prod(window.kernel) * self._floats(node.inputs[-1]) * cpu.pool_gradient_gain
        return None

    def _choose_layouts(self, graph: Graph) -> set[Node]:
        """Finds, from the outputs back, what having each value in HWNC is worth; then decides in order."""
        outputs = set(graph.outputs.values())
        worth: dict[Value, float] = defaultdict(float)
        needed_as_nchw = set(outputs)
        ahead = {}
        for node in reversed(self.nodes):
            if node not in self._gains:
                needed_as_nchw.update(node.inputs)
                continue
            ahead[node] = self._gains[node]
            for y in self._images(node)[1]:
                price = self._cpu.conversion(self._floats(y))
                ahead[node] += min(price, max(-price, worth[y]))
                if y in needed_as_nchw and worth[y] >= 0:
                    ahead[node] -= price
            for x in self._images(node)[0]:
                worth[x] += ahead[node]

        chosen: set[Node] = set()
        in_hwnc: set[Value] = set()
        only_hwnc: set[Value] = set()
        for node in self.nodes:
            if node not in self._gains:
                only_hwnc.difference_update(node.inputs)
                continue
            inputs, results = self._images(node)
            spared = sum(self._cpu.conversion(self._floats(x)) for x in inputs if x in only_hwnc)
            added = sum(self._cpu.conversion(self._floats(x)) for x in inputs if x not in in_hwnc)
            if ahead[node] + spared - added > 0:
                chosen.add(node)
                in_hwnc.update(inputs, results)
                only_hwnc.update(results)
            else:
                only_hwnc.difference_update(inputs)
        return chosen

    def _images(self, node: Node) -> tuple[list[Value], list[Value]]:
        """The inputs and results that the node's form in HWNC has in HWNC."""
        op, inputs = node.op, list(dict.fromkeys(node.inputs))
        if isinstance(op, Conv | ConvTranspose):
            inputs = inputs[:1]
        elif isinstance(op, Elementwise | Broadcast):
            inputs = [x for x in inputs if varies_in_space(x, node.output)]
        elif isinstance(op, Unblock):
            inputs = []
        return inputs, [] if isinstance(op, Reduce | ConvKernels | Block) else list(node.outputs)
