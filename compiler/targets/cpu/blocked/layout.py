"""Rewrites the nodes that were chosen to work in the blocked layout, with conversions where layouts meet.

`Relu(Conv(x, w) + skip)` becomes `Unblock(BlockedConv(Block(x), packed(w), Block(skip), Relu))`.
"""

import math
from collections.abc import Sequence

from netc.compiler.passes.rewrite import Results, rewrite
from netc.compiler.targets.cpu.blocked import convolutions
from netc.compiler.targets.cpu.blocked.assignment import BlockedAssignment, reads_plain
from netc.compiler.targets.cpu.blocked.epilogues import Pending, as_activation
from netc.compiler.targets.cpu.blocked.images import Block, Blocked, Unblock
from netc.compiler.targets.cpu.blocked.kernels import BlockedPool, ReorderOutput
from netc.compiler.targets.cpu.conv.methods import from_taps, to_taps
from netc.compiler.targets.cpu.hwnc import fixed
from netc.spec.ir.graph import Graph, Node, Value, made_by, replay
from netc.spec.ir.primitives.elementwise import Binary, Elementwise
from netc.spec.ir.primitives.leaves import scalar
from netc.spec.ir.primitives.movement import Broadcast, Concat, Split, Transpose, concat, reshape, split
from netc.spec.ir.primitives.normalization import StoredNorm
from netc.spec.ir.primitives.reductions import Reduce, total
from netc.spec.ir.primitives.spatial.convolution import Conv, ConvKernels, ConvTranspose
from netc.spec.ir.primitives.spatial.pooling import AvgPool, AvgPoolGradient, MaxPool, Upsample

_TO_NHWC, _FROM_NHWC = (0, 2, 3, 1), (0, 3, 1, 2)


def to_blocked(graph: Graph, chosen: BlockedAssignment) -> Graph:
    return _Layout(chosen).rewritten(graph) if chosen.nodes else graph


def with_reorders(graph: Graph) -> Graph:
    """Spells the conversions that are left. One beside a transposition to or from NHWC takes it along."""

    def rule(node: Node, inputs: list[Value]) -> Results:
        op = node.op
        if isinstance(op, Block):
            (x,) = inputs
            is_moved = isinstance(x.op, Transpose) and x.op.order == _FROM_NHWC
            return op.reordered(x.node.inputs[0], channels_last=True) if is_moved else op.expand(x)
        if isinstance(op, Transpose) and op.order == _TO_NHWC and isinstance(node.inputs[0].op, Unblock):
            reorder = inputs[0].op
            assert isinstance(reorder, ReorderOutput)
            return ReorderOutput(reorder.block, reorder.channels, True)(*inputs[0].node.inputs)
        return op.expand(*inputs) if isinstance(op, Unblock) else None

    return rewrite(graph, rule) if any(isinstance(n.op, Block | Unblock) for n in graph.nodes()) else graph


class _Layout:
    def __init__(self, chosen: BlockedAssignment) -> None:
        self.chosen, self.block = chosen, chosen.block
        # By value of the old graph: what it has become in NCHW, and in the blocked layout.
        self.new: dict[Value, Value] = {}
        self.images: dict[Value, Pending] = {}

    def rewritten(self, graph: Graph) -> Graph:
        for node in graph.nodes():
            with made_by(node.origin):
                if node in self.chosen.nodes:
                    self._add(node)
                else:
                    for x in node.inputs:
                        self._plain(x)
                    replay([node], self.new)
        return Graph(graph.name, graph.inputs, {name: self._plain(y) for name, y in graph.outputs.items()})

    def _add(self, node: Node) -> None:
        if self._is_dot(node):
            return
        results = self._lower(node)
        if isinstance(results, Value):
            self.new[node.output] = reshape(results, node.output.shape)
            return
        for y, result in zip(node.outputs, results, strict=True):
            self.images[y] = Pending.of(result) if isinstance(result, Blocked) else result
            if not self._can_wait(y):
                self._blocked(y)

    def _can_wait(self, y: Value) -> bool:
        """Whether its readers may each compute it along with their own work."""
        pending, readers = self.images[y], self.chosen.readers[y]
        if not readers <= self.chosen.nodes:
            return False
        if len(readers) == 1 or not (pending.terms or pending.products):
            return True
        # Scaling one image again costs an activation nothing, and spares keeping the result for a gradient.
        return (
            len(pending.terms) == 1
            and not pending.products
            and all(n and as_activation(n.op) for n in readers)
        )

    def _is_dot(self, node: Node) -> bool:
        """Whether it is a product that its sum will compute."""
        return node in self.chosen.nodes and self.chosen.sum_of(node) in self.chosen.nodes

    def _plain(self, x: Value) -> Value:
        if x not in self.new:
            self.new[x] = Unblock(self.block, fixed(x.shape)[1])(self._blocked(x).batch())
        return self.new[x]

    def _pending(self, x: Value) -> Pending:
        if x not in self.images:
            self.images[x] = Pending.of(Blocked(Block(self.block)(self.new[x]), fixed(x.shape), self.block))
        return self.images[x]

    def _blocked(self, x: Value) -> Blocked:
        with made_by(x.node.origin):
            image = self._pending(x).computed()
        self.images[x] = Pending.of(image)
        return image

    def _numbers(self, x: Value) -> Value:
        """An operand that is the same at every position, so that it broadcasts to [N, C]."""
        shape = ((1,) * (4 - x.rank) + x.shape)[:2]
        return reshape(self._plain(x), () if shape == (1, 1) else shape)

    def _lower(self, node: Node) -> Sequence[Blocked | Pending] | Value:
        op, shape = node.op, fixed(node.output.shape)
        match op:
            case Elementwise():
                return [self._elementwise(node)]
            case Broadcast():
                return [Pending(shape, self.block, offset=self._numbers(node.inputs[0]))]
            case StoredNorm():
                scale, shift = op.scale_and_shift(*map(self._plain, node.inputs[1:]))
                return [self._pending(node.inputs[0]).times(scale).shifted(shift)]
            case Reduce():
                return self._reduced(op, node.inputs[0])
            case Conv() | ConvTranspose():
                return [self._convolved(node, op)]
            case ConvKernels(window, groups):
                x, g = self._convolved_input(node), self._blocked(node.inputs[1])
                if groups == 1:
                    return from_taps(convolutions.dense_gradient(x, g, window), window.kernel)
                assert isinstance(x, Blocked)
                return from_taps(convolutions.depthwise_gradient(x, g, window), window.kernel)
            case Concat():
                return [
                    Blocked(concat([self._blocked(x).batch() for x in node.inputs], 1), shape, self.block)
                ]
        x = self._blocked(node.inputs[0])
        match op:
            case Split(widths):
                return [Blocked(part, fixed(part.shape), self.block) for part in split(x.batch(), widths, 1)]
            case MaxPool(window) | AvgPool(window):
                pool = BlockedPool(self.block, "Max" if isinstance(op, MaxPool) else "Average", window)
                return [x.resized(pool(x.planes()))]
            case AvgPoolGradient(window):
                shares = Pending.of(x).times(scalar(1 / math.prod(window.kernel)))
                return [shares.computed().repeated(window.kernel)]
        assert isinstance(op, Upsample)
        return [x.repeated(op.factors)]

    def _convolved_input(self, node: Node) -> Blocked | Value:
        return (self._plain if reads_plain(node, self.block) else self._blocked)(node.inputs[0])

    def _convolved(self, node: Node, op: Conv | ConvTranspose) -> Pending:
        x, kernels, *bias = node.inputs
        is_stored, shape = kernels in self.chosen.constants, fixed(node.output.shape)
        filters = convolutions.Filters(to_taps(self._plain(kernels)), self.block, is_stored, op.groups > 1)
        if isinstance(op, Conv):
            product = filters.forward(self._convolved_input(node), op.window)
        else:
            product = filters.backward(self._blocked(x), op.window, shape[2:])
        # It is computed later, but belongs to this layer.
        product = made_by(node.origin)(product)
        return Pending(shape, self.block, products=(product,), offset=self._plain(*bias) if bias else None)

    def _reduced(self, op: Reduce, x: Value) -> Value:
        factors = [self._blocked(factor) for factor in (x.node.inputs if self._is_dot(x.node) else [x])]
        means, (batch, _, height, width) = factors[0].means(*factors[1:]), fixed(x.shape)
        if 0 not in op.axes:
            return means * (height * width if op.kind == "Sum" else 1)
        summed = total(means, [0]) if batch > 1 else means
        return summed * (height * width if op.kind == "Sum" else 1 / batch)

    def _elementwise(self, node: Node) -> Blocked | Pending:
        op, y = node.op, node.output
        if activation := as_activation(op):
            x = self._pending(node.inputs[0])
            if not x.is_computed:
                return x.computed(activation)
        elif isinstance(op, Binary) and (result := self._linear(op.name, node.inputs[0], node.inputs[1], y)):
            return result
        operands = [self._blocked(x).lines() if x.shape == y.shape else self._numbers(x) for x in node.inputs]
        return Blocked(op(*operands), fixed(y.shape), self.block)

    def _linear(self, name: str, a: Value, b: Value, y: Value) -> Pending | None:
        """Arithmetic that only scales, shifts or adds images."""

        def pending(x: Value) -> Pending:
            if x.shape == y.shape:
                return self._pending(x)
            return Pending(fixed(y.shape), self.block, offset=self._numbers(x))

        if name == "Add":
            return pending(a).plus(pending(b))
        if name == "Sub" and not (a.shape == b.shape and pending(b).is_computed):
            return pending(a).plus(pending(b).times(scalar(-1)))
        if name == "Mul" and a.shape != b.shape:
            image, numbers = (a, b) if a.shape == y.shape else (b, a)
            return pending(image).times(self._numbers(numbers))
        if name == "Div" and b.shape != y.shape:
            return pending(a).times(1 / self._numbers(b))
        return None
