"""The syntax tree. Every node keeps its span."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

from netc.spec.diagnostics.source import Source, Span

KEYWORD_VALUES = {"true": True, "false": False, "none": None}


class Constant(NamedTuple):
    span: Span
    value: int | float | str | bool | None


class Name(NamedTuple):
    span: Span
    text: str


class List(NamedTuple):
    span: Span
    items: list[Expr]


class Group(NamedTuple):
    """An expression in parentheses."""

    span: Span
    inner: Expr


class Unary(NamedTuple):
    span: Span
    operator: str
    operand: Expr


class Operation(NamedTuple):
    """Operands joined from left to right by operators of one precedence; flat, so long sums do not nest."""

    span: Span
    operands: list[Expr]
    operators: list[str]


class Argument(NamedTuple):
    name: Name | None
    value: Expr


class Call(NamedTuple):
    span: Span
    callee: Expr
    arguments: list[Argument]


class Index(NamedTuple):
    span: Span
    sequence: Expr
    position: Expr


class Loop(NamedTuple):
    span: Span
    names: list[Name]
    sequence: Expr
    body: Expr


class Choice(NamedTuple):
    span: Span
    condition: Expr
    then: Expr
    otherwise: Expr | None


class Labelled(NamedTuple):
    """`label: value`. The text of a label in quotes has `{}` where each of the `fields` goes."""

    span: Span
    label: Name
    value: Expr
    fields: Sequence[Expr] = ()


class Chain(NamedTuple):
    span: Span
    steps: list[Expr]


Expr = Constant | Name | List | Group | Unary | Operation | Call | Index | Loop | Choice | Labelled | Chain


class Type(NamedTuple):
    span: Span
    dtype: Literal["float32", "int64", "bool"] | None
    sizes: list[Expr]


class Statement(NamedTuple):
    """One statement of a body. `names` holds what it binds; `message` belongs to an `assert`."""

    span: Span
    kind: Literal["input", "target", "bind", "shared", "output", "loss", "assert"]
    names: list[Name]
    type: Type | None = None
    value: Expr | None = None
    message: str = ""


class Parameter(NamedTuple):
    name: Name
    default: Expr | None


class Definition(NamedTuple):
    """A `const`, `block` or `net`. It has a `value` after `=`, or `statements` in braces."""

    span: Span
    kind: Literal["const", "block", "net"]
    name: Name
    parameters: list[Parameter]
    value: Expr | None
    statements: list[Statement]

    @property
    def is_template(self) -> bool:
        return any(parameter.default is None for parameter in self.parameters)


class Import(NamedTuple):
    span: Span
    path: str


class File(NamedTuple):
    source: Source
    imports: list[Import]
    definitions: list[Definition]
    tokens: int


def children(expr: Expr) -> Sequence[Expr]:
    """The expressions directly inside one, in reading order."""
    match expr:
        case Constant() | Name():
            return ()
        case List(_, items) | Operation(_, items) | Chain(_, items):
            return items
        case Group(_, inner) | Unary(_, _, inner):
            return (inner,)
        case Labelled(_, _, inner, fields):
            return (*fields, inner)
        case Call(_, callee, arguments):
            return (callee, *[argument.value for argument in arguments])
        case Index(_, first, second) | Loop(_, _, first, second):
            return first, second
        case Choice(_, condition, then, otherwise):
            return (condition, then) if otherwise is None else (condition, then, otherwise)


def ungrouped(expr: Expr) -> Expr:
    while isinstance(expr, Group):
        expr = expr.inner
    return expr
