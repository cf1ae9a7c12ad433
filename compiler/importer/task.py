"""Gives the net a target and a loss, and a classifier the setting `classes`. A file holds none of them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from netc.compiler.importer.graph.building import reshape
from netc.compiler.importer.graph.evaluation import ELEMENTWISE
from netc.compiler.importer.graph.terms import Term, call, in_order, place
from netc.spec.diagnostics.diagnostic import Problem
from netc.spec.ir.task import Kind, Task, class_axis
from netc.spec.layers import LAYERS
from netc.spec.layers.base import Loss
from netc.spec.support.errors import NetcError
from netc.spec.support.options import option

_LOSSES: dict[Kind, str] = {"classes": "cross_entropy", "labels": "binary_cross_entropy", "values": "mse"}
_ACTIVATIONS: dict[str, Kind] = {"softmax": "classes", "log_softmax": "classes", "sigmoid": "labels"}
# What may stand between a head and the logits, whatever the number of classes.
_ANY_WIDTH = (
    *ELEMENTWISE,
    *("dropout", "flatten", "squeeze", "unsqueeze", "transpose", "select", "mean", "amax", "global_avgpool"),
    *("global_maxpool", "avgpool", "maxpool", "upsample", "resize"),
)


@dataclass(frozen=True)
class Setting:
    """A setting of the net, in place of a number."""

    name: str


class Objective(NamedTuple):
    kind: Kind
    output: Term
    loss: Term


def objective(y: Term, task: Task | None, kind: Kind | None) -> Objective:
    """For the output y. `task` is what netc's own files state, and `kind` what the user says."""
    last = y.inputs[0] if y.op == "reshape" and y.inputs[0].op in _ACTIVATIONS else y
    stated = kind or (task.kind if task and task.target else None)
    activation = last if last.op in _ACTIVATIONS and stated in (None, _ACTIVATIONS[last.op]) else None
    logits = activation.inputs[0] if activation else y
    # Nets that end in a convolution give [N, classes, 1, 1].
    over_channels = activation is None or activation.settings.get("axis", 1) == 1
    if logits.shape[2:] == (1, 1) and over_channels and not task:
        logits = place(reshape(logits, logits.shape[:2]), ())
        y = place(activation.but(logits), ()) if activation else logits
    axis = class_axis(logits.shape)
    if activation and activation.settings.get("axis", axis) != axis:
        activation, logits = None, y
    if activation is not None:
        stated = _ACTIVATIONS[activation.op]
    elif stated is None:
        is_classifier = logits.rank == 2 and logits.shape[1] != 1 and _ends_in_head(logits)
        stated = "classes" if is_classifier else "values"
    name = _LOSSES[stated]
    settings: dict[str, Any] = {}
    if task and task.kind == stated and task.loss and issubclass(LAYERS.get(task.loss, object), Loss):
        name, settings = task.loss, dict(task.settings)
    shapes = [("float32", logits.shape)]
    if stated == "classes":
        shapes.insert(0, ("int64", tuple(size for index, size in enumerate(logits.shape) if index != axis)))
    for dtype, shape in shapes:
        target = Term("input", [], {}, [("int64" if dtype == "int64" else "float32", shape)], scope=())
        try:
            loss = place(call(name, logits, target, **settings), ())
        except (Problem, ValueError, TypeError):
            continue
        return Objective(stated, y, loss)
    raise NetcError(f"the model's output does not fit the loss {name}", f"choose another {option('task')}")


def _is_stack(term: Term) -> bool:
    return term.op == "concat" and all(
        x.shape[term.settings.get("axis", 1)] == 1 < x.rank - 1 for x in term.inputs
    )


def _ends_in_head(logits: Term) -> bool:
    """Whether a dense layer or a convolution makes them. A pooled feature or a tanh is no score."""
    pending = [logits]
    for _ in range(32):
        term = pending.pop()
        # Some nets average several heads, or pool a head's results over positions.
        is_pool = term.op in ("mean", "amax") and term.inputs[0].op in ("conv", "dense", "concat")
        if is_pool or _is_stack(term) or term.op in ("reshape", "dropout", "+", "/", "*", "select"):
            pending += [x for x in term.inputs if x.number is None]
        elif term.op not in ("dense", "conv"):
            return False
        if not pending:
            return True
    return False


def with_classes(logits: Term) -> tuple[int | None, list[Term]]:
    """Gives the layers that make the logits the width `classes`, in place. Returns its value, and them.

    Where other layers depend on that width, there is no such setting.
    """
    axis = class_axis(logits.shape)
    if axis is None or not isinstance(classes := logits.shape[axis], int):
        return None, []
    heads, between = [], {logits}
    terms = in_order([logits])
    for term in reversed(terms):
        if term not in between:
            continue
        setting = {"dense": "units", "conv": "filters", "conv_transpose": "filters"}.get(term.op)
        if setting and term.settings[setting] == classes and term.settings.get("groups", 1) == 1:
            heads.append((term, setting))
        elif term.op in _ANY_WIDTH or _is_stack(term):
            between.update(x for x in term.inputs if x.number is None)
        else:
            return None, []
    if any(x in between for term in terms if term not in between for x in term.operands):
        return None, []
    for head, setting in heads:
        head.settings = head.settings | {setting: Setting("classes")}
    return classes, [head for head, _ in reversed(heads)]
