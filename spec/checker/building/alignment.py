"""Keeps the pixels of an example's tensors aligned when a geometric layer moves one of them.

Every tensor has a frame: the last `Motion` on its way from the inputs. Where a layer or an operator joins
tensors of different frames, those that lag behind are put through the motions that they lack:

    y = image -> random_mirror -> conv(2, 1)
    loss [y, mask] -> cross_entropy          # reads Follow(mirror)(mask)

`finish` turns each `Follow` into a resampling, and takes the pixels from outside the image out of the loss.
What only the loss reads may follow. Anything else that lags behind is an error.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from netc.spec.checker.building.outside_pixels import rewritten, without_outside_pixels
from netc.spec.diagnostics.diagnostic import Problem
from netc.spec.ir import dims
from netc.spec.ir.graph import Node, Value, replay, trace
from netc.spec.ir.net import CheckedNet, Step
from netc.spec.ir.primitives.elementwise import Binary, ByMode, Cast, Elementwise
from netc.spec.ir.primitives.leaves import Input
from netc.spec.ir.primitives.movement import Concat, Pad, Reshape, Slice, Split, Transpose
from netc.spec.ir.primitives.reductions import Reduce
from netc.spec.ir.primitives.scan import Scan, all_nodes
from netc.spec.ir.primitives.spatial.motion import Follow, Motion, follow
from netc.spec.ir.task import Task
from netc.spec.layers.augment import motion_of

_ALONE = "if it is meant to stay, give `{}` the setting `alone = true`"
# A target [N, K] counts as a flattened image if K is a multiple of its pixels, and there are this many.
_FEWEST_FLAT_PIXELS = 32


class _Pixels(NamedTuple):
    frame: Motion | None = None
    # The input or target whose pixels the tensor still has, if it may be an image.
    source: Value | None = None


class Alignment:
    """The frames of one net's tensors."""

    def __init__(self, spend: Callable[[int], None] = lambda steps: None) -> None:
        self._spend = spend
        self._pixels: dict[Value, _Pixels] = {}

    def aligned(self, step: Step, operands: Sequence[Any]) -> Sequence[Any]:
        """What a layer or operator is to be applied to. Operands that are no tensors pass through."""
        tensors = [x for x in operands if isinstance(x, Value)]
        if len(tensors) < 2 or _joins_batches(step):
            return operands
        # A flat prediction has pixels only if it is compared with a flattened image.
        grids = [x for x in tensors if x.shape[-2:] != (1, 1)]
        leaders = [x for x in grids if x.rank > 2] or grids
        frame = _latest(self._of(x).frame for x in leaders)
        if frame is None:
            return operands
        moved = [self.in_frame(x, frame) if isinstance(x, Value) else x for x in operands]
        sizes = {x.shape[-2:] for x in leaders if self.frame(x) is frame}
        for old, new in zip(operands, moved, strict=True):
            if new is not old and old.shape[-2:] in sizes and new.shape[-2:] not in sizes:
                reason = f"{old} has the size of the crop already, where it needs that of the whole image"
                raise _refusal(self._of(old).source or old, frame, reason)
        return moved

    def frame(self, x: Value) -> Motion | None:
        return self._of(x).frame

    def in_frame(self, x: Value, frame: Motion) -> Value:
        """`x` after the motions that lead from its own frame to this one, if it has pixels."""
        own, source = self._of(x)
        if source is None or own is frame:
            return x
        # A scan's placeholder, or an inner net's target, starts in the frame of its time.
        since = 0 if _name(source) else source.node.serial
        missing: list[Motion] = []
        motion: Motion | None = frame
        while motion and motion is not own and motion.move.node.serial > since:
            missing.append(motion)
            motion = motion.earlier
        self._spend(8 * len(missing))
        if not missing or not _may_be_image(source, missing[-1]):
            return x
        if own and motion is not own and not since:
            raise _refusal(source, frame, f"it has been moved by {own.step.title} at {own.step.span}")
        if obstacle := next((motion.obstacle for motion in missing if motion.obstacle), None):
            raise _refusal(source, frame, obstacle)
        return self._followed(x, missing[::-1])

    def _followed(self, x: Value, motions: list[Motion]) -> Value:
        """Moves `x` or, if it is no longer laid out as an image, the last tensors before it that are."""
        keeps_size = motions[0].before == motions[-1].after
        new: dict[Value, Value] = {}
        between: set[Node] = set()
        pending = [x]
        while pending:
            value = pending.pop()
            self._spend(2)
            if value in new or value.node in between or not (source := self._of(value).source):
                continue
            moved = None if self._is_part(value) else follow(value, motions)
            if moved and (value is x or moved.shape == value.shape):
                new[value] = moved
            elif keeps_size and value.node.inputs and self.frame(value.node.inputs[0]) is self.frame(x):
                between.add(value.node)
                pending += value.node.inputs
            else:
                size = dims.show(motions[0].before)
                reason = f"{value} does not end in that layer's {size}, or a multiple or whole part of it"
                raise _refusal(source, motions[0], reason)
        replay(sorted(between, key=lambda node: node.serial), new)
        return new[x]

    def _is_part(self, x: Value) -> bool:
        """Whether the spec has cut `x` out of a larger image. It may only look like a coarser one."""
        while isinstance(x.op, Elementwise | Reshape):
            self._spend(1)
            x = next((each for each in x.node.inputs if self._of(each).source), x.node.inputs[0])
        return isinstance(x.op, Slice | Split | Pad) and x.shape[-2:] != x.node.inputs[0].shape[-2:]

    def _of(self, x: Value) -> _Pixels:
        for node in trace([x], self._pixels):
            self._spend(1)
            self._pixels.update({y: self._pixels_of(y) for y in node.outputs})
        return self._pixels[x]

    def _pixels_of(self, y: Value) -> _Pixels:
        node, op = y.node, y.op
        if isinstance(op, Input):
            return _Pixels(None, y if y.rank > 1 and y.shape[-2:] != (1, 1) else None)
        inputs = [self._pixels[x] for x in node.inputs]
        # A vector from another image, such as a gate, does not move the pixels that it meets.
        images = [pixels for pixels in inputs if pixels.source and pixels.source.rank > 2]
        frame = _latest(pixels.frame for pixels in images or inputs)
        if isinstance(op, Follow):
            frame = op.motions[-1]
        elif isinstance(op, Scan):
            inner = next(filter(None, map(motion_of, all_nodes(op.body))), None)
            if inner:
                frame = replace(inner, earlier=frame, obstacle="the move is drawn inside a scan")
        elif frame and isinstance(op, Concat) and op.axis == 0 and len({x.frame for x in inputs}) > 1:
            frame = replace(frame, obstacle="the batch joins images that are moved differently")
        elif motion := motion_of(node):
            frame = replace(motion, earlier=frame)
        rearranges = isinstance(op, Elementwise | Reshape | Transpose | ByMode)
        if not rearranges and (y.rank < 3 or y.shape[-2:] == (1, 1)):
            return _Pixels(frame)
        flat = [pixels for pixels in inputs if pixels.source and rearranges]
        return _Pixels(frame, next((pixels.source for pixels in images + flat), None))

    def finish(self, net: CheckedNet) -> CheckedNet:
        """The net with its `Follow` nodes checked and written out. Its loss counts only real pixels."""
        nodes = trace(filter(None, [net.loss]))
        in_scans = [inner for node in nodes if isinstance(node.op, Scan) for inner in node.op.body]
        for node in all_nodes(trace(net.outputs.values()) + in_scans):
            if isinstance(node.op, Follow):
                raise self._left_behind(node)
        target = (net.inputs | net.targets).get(net.task.target or "")
        followed = {self._of(node.output).source for node in nodes if isinstance(node.op, Follow)}
        frame = _latest(self.frame(y) for y in net.outputs.values())
        for name, x in net.targets.items():
            if frame and x not in followed:
                refuse_coordinates(net, name, frame)
        crops = [n for n in nodes if isinstance(n.op, Follow) and n.output.shape != n.inputs[0].shape]
        if target and any(self._of(node.output).source is target for node in crops):
            net = replace(net, task=_cropped(net))
        return with_followers(self._with_moved_sums(net, nodes))

    def _left_behind(self, node: Node) -> Problem:
        assert isinstance(node.op, Follow) and node.origin
        layer, source = node.op.motions[0].step.title, self._of(node.output).source
        assert source is not None
        message = (
            f"`{node.origin.title}` joins pixels that `{layer}` has moved with those of {_called(source)}"
        )
        help = f"start both from the layer's result, or `concat` them before it; {_ALONE.format(layer)}"
        return Problem("unmoved-pixels", f"{message}, which it has not", help, span=node.origin.span)

    def _with_moved_sums(self, net: CheckedNet, nodes: Sequence[Node]) -> CheckedNet:
        """A target also follows into a sum over its pixels that never meets the prediction, as in Dice's."""
        frames: dict[Value | None, set[Motion]] = {}
        for node in nodes:
            if isinstance(node.op, Follow):
                frames.setdefault(self._of(node.output).source, set()).add(node.op.motions[-1])
        targets = frames.keys() & net.targets.values()

        def sums_unmoved(node: Node) -> bool:
            if not (targets and isinstance(node.op, Reduce)):
                return False
            frame, source = self._of(node.inputs[0])
            return frame is None and source in targets and self._of(node.output).source is None

        def rule(node: Node, inputs: list[Value]) -> Value | None:
            if not sums_unmoved(node):
                return None
            source = self._of(node.inputs[0]).source
            assert source is not None
            frame, *others = frames[source]
            moved = node.op(self.in_frame(inputs[0], frame))
            if others or moved.shape != node.output.shape:
                raise _refusal(source, frame, "the loss also sums its pixels apart from any prediction")
            return moved

        return rewritten(net, sums_unmoved, rule)


def refuse_coordinates(net: CheckedNet, name: str, frame: Motion) -> None:
    """For a target that stays as it is. Pairs of numbers to regress on may be boxes or key points."""
    x = net.targets[name]
    is_task = name == net.task.target and net.task.kind != "values"
    holds_scores = is_task or any(allowed.name == name for allowed in net.ranges)
    if x.dtype == "float32" and x.rank == 2 and x.shape[1] % 2 == 0 and not holds_scores:
        layer = frame.step.title
        message = f"`{layer}` moves the image, and the target `{name}` may hold places in it"
        help = f"boxes and key points cannot move, so take only colour layers; {_ALONE.format(layer)}"
        raise Problem("unmoved-pixels", message, help, span=frame.step.span)


def with_followers(net: CheckedNet) -> CheckedNet:
    """The net with each `Follow` written out, and without the pixels from outside an image in its loss."""
    # Blending would make up values in a float target that is compared with a number, such as 255 for void.
    discrete = {
        _unarranged(x)
        for node in trace(filter(None, [net.loss]))
        if isinstance(node.op, Binary | Cast) and node.output.dtype != "float32"
        for x in node.inputs
    }

    def rule(node: Node, inputs: list[Value]) -> Value | None:
        if isinstance(node.op, Follow):
            return node.op.resampled(inputs[0], nearest=_unarranged(node.output) in discrete)
        return None

    return without_outside_pixels(rewritten(net, lambda node: isinstance(node.op, Follow), rule))


def _cropped(net: CheckedNet) -> Task:
    """The task of a net whose output is a crop of its target. A mask [N, H, W] has no axis of labels."""
    is_mask = net.outputs[net.task.output].rank == 3
    return replace(net.task, cropped=True, axis=None if is_mask else net.task.axis)


def _unarranged(x: Value) -> Value:
    while isinstance(x.op, Follow | Reshape | Transpose | Slice | Split):
        x = x.node.inputs[0]
    return x.node.output


def _latest(frames: Iterable[Motion | None]) -> Motion | None:
    return max(filter(None, frames), key=lambda motion: motion.move.node.serial, default=None)


def _joins_batches(step: Step) -> bool:
    """Whether it puts examples after examples, as for two views of each image. No pixels meet there."""
    return step.title in ("concat", "stack") and getattr(step.settings, "axis", None) == 0


def _may_be_image(source: Value, motion: Motion) -> bool:
    """An input [N, T, D] is taken for a sequence unless its size fits the image's. A target never is."""
    pixels = dims.product(motion.before)
    is_target = source.node.origin is not None and source.node.origin.title == "target"
    if source.rank == 2:
        flattened = source.shape[1] % pixels == 0
        return is_target and flattened and not (isinstance(pixels, int) and pixels < _FEWEST_FLAT_PIXELS)
    return is_target or source.rank > 3 or follow(source, [motion]) is not None


def _name(source: Value) -> str:
    return source.op.name if isinstance(source.op, Input) else ""


def _called(source: Value) -> str:
    return f"`{_name(source)}`" if _name(source) else str(source)


def _refusal(source: Value, motion: Motion, reason: str) -> Problem:
    layer = motion.step.title
    message = f"`{layer}` moves the image, but {_called(source)} cannot move with it: {reason}"
    help = f"a target with a value for each pixel is [N, H, W] or [N, C, H, W]; {_ALONE.format(layer)}"
    return Problem("unmoved-pixels", message, help, span=motion.step.span)
