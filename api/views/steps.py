"""How summaries, drawings and diffs name the steps of a net, and which of them they show."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from netc.spec.checker.language.values import BlockCall, Bound, Builtin, Shared, Uncalled
from netc.spec.ir.dims import Symbolic
from netc.spec.ir.graph import Node, Value, trace
from netc.spec.ir.net import Step
from netc.spec.ir.primitives.elementwise import ByMode
from netc.spec.ir.primitives.leaves import scalar_value
from netc.spec.layers.base import Layer, literal

T = TypeVar("T")
# Lists can hold each other many times over, so a setting in full may be far longer than its spec.
_DEEPEST_SETTING, _LONGEST_LIST = 3, 16


def inference_nodes(outputs: Iterable[Value]) -> list[Node]:
    """The nodes behind the outputs, without what dropout and augmentation do only in training."""
    outputs = list(outputs)
    nodes = trace(outputs)
    switches = [node for node in nodes if isinstance(node.op, ByMode)]
    training = {node.inputs[0] for node in switches if node.inputs[0].node.origin is node.origin}
    return trace(outputs, training - {node.inputs[1] for node in switches}) if training else nodes


def local_name(step: Step) -> str:
    """The last part of the step's path: `conv2` for `layer1.0.conv2`."""
    outer = step.parent.path if step.parent else ""
    return "" if step.kind == "operator" else step.path.removeprefix(f"{outer}.")


def full_name(step: Step) -> str:
    """An operator has no path of its own, and goes by its block's: `layer1.0 +`."""
    return f"{step.path} {step.title}".strip() if step.kind == "operator" else step.path


def call_text(step: Step) -> str:
    """The step as a spec would write it, with its settings worked out: `conv(64, 3, stride = 2)`."""
    if step.kind == "group":
        return step.title if step.title == "[...]" else "series"
    if step.kind == "operator" and step.outputs:
        numbers = [scalar_value(value) for value in step.outputs[0].node.inputs]
        if len(numbers) == 2 and numbers.count(None) == 1:
            left, right = ("" if number is None else f"{number:.9g}" for number in numbers)
            return f"{left} {step.title} {right}".strip()
    return _call(step.title, step.settings, 0)


def _call(title: str, settings: object, depth: int) -> str:
    shown = []
    if isinstance(settings, Layer):
        for name in settings.setting_names():
            value, field = getattr(settings, name), type(settings).model_fields[name]
            if field.is_required():
                shown.append(spelled(value, depth))
            elif settings.given(name) and value != field.default:
                shown.append(f"{name} = {spelled(value, depth)}")
    elif isinstance(settings, dict):
        shown = [spelled(value, depth) for value in settings.values()]
    return f"{title}({', '.join(shown)})" if shown else title


def spelled(value: object, depth: int = 0) -> str:
    match value if depth < _DEEPEST_SETTING else ...:
        case None | int() | float() | str() | Symbolic() | Value():
            return literal(value)
        case list() as items:
            shown = [spelled(item, depth + 1) for item in items[:_LONGEST_LIST]]
            return f"[{', '.join(shown + ['...'] * (len(items) > _LONGEST_LIST))}]"
        case Uncalled(name=name):
            return name
        case Builtin(layer=layer):
            return _call(layer.name, layer, depth + 1)
        case BlockCall(definition=definition, settings=settings):
            return _call(definition.name.text, settings, depth + 1)
        case Bound(name=bound) | Shared(name=bound):
            return bound.text
    return "..."


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


def types_text(values: Sequence[Value]) -> str:
    return ", ".join(map(repr, values))


def fitting_depth(root: T, most: int, inside: Callable[[T], Sequence[T]]) -> int:
    """The greatest depth at which at most `most` steps are shown; at least 1."""
    level = inside(root)
    depth, shown = 1, len(level)
    while (level := [child for step in level for child in inside(step)]) and shown + len(level) <= most:
        depth, shown = depth + 1, shown + len(level)
    return depth


def with_ancestors(steps: Iterable[Step | None]) -> set[Step]:
    found: set[Step] = set()
    for step in steps:
        while step is not None and step not in found:
            found.add(step)
            step = step.parent
    return found


def with_weights(root: Step) -> set[Step]:
    """The steps that use weights, themselves or inside."""
    return with_ancestors(step for step in root.walk() if step.weights)
