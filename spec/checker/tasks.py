"""Finds a net's task: which output its loss compares with which target, and as what."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from netc.spec.checker.building.build import Build
from netc.spec.ir.graph import Value, trace
from netc.spec.ir.primitives.elementwise import Cast, Unary
from netc.spec.ir.primitives.movement import Reshape, Slice, Transpose
from netc.spec.ir.primitives.reductions import Softmax
from netc.spec.ir.task import Activation, Kind, Task, class_axis
from netc.spec.layers.base import Loss

_PREFERRED: list[Kind] = ["classes", "labels", "values"]


def task_of(build: Build) -> Task:
    """A classifier's if the net has one, else its first loss's, else the first output's values."""
    reached = {value for node in trace(build.losses) for value in node.outputs}
    name, y = next(iter(build.outputs.items()))
    tasks = [*_declared(build, reached)] or [*_inferred(build, reached)]
    activation = _logits(y)[1]
    plain = Task("classes" if "softmax" in activation else "values", name, class_axis(y.shape), activation)
    task = min(tasks, key=lambda task: _PREFERRED.index(task.kind), default=plain)
    # A mask [N, H, W] or a sequence [N, T] of one label has no axis of labels.
    shape, data = build.outputs[task.output].shape, build.inputs.values()
    positional = any(x.rank > 2 and x.rank > len(shape) and x.shape[2:] == shape[1:] for x in data)
    if task.kind != "classes" and (positional or not isinstance(task.width(shape), int)):
        return replace(task, axis=None)
    return task


def _declared(build: Build, reached: set[Value]) -> Iterator[Task]:
    """From the loss layers. Those of a net that is applied inside this one do not reach its loss."""
    given = {value: name for name, value in (build.inputs | build.targets).items()}
    for step in build.root.walk():
        loss = step.settings
        if not (isinstance(loss, Loss) and step.outputs[0] in reached):
            continue
        prediction, compared = step.inputs[:2]
        target = given.get(_origin(compared))
        for name, y in build.outputs.items():
            direct: tuple[Value, Activation] = y, "none"
            logits, activation = direct if _origin(y) is _origin(prediction) else _logits(y)
            if target and _origin(logits) is _origin(prediction):
                # Scoring a file applies the layer again, which takes the shapes that it had here.
                again = len(step.inputs) == 2 and _squeezed(y) == _squeezed(prediction)
                again &= loss.predicts == "classes" or len(_squeezed(compared)) == len(_squeezed(y))
                yield Task(
                    loss.predicts,
                    name,
                    _axis(y, prediction, loss.predicts),
                    activation,
                    target,
                    getattr(loss, "ignore", None),
                    loss.predicts == "classes" and compared.dtype == "int64",
                    loss=loss.name if again else None,
                    settings=loss.model_dump(exclude_unset=True) if again else {},
                )


def _inferred(build: Build, reached: set[Value]) -> Iterator[Task]:
    """For a loss of the user's own, from the target's type and from what the loss does with the output."""
    squashed: Mapping[Value, Activation] = {
        _origin(found[0]): found[1] for value in reached if (found := _logits(value))[1] != "none"
    }
    for name, y in build.outputs.items():
        logits, activation = _logits(y)
        axis, applied = class_axis(y.shape), squashed.get(_origin(logits), activation)
        for target, x in build.targets.items():
            if x not in reached or not (y in reached or _origin(logits) in reached):
                continue
            if _squeezed(x) == _squeezed(y):
                kind: Kind = (
                    "values" if applied == "none" else "labels" if applied == "sigmoid" else "classes"
                )
                yield Task(kind, name, axis, activation, target)
            elif x.dtype == "int64" and x.shape == tuple(n for i, n in enumerate(y.shape) if i != axis):
                yield Task("classes", name, axis, activation, target, indices=True)


def _logits(y: Value) -> tuple[Value, Activation]:
    """What a final softmax or sigmoid reads, and which of them it is."""
    last = _origin(y)
    if isinstance(last.op, Softmax):
        return last.node.inputs[0], "log_softmax" if last.op.log else "softmax"
    if isinstance(last.op, Unary) and last.op.name == "Sigmoid":
        return last.node.inputs[0], "sigmoid"
    return y, "none"


def _origin(x: Value) -> Value:
    """The value that holds the same numbers, in whatever shape."""
    while isinstance(x.op, Reshape | Transpose | Cast) or (
        isinstance(x.op, Slice) and x.shape == x.node.inputs[0].shape
    ):
        x = x.node.inputs[0]
    return x


def _squeezed(x: Value) -> list[object]:
    return [size for size in x.shape if size != 1]


def _axis(y: Value, prediction: Value, kind: Kind) -> int | None:
    """The output's axis that the loss takes for the classes, also where it reads them moved."""
    usual, read = class_axis(y.shape), class_axis(prediction.shape)
    if kind != "classes" or usual is None or read is None or y.shape[usual] == prediction.shape[read]:
        return usual
    return next((axis for axis, size in enumerate(y.shape) if size == prediction.shape[read]), usual)
