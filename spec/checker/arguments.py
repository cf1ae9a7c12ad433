"""Matches a call's arguments to settings, and rewords what Pydantic finds."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from pydantic import ValidationError

from netc.spec import dims, syntax
from netc.spec.checker.values import describe, is_data
from netc.spec.diagnostics import Problem
from netc.spec.dims import Symbolic
from netc.spec.layers import Layer
from netc.spec.source import Span
from netc.spec.suggest import did_you_mean

L = TypeVar("L", bound=Layer)
# Settings that other libraries need and netc infers.
_INFERRED = (
    "in_channels",
    "in_features",
    "input_size",
    "input_shape",
    "num_features",
    "embed_dim",
    "normalized_shape",
)


class Given(NamedTuple):
    name: syntax.Name | None
    value: object
    span: Span


def match_arguments(
    who: str, settings: Sequence[str], required: Sequence[str], arguments: Sequence[Given]
) -> dict[str, Given]:
    matched: dict[str, Given] = {}
    named = False
    for position, argument in enumerate(arguments):
        if argument.name is not None:
            named, name = True, argument.name.text
            if name not in settings:
                message = f"`{who}` has no setting `{name}`"
                raise Problem(
                    "unknown-setting", message, _advice(who, name, settings), span=argument.name.span
                )
        elif named:
            raise Problem(
                "bad-setting", "a setting without a name cannot follow a named one", span=argument.span
            )
        elif position >= len(settings):
            most = f"{len(settings) or 'no'} setting{'s' * (len(settings) != 1)}"
            message = f"`{who}` takes {most}, not {len(arguments)}"
            raise Problem(
                "unknown-setting",
                message,
                _tensor_advice(who, argument.value) or _listed(settings),
                span=argument.span,
            )
        else:
            name = settings[position]
        if name in matched:
            help = f"input widths are inferred; {_listed(settings)}" if len(arguments) > 2 else None
            raise Problem(
                "bad-setting", f"`{name}` is given twice", help, span=(argument.name or argument).span
            )
        matched[name] = argument
    if missing := [name for name in required if name not in matched]:
        message = f"`{who}` needs {' and '.join(f'`{name}`' for name in missing)}"
        raise Problem("missing-setting", message, f"write `{who}({', '.join(required)})`")
    return matched


def make_layer(cls: type[L], arguments: Sequence[Given]) -> tuple[L, dict[str, Span]]:
    """The layer, and where each of its settings is written."""
    fields = cls.__pydantic_fields__
    required = [name for name, field in fields.items() if field.is_required()]
    matched = match_arguments(cls.name, cls.setting_names(), required, arguments)
    try:
        layer = cls.model_validate({name: given.value for name, given in matched.items()})
    except ValidationError as error:
        name = str(error.errors(include_input=False)[0]["loc"][0])
        raise _bad_setting(cls, name, matched[name]) from error
    return layer, {name: given.span for name, given in matched.items()}


def _bad_setting(cls: type[Layer], name: str, given: Given) -> Problem:
    value, wanted = given.value, cls.__pydantic_fields__[name].description or ""
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, Symbolic) and "size" not in wanted:
            try:
                dims.fixed(item, f"`{name}` of `{cls.name}`")
            except Problem as problem:
                problem.span = given.span
                return problem
    help = _tensor_advice(cls.name, value)
    if isinstance(value, float) and value.is_integer() and "integer" in wanted:
        help = "`/` gives a float; use `//` or `int(...)`"
    elif isinstance(value, str):
        help = did_you_mean(value, wanted.split('"')[1::2])
    elif given.name is None and name != next(iter(cls.__pydantic_fields__)):
        help = help or f"input widths are inferred; the order is `{cls.signature()}`"
    message = f"`{name}` of `{cls.name}` must be {wanted}, not {describe(value)}"
    return Problem("bad-setting", message, help, span=given.span)


def _tensor_advice(who: str, value: object) -> str | None:
    return (
        f"parentheses carry settings, and `->` carries tensors: write `x -> {who}`"
        if is_data(value)
        else None
    )


def _advice(who: str, name: str, settings: Sequence[str]) -> str | None:
    if name in _INFERRED:
        return "input widths are inferred; leave it out"
    if name == "activation":
        return f"an activation is a step of its own: `{who}(...) -> relu`"
    return did_you_mean(name, settings) or _listed(settings)


def _listed(settings: Sequence[str]) -> str | None:
    return f"the settings are {', '.join(f'`{name}`' for name in settings[:20])}" if settings else None
