"""Primitives that move, copy or drop elements without arithmetic."""

from collections.abc import Iterable, Mapping, Sequence

from netc.spec.ir import dims
from netc.spec.ir.dims import Dim, Shape
from netc.spec.ir.graph import DType, Gradients, Node, Primitive, Type, Value, Writer, primitive
from netc.spec.ir.primitives.leaves import scalar, scalar_value


def replace_axis(shape: Shape, axis: int, *sizes: Dim) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


@primitive
class Reshape(Primitive):
    shape: Shape

    def types(self, x: Value) -> Sequence[Type]:
        return [(x.dtype, self.shape)]

    def gradient(self, node: Node, g: Value) -> Gradients:
        return [reshape(g, node.inputs[0].shape)]

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        # ONNX's 0 (keep) and -1 (the rest) avoid computing sizes at run time.
        before = node.inputs[0].shape
        sizes = [
            0 if not isinstance(n, int) and before[i : i + 1] == (n,) else n for i, n in enumerate(self.shape)
        ]
        unknown = [i for i, size in enumerate(sizes) if not isinstance(size, int)]
        if unknown:
            sizes[unknown[0]] = -1
        return writer.op("Reshape", *inputs, writer.sizes(sizes))

    def across(self, node: Node) -> Iterable[Dim]:
        # A name keeps its meaning while the same elements come before its axis.
        def places(shape: Shape) -> set[tuple[str, Dim]]:
            return {
                (name, dims.product(shape[:i])) for i, size in enumerate(shape) for name in dims.names(size)
            }

        return [dims.symbol(name) for name, _ in places(node.inputs[0].shape) ^ places(self.shape)]


@primitive
class Transpose(Primitive):
    order: tuple[int, ...]

    def types(self, x: Value) -> Sequence[Type]:
        return [(x.dtype, tuple([x.shape[axis] for axis in self.order]))]

    def gradient(self, node: Node, g: Value) -> Gradients:
        return [transpose(g, [self.order.index(axis) for axis in range(g.rank)])]

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        return writer.op("Transpose", *inputs, perm=self.order)


@primitive
class Broadcast(Primitive):
    shape: Shape

    def types(self, x: Value) -> Sequence[Type]:
        return [(x.dtype, self.shape)]

    def gradient(self, node: Node, g: Value) -> Gradients:
        return [g]

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        return writer.op("Expand", *inputs, writer.sizes(self.shape))


@primitive
class Concat(Primitive):
    axis: int

    def types(self, *parts: Value) -> Sequence[Type]:
        total = sum(part.shape[self.axis] for part in parts)
        return [(parts[0].dtype, replace_axis(parts[0].shape, self.axis, total))]

    def gradient(self, node: Node, g: Value) -> Gradients:
        return split(g, [part.shape[self.axis] for part in node.inputs], self.axis)

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        return writer.op("Concat", *inputs, axis=self.axis)

    def across(self, node: Node) -> Iterable[Dim]:
        return [node.output.shape[self.axis]]


@primitive
class Split(Primitive):
    sizes: Shape
    axis: int

    def types(self, x: Value) -> Sequence[Type]:
        return [(x.dtype, replace_axis(x.shape, self.axis, size)) for size in self.sizes]

    def gradient(self, node: Node, *upstream: Value | None) -> Gradients:
        parts = [g or zeros(part.shape) for g, part in zip(upstream, node.outputs, strict=True)]
        return [concat(parts, self.axis)]

    def emit(self, writer: Writer, node: Node, *inputs: str) -> Sequence[str]:
        return writer.ops("Split", [*inputs, writer.sizes(self.sizes)], len(self.sizes), axis=self.axis)

    def across(self, node: Node) -> Iterable[Dim]:
        return [node.inputs[0].shape[self.axis]]


@primitive
class Slice(Primitive):
    # (axis, start, stop), with 0 <= start < stop <= size.
    bounds: tuple[tuple[int, Dim, Dim], ...]

    def types(self, x: Value) -> Sequence[Type]:
        sizes = {axis: stop - start for axis, start, stop in self.bounds}
        return [(x.dtype, tuple([sizes.get(axis, size) for axis, size in enumerate(x.shape)]))]

    def gradient(self, node: Node, g: Value) -> Gradients:
        shape = node.inputs[0].shape
        return [pad(g, {axis: (start, shape[axis] - stop) for axis, start, stop in self.bounds})]

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        shape = node.inputs[0].shape

        def position(axis: int, at: Dim) -> Dim:
            # Counted from the end, it may be a constant.
            back = at - shape[axis]
            return at if isinstance(at, int) or not isinstance(back, int) else back or 2**62

        starts = writer.sizes([position(axis, start) for axis, start, _ in self.bounds])
        stops = writer.sizes([position(axis, stop) for axis, _, stop in self.bounds])
        return writer.op("Slice", *inputs, starts, stops, writer.sizes([axis for axis, _, _ in self.bounds]))

    def across(self, node: Node) -> Iterable[Dim]:
        return [size for axis, *ends in self.bounds for size in (node.inputs[0].shape[axis], *ends)]


@primitive
class Pad(Primitive):
    # The cells added before and after each axis.
    amounts: tuple[tuple[Dim, Dim], ...]
    value: float

    def types(self, x: Value) -> Sequence[Type]:
        return [(x.dtype, tuple([n + a + b for n, (a, b) in zip(x.shape, self.amounts, strict=True)]))]

    def gradient(self, node: Node, g: Value) -> Gradients:
        shape = node.inputs[0].shape
        return [
            crop(g, {axis: (before, before + shape[axis]) for axis, (before, _) in enumerate(self.amounts)})
        ]

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        amounts = writer.sizes([side[0] for side in self.amounts] + [side[1] for side in self.amounts])
        # ONNX Runtime merges a Pad of +0.0 into a following pool, whose own padding means something else.
        return writer.op("Pad", *inputs, amounts, writer.scalar(self.value or -0.0))

    def across(self, node: Node) -> Iterable[Dim]:
        return [n for n, amount in zip(node.output.shape, self.amounts, strict=True) if amount != (0, 0)]


def reshape(x: Value, shape: Iterable[Dim]) -> Value:
    shape = tuple(shape)
    return x if x.shape == shape else Reshape(shape)(x)


def transpose(x: Value, order: Iterable[int]) -> Value:
    order = tuple(order)
    return x if order == tuple(range(x.rank)) else Transpose(order)(x)


def swap_axes(x: Value, a: int = -2, b: int = -1) -> Value:
    order = list(range(x.rank))
    order[a], order[b] = order[b], order[a]
    return transpose(x, order)


def broadcast(x: Value, shape: Iterable[Dim]) -> Value:
    shape = tuple(shape)
    return x if x.shape == shape else Broadcast(shape)(x)


def zeros(shape: Iterable[Dim], dtype: DType = "float32") -> Value:
    return broadcast(scalar(0, dtype), shape)


def is_zeros(x: Value) -> bool:
    return isinstance(x.op, Broadcast) and scalar_value(x.node.inputs[0]) == 0


def along(x: Value, axis: int, rank: int) -> Value:
    """A vector, shaped to broadcast along one axis of a tensor of this rank."""
    return reshape(x, x.shape + (1,) * (rank - 1 - axis % rank))


def concat(parts: Sequence[Value], axis: int) -> Value:
    return parts[0] if len(parts) == 1 else Concat(axis % parts[0].rank)(*parts)


def stack(parts: Sequence[Value]) -> Value:
    """The parts along a new first axis."""
    shape = parts[0].shape
    joined = concat([part if shape else reshape(part, [1]) for part in parts], 0)
    return reshape(joined, (len(parts), *shape))


def split(x: Value, sizes: Sequence[Dim], axis: int) -> Sequence[Value]:
    return [x] if len(sizes) == 1 else Node(Split(tuple(sizes), axis % x.rank), [x]).outputs


def crop(x: Value, bounds: Mapping[int, tuple[Dim, Dim]]) -> Value:
    """The part of x between (start, stop) on the given axes."""
    cuts = tuple((axis, *ends) for axis, ends in sorted(bounds.items()) if ends != (0, x.shape[axis]))
    return Slice(cuts)(x) if cuts else x


def pad(x: Value, amounts: Mapping[int, tuple[Dim, Dim]], value: float = 0) -> Value:
    every = tuple(amounts.get(axis, (0, 0)) for axis in range(x.rank))
    return x if all(amount == (0, 0) for amount in every) else Pad(every, float(value))(x)
