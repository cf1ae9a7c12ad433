"""Rewrites the nodes that the layout assignment chose to work in HWNC, with conversions where layouts meet.

`Relu(Conv(x, w))` becomes `nchw(method(hwnc(x), w, epilogue = Relu))`.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from netc.compiler.passes.rewrite import Results, rewrite
from netc.compiler.targets.cpu import pools
from netc.compiler.targets.cpu.blocked.images import Block, Unblock
from netc.compiler.targets.cpu.conv.families import varies_in_space
from netc.compiler.targets.cpu.conv.methods import absorbs, from_taps, to_taps
from netc.compiler.targets.cpu.conv.strips import Epilogue
from netc.compiler.targets.cpu.hwnc import ZERO, Hwnc, Wide, fixed, sum_rows
from netc.compiler.targets.cpu.layout_assignment import LayoutAssignment
from netc.spec.ir import dims
from netc.spec.ir.graph import Graph, Node, Primitive, Value
from netc.spec.ir.primitives.elementwise import Clip, Elementwise
from netc.spec.ir.primitives.movement import Broadcast, Concat, Pad, Slice, Split, concat, reshape, split
from netc.spec.ir.primitives.reductions import Reduce
from netc.spec.ir.primitives.spatial.convolution import Conv, ConvKernels, ConvTranspose
from netc.spec.ir.primitives.spatial.pooling import AvgPool, AvgPoolGradient, MaxPool, MaxPoolGradient


def to_hwnc(graph: Graph, chosen: LayoutAssignment) -> Graph:
    return rewrite(graph, _Layout(chosen).rule) if chosen.in_hwnc else graph


class _Layout:
    """Nodes still give results in NCHW. Conversions that nothing reads drop out."""

    def __init__(self, chosen: LayoutAssignment) -> None:
        self.chosen = chosen
        # By value of the old graph: what it has become, and that in HWNC.
        self.new: dict[Value, Value] = {}
        self.rows: dict[Value, Hwnc] = {}
        nodes = [node for node in chosen.nodes if node in chosen.in_hwnc]
        # Activations and pools that ran as part of their convolution.
        self.absorbed: dict[Node, Hwnc] = {}
        # The two gradients of one convolution share their work on the upstream gradient.
        for_kernels = {
            (n.inputs[1], n.op.window, chosen.methods[n]): n for n in nodes if isinstance(n.op, ConvKernels)
        }
        self.partners = {
            node: partner
            for node in nodes
            if isinstance(node.op, ConvTranspose)
            and (partner := for_kernels.get((node.inputs[0], node.op.window, chosen.methods[node])))
            and partner.inputs[0].shape == node.output.shape
            and partner.inputs[0].node.serial < node.serial < partner.serial
        }
        self.kernel_gradients: dict[Node, Value | None] = {}
        self.orders: Counter[bytes] = Counter()

    def rule(self, node: Node, inputs: list[Value]) -> Results:
        self.new.update(zip(node.inputs, inputs, strict=True))
        if node not in self.chosen.in_hwnc:
            return None
        results = [self.absorbed[node]] if node in self.absorbed else self._lower(node, inputs)
        if isinstance(results, Value):
            return reshape(results, node.output.shape)
        self.rows.update(zip(node.outputs, results, strict=True))
        # What leaves the blocked layout can go straight to NCHW as well.
        return None if isinstance(node.op, Unblock) else [rows.nchw() for rows in results]

    def _rows(self, value: Value) -> Hwnc:
        if value not in self.rows:
            self.rows[value] = Hwnc.of(self.new[value])
        return self.rows[value]

    def _base(self, operands: list[Hwnc]) -> Hwnc:
        """The order of rows that operands meet in: the one that most convolutions have given so far."""
        return min(operands, key=lambda x: (not x.is_dense, -self.orders[x.order], x.value.node.serial)).dense

    def _wide(self, rows: Hwnc) -> Wide:
        return Wide(rows, self.chosen.expected(rows.batch))

    def _lower(self, node: Node, inputs: list[Value]) -> Sequence[Hwnc] | Value:
        op, sizes = node.op, fixed(node.output.shape[2:])
        if isinstance(op, Elementwise):
            return [self._elementwise(node, inputs)]
        if isinstance(op, Broadcast):
            return [Hwnc(reshape(inputs[0], (1, *node.output.shape[:2])), np.zeros(sizes, int))]
        if isinstance(op, Unblock):
            return [Hwnc.in_order(op.to_hwnc(*inputs), sizes)]
        x = self._rows(node.inputs[0])
        match op:
            case Block():
                return op.from_hwnc(x.take(x.table.reshape(-1)), sizes)
            case Conv(window):
                followers, epilogue = self._epilogue(node, *inputs[2:])
                y = self.chosen.methods[node].forward(x, to_taps(inputs[1]), window, sizes, epilogue)
                self.absorbed |= dict.fromkeys(followers, y)
                self.orders[y.order] += 1
                return [y]
            case ConvTranspose(window):
                partner = self.partners.get(node)
                saved = self._rows(partner.inputs[0]) if partner and partner.inputs[0] in self.new else None
                spread, for_taps = self.chosen.methods[node].backward(
                    x, to_taps(inputs[1]), saved, window, sizes
                )
                assert spread is not None
                if partner:
                    self.kernel_gradients[partner] = for_taps
                return [self._biased(spread.dense, inputs[2]) if inputs[2:] else spread]
            case ConvKernels(window):
                taps = self.kernel_gradients.get(node)
                taps = (
                    taps
                    or self.chosen.methods[node].backward(
                        self._rows(node.inputs[1]), None, x, window, x.table.shape
                    )[1]
                )
                assert taps is not None
                return from_taps(taps, window.kernel)
            case MaxPool(window):
                return [pools.max_pool(x, window)]
            case MaxPoolGradient(window):
                return [pools.max_pool_gradient(x, self._rows(node.inputs[2]), window)]
            case AvgPool(window):
                return [pools.average_pool(x, window)]
            case AvgPoolGradient(window):
                return [pools.average_pool_gradient(x, window, sizes)]
            case Concat():
                parts = [self._rows(part) for part in node.inputs]
                base = self._base(parts)
                return [base.holding(concat([part.ordered_as(base) for part in parts], 2))]
            case Split(widths):
                return [x.holding(part) for part in split(x.value, widths, 2)]
            case Pad(amounts):
                return [
                    Hwnc(
                        x.value, np.pad(x.table, [fixed(pair) for pair in amounts[2:]], constant_values=ZERO)
                    )
                ]
            case Slice(bounds):
                cuts = {axis - 2: slice(start, stop) for axis, start, stop in bounds}
                return [
                    Hwnc(x.value, x.table[tuple(cuts.get(axis, slice(None)) for axis in range(x.table.ndim))])
                ]
        assert isinstance(op, Reduce)
        x = x.dense
        summed = (
            self._wide(x).sum(x.value)
            if 0 in op.axes
            else sum_rows(reshape(x.value, (x.count, x.batch * x.channels)))
        )
        return summed if op.kind == "Sum" else summed / dims.product(op.across(node))

    def _biased(self, y: Hwnc, bias: Value) -> Hwnc:
        wide = self._wide(y)
        return y.holding(wide.view(y.value) + wide.spread(bias))

    def _epilogue(self, conv: Node, bias: Value | None = None) -> tuple[list[Node], Epilogue]:
        """The activation and the pool that alone read a convolution's result, and how to apply them."""
        activation, reader = (
            node if node in self.chosen.in_hwnc else None for node in self.chosen.followers(conv)
        )
        pool = reader.op if reader and isinstance(reader.op, MaxPool | AvgPool) else None
        stays_apart = activation is None and reader is not None and reader.inputs[0] is not conv.output
        if pool and (stays_apart or not absorbs(self.chosen.methods[conv], pool.window)):
            pool = None

        def activated(y: Hwnc, bias: Value | None) -> Hwnc:
            y = self._biased(y, bias) if bias else y
            return y.holding(activation.op(self._wide(y).view(y.value))) if activation else y

        def apply(y: Hwnc, bias: Value | None) -> Hwnc:
            if isinstance(pool, MaxPool) and (activation is None or _rises(activation.op)):
                return activated(pools.max_pool(y, pool.window), bias)
            y = activated(y, bias)
            return (
                (pools.max_pool if isinstance(pool, MaxPool) else pools.average_pool)(y, pool.window)
                if pool
                else y
            )

        followers = [node for node in (activation, reader if pool else None) if node]
        return followers, Epilogue(bias, apply, pool.window.kernel if pool else None)

    def _elementwise(self, node: Node, inputs: list[Value]) -> Hwnc:
        y = node.output
        base = self._base([self._rows(x) for x in node.inputs if x.shape == y.shape])
        wide = self._wide(base)
        padded = [(1,) * (y.rank - x.rank) + x.shape for x in inputs]
        # Numbers and per-channel vectors can be spread along long rows; anything else broadcasts as it is.
        is_wide = all(
            x.shape == y.shape or (shape[0] == 1 and not varies_in_space(x, y))
            for x, shape in zip(inputs, padded, strict=True)
        )
        operands = []
        for old, new, shape in zip(node.inputs, inputs, padded, strict=True):
            if varies_in_space(old, y):
                value = self._rows(old).ordered_as(base)
                operands.append(wide.view(value) if is_wide else value)
            elif dims.product(shape) == 1:
                operands.append(reshape(new, ()))
            else:
                operands.append(wide.spread(new) if is_wide else reshape(new, shape[:2]))
        return base.holding(node.op(*operands))


def _rises(activation: Primitive) -> bool:
    """Whether it commutes with a maximum."""
    return isinstance(activation, Clip) or getattr(activation, "name", "") in ("Relu", "Sigmoid", "Tanh")
