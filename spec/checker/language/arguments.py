"""Matches a call's arguments to settings, and rewords what Pydantic finds."""

from collections.abc import Collection, Sequence
from functools import cache
from itertools import islice
from typing import NamedTuple, TypeVar

from pydantic import ValidationError

from netc.spec.checker.language.values import Series, describe, is_data, is_size
from netc.spec.diagnostics.diagnostic import Problem
from netc.spec.diagnostics.source import Span, quoted
from netc.spec.diagnostics.suggest import closest, did_you_mean
from netc.spec.ir import dims
from netc.spec.ir.dims import Symbolic
from netc.spec.layers import LAYERS, Layer
from netc.spec.syntax import ast
from netc.spec.syntax.habits import setting_advice

L = TypeVar("L", bound=Layer)
# Their PyTorch counterparts take the input's width as well, at this position.
_WIDTH_AT = dict.fromkeys(["dense", "rnn", "gru", "lstm", "attention", "batchnorm", "layernorm"], 0) | {
    "groupnorm": 1
}


class Given(NamedTuple):
    name: ast.Name | None
    value: object
    span: Span


def unknown_setting(who: str, name: ast.Name, settings: Collection[str]) -> Problem:
    help = setting_advice(name.text) or did_you_mean(name.text, settings) or _listed(settings)
    return Problem("unknown-setting", f"`{who}` has no setting `{name.text}`", help, span=name.span)


def match_arguments(
    who: str, settings: Sequence[str], required: Sequence[str], arguments: Sequence[Given]
) -> dict[str, Given]:
    matched: dict[str, Given] = {}
    known, named = set(settings), False
    for position, argument in enumerate(arguments):
        if argument.name is not None:
            named, name = True, argument.name.text
            if name not in known:
                raise unknown_setting(who, argument.name, settings)
        elif named:
            message = "a setting without a name cannot follow a named one"
            raise Problem("bad-setting", message, _listed(settings), span=argument.span)
        elif position >= len(settings):
            raise _too_many(who, settings, arguments)
        else:
            name = settings[position]
        if name in matched:
            help = "input widths are inferred; " * (who in LAYERS) + f"{_listed(settings)}"
            help = tensor_advice(who, arguments) or help
            raise Problem(
                "bad-setting", f"`{name}` is given twice", help, span=(argument.name or argument).span
            )
        matched[name] = argument
    if missing := [name for name in required if name not in matched]:
        message = f"`{who}` needs {' and '.join(f'`{name}`' for name in missing[:9])}"
        raise Problem("missing-setting", message, f"write `{who}({', '.join(required[:20])})`")
    return matched


def _too_many(who: str, settings: Sequence[str], arguments: Sequence[Given]) -> Problem:
    help = tensor_advice(who, arguments)
    if not settings:
        message, help = f"`{who}` takes no settings", help or f"write `{who}` alone"
    else:
        message = f"`{who}` takes {len(settings)} setting{'s' * (len(settings) != 1)}, not {len(arguments)}"
    if help is None and settings[0] in ("shape", "order") and all(is_size(a.value) for a in arguments):
        help = f"it takes one list: `{who}([{_written(arguments)}])`"
    return Problem("unknown-setting", message, help or _listed(settings), span=arguments[len(settings)].span)


@cache
def _settings_of(cls: type[Layer]) -> tuple[list[str], list[str]]:
    """All settings in order, and those that have no default."""
    names = cls.setting_names()
    return names, [name for name in names if cls.model_fields[name].is_required()]


def make_layer(cls: type[L], arguments: Sequence[Given]) -> tuple[L, dict[str, Span]]:
    """The layer, and where each of its settings is written."""
    matched = match_arguments(cls.name, *_settings_of(cls), arguments)
    try:
        layer = cls.model_validate({name: given.value for name, given in matched.items()})
    except ValidationError as error:
        names = dict.fromkeys(str(fault["loc"][0]) for fault in error.errors(include_input=False))
        first, *others = [_bad_setting(cls, name, matched[name]) for name in names]
        # One habit can make several settings wrong.
        if habit := tensor_advice(cls.name, arguments) or _width_advice(cls.name, arguments):
            first.help = habit
        else:
            first.others = others
        raise first from error
    return layer, {name: given.span for name, given in matched.items()}


def _bad_setting(cls: type[Layer], name: str, given: Given) -> Problem:
    value, wanted = given.value, cls.model_fields[name].description or ""
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, Symbolic) and "size" not in wanted:
            return dims.not_fixed(item, f"`{name}` of `{cls.name}`", given.span)
    help = None
    if isinstance(value, float) and value.is_integer() and "integer" in wanted:
        help = "`/` gives a float; use `//` or `int(...)`"
    elif isinstance(value, Series) and not value.steps:
        help = "an `if` that chooses a value needs an `else`"
    elif value == "causal":
        help = "pad only the start, by the kernel's size less one: `pad = [[2, 0]]`"
    elif isinstance(value, str) and (word := closest(value, wanted.split('"')[1::2])):
        help = f'did you mean `"{word}"`?'
    elif isinstance(value, str) and value in LAYERS:
        help = f"an activation is a step of its own: `{cls.name}(...) -> {value}`"
    elif is_size(value) and wanted.startswith("a list"):
        help = f"write `[{value}]`"
    elif given.name is None and name != _settings_of(cls)[0][0]:
        help = f"the order is `{cls.signature()}`"
    message = f"`{name}` of `{cls.name}` must be {wanted}, not {describe(value)}"
    return Problem("bad-setting", message, help, span=given.span)


def _width_advice(who: str, arguments: Sequence[Given]) -> str | None:
    sizes = [a for a in arguments if a.name is None and is_size(a.value) and a.value != 0]
    if who not in _WIDTH_AT or len(sizes) != (1 if who in ("batchnorm", "layernorm") else 2):
        return None
    del sizes[_WIDTH_AT[who]]
    return f"input widths are inferred: write `{who}{f'({_written(sizes)})' if sizes else ''}`"


def tensor_advice(who: str, arguments: Sequence[Given]) -> str | None:
    """For tensors that are passed as to a function."""
    tensors = [a for a in arguments if a.name is None and is_data(a.value)]
    if not tensors:
        return None
    source = _written(tensors) if len(tensors) == 1 else f"[{_written(tensors)}]"
    rest = "(...)" * (len(tensors) < len(arguments))
    return f"parentheses carry settings, and `->` carries tensors: write `{source} -> {who}{rest}`"


def _written(arguments: Sequence[Given]) -> str:
    return ", ".join(quoted(argument.span) for argument in arguments[:9])


def _listed(settings: Collection[str]) -> str | None:
    return f"the settings are {', '.join(f'`{name}`' for name in islice(settings, 20))}" if settings else None
