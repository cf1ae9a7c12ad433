"""Keeps the pixels that a geometric layer brings in from outside the image out of the loss.

Each resampling gives a mask, which is 1 where a pixel comes from inside the image. The mask travels with the
tensor through all that has no weights, and spreads to the prediction where the two meet. Sums and means that
only the loss reads are then taken under it:

    mean((y - target) ** 2)    becomes    sum((y - target) ** 2 * inside) / sum(inside)
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import mul

from netc.spec.ir import dims
from netc.spec.ir.dims import Shape
from netc.spec.ir.graph import Node, Value, made_by, replay, trace
from netc.spec.ir.net import CheckedNet, Step
from netc.spec.ir.primitives.elementwise import ByMode, Elementwise, binary, broadcast_shape, cast, where
from netc.spec.ir.primitives.indexing import Gather
from netc.spec.ir.primitives.leaves import Constant, Size, Weight, scalar, scalar_value
from netc.spec.ir.primitives.movement import (
    Concat,
    Pad,
    Reshape,
    Slice,
    Split,
    Transpose,
    broadcast,
    reshape,
)
from netc.spec.ir.primitives.reductions import Average, Reduce, total
from netc.spec.ir.primitives.spatial.resampling import AllInside, Resample

# For a tensor, a float32 mask of its rank that broadcasts to it.
Masks = dict[Value, Value]
_LOWEST = -3e38


def without_outside_pixels(net: CheckedNet) -> CheckedNet:
    if net.loss is None:
        return net
    nodes = trace([net.loss])
    # The net itself sees every pixel, also in a head that only the loss reads.
    in_net = set(trace([*net.outputs.values(), *[node.output for node in nodes if _has_weights(node)]]))
    masks: Masks = {}
    # The second walk carries on the masks that predictions took from their targets in the first.
    for _ in range(2):
        for node in nodes:
            with made_by(node.origin):
                if node.output not in masks:
                    masks.update(zip(node.outputs, _masks_of(node, masks, node in in_net), strict=False))
                if node not in in_net and node.output in masks and isinstance(node.op, Elementwise):
                    for x in node.inputs:
                        _spread(masks[node.output], x, masks)

    def reduces(node: Node) -> bool:
        return isinstance(node.op, Reduce) and node not in in_net and _reduces_pixels(node, masks)

    def rule(node: Node, inputs: list[Value]) -> Value | None:
        if reduces(node):
            assert isinstance(node.op, Reduce)
            return _reduced(node.op, inputs[0], masks[node.inputs[0]])
        if isinstance(node.op, Average) and reduces(summed := node.inputs[0].node):
            x = summed.inputs[0]
            return node.op(inputs[0], _count(inputs[1], x.shape, masks[x]))
        return None

    return rewritten(net, reduces, rule)


def rewritten(
    net: CheckedNet, changes: Callable[[Node], bool], rule: Callable[[Node, list[Value]], Value | None]
) -> CheckedNet:
    """Applies a rule to the nodes that change and to all that read them. The net's steps are updated."""
    stale: set[Value] = set()
    nodes = []
    for node in trace([*net.outputs.values(), *filter(None, [net.loss]), *net.updates.values()]):
        if changes(node) or not stale.isdisjoint(node.inputs):
            stale.update(node.outputs)
            nodes.append(node)
    new: dict[Value, Value] = {}
    replay(nodes, new, rule)
    update_steps(net.root, new)
    outputs, updates = ({name: new.get(y, y) for name, y in ys.items()} for ys in (net.outputs, net.updates))
    return replace(net, outputs=outputs, updates=updates, loss=net.loss and new.get(net.loss, net.loss))


def update_steps(root: Step, new: Mapping[Value, Value]) -> None:
    for step in root.walk():
        if step.kind != "input":
            step.inputs, step.outputs = ([new.get(x, x) for x in xs] for xs in (step.inputs, step.outputs))


def _has_weights(node: Node) -> bool:
    """Whether it is a layer with weights. A weight that only scales a loss makes none."""
    return not isinstance(node.op, Elementwise) and any(isinstance(x.op, Weight) for x in node.inputs)


def _masks_of(node: Node, masks: Masks, in_net: bool) -> Sequence[Value]:
    """The masks of a node's results, if they have any."""
    op, y = node.op, node.output
    known = [masks[x] for x in node.inputs if x in masks]
    if isinstance(op, Resample) and node.origin and not getattr(node.origin.settings, "alone", False):
        x, *moves = node.inputs
        inside = masks[x] if x in masks else AllInside()(x)
        inside = broadcast(inside, (x.shape[0], inside.shape[1], *x.shape[2:]))
        return [_rounded(replace(op, repeats_edge=False, nearest=False)(inside, *moves))]
    if not known:
        return ()
    if isinstance(op, Elementwise):
        mask = reduce(mul, dict.fromkeys(known))
        return [reshape(mask, (1,) * (y.rank - mask.rank) + mask.shape)]
    if isinstance(op, ByMode):
        shape = broadcast_shape(*[mask.shape for mask in known])
        return [op(*[broadcast(masks.get(x) or scalar(1), shape) for x in node.inputs])]
    if isinstance(op, Reshape) and y.shape[:1] + y.shape[-2:] == (small := _as_image(known[0])):
        return [reshape(known[0], (small[0], *[1] * (y.rank - 3), *small[1:]))]
    if isinstance(op, Reshape | Transpose | Slice | Split | Concat | Pad):
        op = replace(op, value=1.0) if isinstance(op, Pad) else op
        return Node(op, [broadcast(masks.get(x) or scalar(1), x.shape) for x in node.inputs]).outputs
    if isinstance(op, Gather) and op.axis == 0 and node.inputs[1] in masks:
        mask = masks[node.inputs[1]]
        return [reshape(mask, mask.shape + (1,) * (y.rank - mask.rank))]
    if in_net:
        return ()
    if isinstance(op, Reduce) and node.inputs[0] in masks:
        left = total(known[0], op.axes, op.keep)
        return [binary("Min", left, 1)] if any(size != 1 for size in left.shape[1:]) else ()
    return _on_grid(known[-1], y)


def _as_image(mask: Value) -> Shape | None:
    """The batch, height and width of a mask that is the same for all channels."""
    is_image = mask.rank > 2 and all(size == 1 for size in mask.shape[1:-2])
    return mask.shape[:1] + mask.shape[-2:] if is_image else None


def _on_grid(mask: Value, y: Value) -> Sequence[Value]:
    """The mask for the result of any other primitive: the same, or stretched over a pooled or resized one."""
    if mask.rank == y.rank and all(m in (1, n) for m, n in zip(mask.shape, y.shape, strict=True)):
        return [mask]
    if mask.rank != 4 or y.rank != 4 or mask.shape[0] != y.shape[0]:
        return ()
    if mask.shape[1] not in (1, y.shape[1]):
        mask = binary("Min", total(mask, [1], keep=True), 1)
    if mask.shape[2:] == y.shape[2:]:
        return [mask]
    across, down = (scalar(mask.shape[axis]) / scalar(y.shape[axis]) for axis in (3, 2))
    units = [Constant(rows, "float32", (2, 3))() for rows in (((1, 0, 0), (0, 0, 0)), ((0, 0, 0), (0, 1, 0)))]
    stretch = broadcast(across * units[0] + down * units[1], (y.shape[0], 2, 3))
    return [_rounded(Resample(("affine",), y.shape[2:], repeats_edge=True)(mask, stretch))]


def _rounded(mask: Value) -> Value:
    return cast(binary("Greater", mask, 0.5))


def _spread(mask: Value, x: Value, masks: Masks) -> None:
    """Gives the mask to a tensor that meets a masked one pixel by pixel, and to what that rearranges."""
    while x not in masks and x.rank == mask.rank and broadcast_shape(x.shape, mask.shape) == x.shape:
        masks[x] = mask
        if not isinstance(x.op, Reshape):
            break
        x, mask = x.node.inputs[0], reshape(broadcast(mask, x.shape), x.node.inputs[0].shape)


def _reduces_pixels(node: Node, masks: Masks) -> bool:
    assert isinstance(node.op, Reduce)
    mask = masks.get(node.inputs[0])
    return mask is not None and any(mask.shape[axis] != 1 for axis in node.op.axes)


def _reduced(op: Reduce, x: Value, mask: Value) -> Value:
    if op.kind not in ("Sum", "Mean"):
        inside = binary("Greater", mask, 0)
        return op(where(inside, x, _LOWEST if x.dtype == "float32" else -(2**62)))
    summed = total(x * cast(mask, x.dtype), op.axes, op.keep)
    if op.kind == "Sum":
        return summed
    repeats = dims.product(x.shape[axis] for axis in op.axes if mask.shape[axis] == 1)
    return Average()(summed, total(mask * scalar(repeats), op.axes, op.keep))


def _count(count: Value, shape: Shape, mask: Value) -> Value:
    """What a masked sum over a tensor of this shape is divided by. A count that is a sum is masked itself."""
    size = count.op.size if isinstance(count.op, Size) else scalar_value(count)
    if size is None:
        return count
    per_value = dims.product(mask.shape)
    size = int(size) if isinstance(size, float) and size.is_integer() else size
    if not isinstance(size, float) and size % per_value == 0:
        return total(mask * scalar(size // per_value))
    return total(mask * (count / scalar(per_value)))
