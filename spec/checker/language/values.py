"""What expressions evaluate to, besides numbers, strings, sizes, lists and tensors."""

from __future__ import annotations

import re
from collections.abc import Callable
from enum import Enum
from typing import TYPE_CHECKING, Final, NamedTuple, TypeGuard

from netc.spec.diagnostics import limits
from netc.spec.diagnostics.diagnostic import Problem, past_limit
from netc.spec.diagnostics.source import Span
from netc.spec.ir.dims import Dim, Symbolic
from netc.spec.ir.graph import Value
from netc.spec.layers import Layer
from netc.spec.layers.base import literal
from netc.spec.syntax import ast

if TYPE_CHECKING:
    from netc.spec.modules import Module


class Failed(Enum):
    """The value of whatever has an error. It spreads in silence, so one cause gives one diagnostic."""

    FAILED = "failed"


FAILED: Final = Failed.FAILED
# Words between dots, or nothing.
_LABEL = re.compile(r"(\w+(\.\w+)*)?", re.ASCII)


class Function(NamedTuple):
    name: str
    call: Callable[..., object]


class LayerValue:
    """Something that `->` can apply."""

    def __repr__(self) -> str:
        return "a layer"


class Uncalled(LayerValue):
    """A built-in layer or a definition without its settings. Applied as it is, it takes the defaults."""

    def __init__(self, name: str, what: type[Layer] | tuple[Module, ast.Definition]) -> None:
        self.name = name
        self.what = what
        self.identity = what[1] if isinstance(what, tuple) else what


class Builtin(LayerValue):
    def __init__(self, layer: Layer, span: Span, places: dict[str, Span], unnamed: int = 0) -> None:
        self.layer = layer
        self.span = span
        # Where each setting is written, and how many are given by position.
        self.places = places
        self.unnamed = unnamed


class BlockCall(LayerValue):
    def __init__(
        self, module: Module, definition: ast.Definition, settings: dict[str, object], span: Span
    ) -> None:
        self.module = module
        self.definition = definition
        self.settings = settings
        self.span = span


class Series(LayerValue):
    """A chain, a loop, or (empty) an untaken `if`."""

    def __init__(self, steps: list[tuple[object, Span]]) -> None:
        self.steps = steps


class Named(LayerValue):
    def __init__(self, label: str, inner: object) -> None:
        self.label = label
        self.inner = inner


class Shared(LayerValue):
    """`shared NAME = inner`, declared in the block whose weights start with `prefix`."""

    def __init__(self, name: ast.Name, prefix: str, inner: object) -> None:
        self.name = name
        self.prefix = prefix
        self.inner = inner
        self.applied = False


class Bound(LayerValue):
    """`NAME = inner`. It remembers making weights, since doing so twice is probably a mistake."""

    def __init__(self, name: ast.Name, inner: object) -> None:
        self.name = name
        self.inner: object = inner.inner if isinstance(inner, Bound) else inner
        self.made_weights = False


class Scope:
    """Gives the layers of one block, or of one labelled chain, their names."""

    def __init__(self, path: str, numbered: bool = False) -> None:
        self.path = path
        self.numbered = numbered
        self._counts: dict[str, int] = {}

    def join(self, name: str) -> str:
        return join_path(self.path, name)

    def claim(self, title: str, label: str | None) -> str:
        """The path of the next step. Labelled steps count too."""
        key = "" if self.numbered else title
        count = self._counts[key] = self._counts.get(key, 0) + 1
        if label is not None:
            return self.join(label)
        return self.join(str(count - 1) if self.numbered else f"{title}{count}")


def join_path(outer: str, inner: str) -> str:
    return f"{outer}.{inner}" if outer and inner else outer or inner


class Env:
    """The names that an expression sees, and the scope that names the layers it applies."""

    def __init__(
        self, module: Module, scope: Scope, names: dict[str, object], outer: Env | None = None
    ) -> None:
        self.module = module
        self.scope = scope
        self.names = names
        self.outer = outer

    def holder(self, name: str) -> Env | None:
        env: Env | None = self
        while env is not None and name not in env.names:
            env = env.outer
        return env

    def inner(self, names: dict[str, object]) -> Env:
        return Env(self.module, self.scope, names, self)


def first_leaf(value: object) -> object:
    depth = 0
    while isinstance(value, list) and value:
        value, depth = value[0], depth + 1
    if depth > limits.NESTING:
        raise past_limit("the nesting of this list", limits.NESTING)
    return value


def is_layer(value: object) -> bool:
    return isinstance(first_leaf(value), LayerValue)


def is_data(value: object) -> bool:
    return isinstance(first_leaf(value), Value)


def tensors_of(value: object) -> list[Value]:
    """The tensor, or those of a list."""
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, Value)]


def is_number(value: object) -> TypeGuard[float]:
    return type(value) in (int, float)


def is_size(value: object) -> TypeGuard[Dim]:
    return type(value) in (int, Symbolic)


def describe(value: object) -> str:
    """A value in a message."""
    match value:
        case Value():
            return f"a tensor {value}"
        case Function(name):
            return f"the function `{name}`"
        case Uncalled(name=name):
            return f"the layer `{name}`"
        case Series(steps=[]):
            return "an untaken `if`"
        case Symbolic():
            return f"the symbolic size {value}"
        case list() if is_data(value) or is_layer(value):
            return (
                f"a list of {len(value)} {'tensor' if is_data(value) else 'layer'}{'s' * (len(value) != 1)}"
            )
    return literal(value)


def unpack(value: object, names: list[ast.Name]) -> list[object]:
    if len(names) == 1 or value is FAILED:
        return [value] * len(names)
    if not isinstance(value, list) or len(value) != len(names):
        help = "a recurrent layer gives its states with `states = true`" if isinstance(value, Value) else None
        message = f"cannot unpack {describe(value)} into {len(names)} names"
        raise Problem("input-count", message, help, span=names[0].span.to(names[-1].span))
    return value


def label_text(expr: ast.Labelled, values: list[object]) -> str:
    """The label, with the values of its fields put in."""
    for field, value in zip(expr.fields, values, strict=True):
        if type(value) not in (int, str):
            message = f"a label takes integers and strings, not {describe(value)}"
            raise Problem("bad-label", message, span=field.span)
    pieces = expr.label.text.split("{}")
    text = "".join(f"{piece}{value}" for piece, value in zip(pieces, [*values, ""], strict=True))
    if len(text) > limits.WEIGHT_NAME:
        raise past_limit("the length of a weight's name", limits.WEIGHT_NAME, expr.label.span)
    if not _LABEL.fullmatch(text):
        help = "a label is letters, digits and `_`, with single dots between its parts"
        raise Problem("bad-label", f"{describe(text)} cannot name weights", help, span=expr.label.span)
    return text


def check_nameable(value: object, how: str, span: Span) -> None:
    if isinstance(value, list) or not is_layer(value):
        help = "label each branch instead" if is_layer(value) else "put it on the layer: `x -> fc: dense(10)`"
        if not is_layer(value) and not is_data(value):
            help = (
                f"a value is given with `=`: `{span.text} = {describe(value)}`" if how == "a label" else help
            )
        raise Problem(
            "bad-label", f"{how} names a layer, a chain or a `for`, not {describe(value)}", help, span=span
        )
