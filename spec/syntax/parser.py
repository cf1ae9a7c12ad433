"""Text to syntax tree, with Lark."""

import math
import os
import re
import sys
import zlib
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, partial
from pathlib import Path
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedInput, v_args
from lark import __version__ as lark_version

from netc import grammars
from netc.spec.diagnostics import limits
from netc.spec.diagnostics.diagnostic import Diagnostic, Problem, SpecError, past_limit
from netc.spec.diagnostics.source import Source, Span
from netc.spec.support.errors import NetcError
from netc.spec.support.files import atomic
from netc.spec.support.folders import cache_folder
from netc.spec.support.pauses import without_collection
from netc.spec.syntax import ast
from netc.spec.syntax.ast import Expr, Statement

# Near enough to the grammar's tokens to count them, and far quicker. A comment gives "".
_TOKEN = re.compile(r'#[^\n]*|("[^"\n]*"|[A-Za-z0-9_.]+|->|\S)')
# Comments and spaces count too, at this many characters for a token.
_LOOSEST_TOKEN = 64
_MOST_ERRORS = 20
# An expression in braces, within a label in quotes.
_FIELD = re.compile(r"\{([^{}]*)\}")
# Makes a file of one expression.
_LONE_EXPRESSION = "const _ = "

_reading: ContextVar[Source] = ContextVar("reading")
# Where in the source the text that Lark is reading starts. It is 0 except in an option or a label's field.
_offset: ContextVar[int] = ContextVar("offset", default=0)


@without_collection()
def parse(source: Source, most_tokens: int | None = None, prefix: str = "") -> ast.File:
    """Raises SpecError with the first syntax error of each statement. `prefix` is read ahead of the text."""
    _reading.set(source)
    _offset.set(-len(prefix))
    try:
        tokens = _count_tokens(source, limits.TOKENS if most_tokens is None else most_tokens)
        items: Any = lark().parse(prefix + source.text)
        definitions = [item for item in items if isinstance(item, ast.Definition)]
        for definition in definitions:
            _check_nesting(definition)
    except Problem as problem:
        raise SpecError([problem.at(Span(source, 0, 0))]) from None
    except UnexpectedInput as error:
        raise SpecError([] if prefix else _syntax_errors(source, error)) from None
    return ast.File(source, [item for item in items if isinstance(item, ast.Import)], definitions, tokens)


def parse_expression(text: str, name: str = "--set") -> Expr | None:
    """The text of an option, if it is one expression. Its spans point into that text, called `name`."""
    try:
        file = parse(Source(name, text), prefix=_LONE_EXPRESSION)
    except SpecError:
        return None
    return file.definitions[0].value if len(file.definitions) == 1 and not file.imports else None


@cache
def lark() -> Lark:
    """The parser. Its tables are kept in the user's cache: Lark's default is a pickle in the shared /tmp."""
    grammar = Path(grammars.__file__).with_name("net.lark").read_text(encoding="utf-8")
    make = partial(Lark, grammar, parser="lalr", lexer="basic", transformer=_Builder())
    version = f"{zlib.crc32(grammar.encode()):x}-{lark_version}-{sys.implementation.cache_tag}"
    tables = cache_folder() / f"grammar-{version}"
    with suppress(NetcError, OSError):
        if os.path.isfile(tables):
            return make(cache=str(tables))
        # Several processes may find the cache empty at once.
        with atomic(tables) as path:
            return make(cache=str(path))
    return make()


def too_many_tokens() -> Problem:
    return past_limit("the number of tokens in a file and its imports", limits.TOKENS)


def _count_tokens(source: Source, most: int) -> int:
    tokens = _TOKEN.findall(source.text)
    # The fields of a label are parsed too, so there each character counts.
    in_labels = sum(len(token) for token in tokens if token.startswith('"') and "{" in token)
    count = max(len(tokens) - tokens.count("") + in_labels, len(source.text) // _LOOSEST_TOKEN)
    if count > most:
        raise too_many_tokens()
    if max(map(len, tokens), default=0) > limits.TOKEN_LENGTH:
        long = next(m for m in _TOKEN.finditer(source.text) if len(m[1] or "") > limits.TOKEN_LENGTH)
        raise past_limit(
            "the length of this name, number or string", limits.TOKEN_LENGTH, Span(source, *long.span())
        )
    return count


def _syntax_errors(source: Source, first: UnexpectedInput) -> list[Diagnostic]:
    from netc.spec.syntax.errors import Failure

    failure = Failure(first, lark(), source, source.text)
    found = [failure.diagnostic()]
    # Each attempt scans the whole text, so a very large one gets fewer.
    for _ in range(min(_MOST_ERRORS, limits.FILE_BYTES // 2 // len(source.text))):
        text = failure.rest()
        try:
            lark().parse(text or "")
            break
        except Problem as problem:
            return [*found, problem.at(failure.span)]
        except UnexpectedInput as error:
            assert text is not None
            failure = Failure(error, lark(), source, text)
        diagnostic = failure.diagnostic()
        is_habit = failure.habit() is not None
        if not any(
            d.span == diagnostic.span or (is_habit and d.message == diagnostic.message) for d in found
        ):
            found.append(diagnostic)
    return found


def _check_nesting(definition: ast.Definition) -> None:
    roots = [definition.value, *[parameter.default for parameter in definition.parameters]]
    for statement in definition.statements:
        roots += [statement.value, *(statement.type.sizes if statement.type else ())]
    pending = [(root, 0) for root in roots if root is not None]
    while pending:
        expr, depth = pending.pop()
        if depth > limits.NESTING:
            raise past_limit("the nesting of this expression", limits.NESTING, expr.span)
        if isinstance(expr, ast.Name | ast.Constant):
            continue
        if depth == limits.NESTING // 5:
            limits.make_room()
        # These three cannot hold their own kind without a bracket between, and the bracket counts.
        flat = isinstance(expr, ast.Chain | ast.Labelled) or (
            isinstance(expr, ast.Operation) and expr.operators[0] != "**"
        )
        pending += [(child, depth + (not flat)) for child in ast.children(expr)]


def _span(first: Any, last: Any = None) -> Span:
    """From the start of one token or node to the end of another."""
    last = first if last is None else last
    start = (first.start_pos or 0) + _offset.get() if isinstance(first, Token) else first.span.start
    end = (last.end_pos or 0) + _offset.get() if isinstance(last, Token) else last.span.end
    return Span(_reading.get(), start, end)


def _field(text: str, start: int) -> Expr:
    """Parses what stands between a label's braces, at `start` in the source."""
    token = _offset.set(start - len(_LONE_EXPRESSION))
    try:
        items: Any = lark().parse(_LONE_EXPRESSION + text)
    except UnexpectedInput:
        items = ()
    finally:
        _offset.reset(token)
    if len(items) != 1 or "#" in text:
        span = Span(_reading.get(), start - 1, start + len(text) + 1)
        raise Problem("syntax", "a label's braces hold one expression", 'write `"layer{i + 1}":`', span=span)
    value: Expr = items[0].value
    return value


def _name(token: Token) -> ast.Name:
    return ast.Name(_span(token), token.value)


def _nodes(parts: tuple[Any, ...]) -> list[Any]:
    return [part for part in parts if part is not None and not isinstance(part, Token)]


@v_args(inline=True)
class _Builder(Transformer[Token, Any]):
    """One method for each rule of the grammar; Lark calls it as soon as the rule is complete."""

    def start(self, *items: Any) -> tuple[Any, ...]:
        return items

    def import_(self, keyword: Token, path: Token) -> ast.Import:
        return ast.Import(_span(keyword, path), path[1:-1])

    def const(self, keyword: Token, name: Token, _: Token, value: Expr) -> ast.Definition:
        return ast.Definition(_span(keyword, value), "const", _name(name), [], value, [])

    def definition(self, keyword: Token, name: Token, parameters: Any, *rest: Any) -> ast.Definition:
        if len(rest) == 2:
            value, statements, last = rest[1], [], rest[1]
        else:
            value, statements, last = None, _nodes(rest[0]), rest[0][-1]
        parameters = list(parameters or ())
        return ast.Definition(_span(keyword, last), keyword.value, _name(name), parameters, value, statements)

    params = body = start

    def param(self, name: Token, default: Expr | None) -> ast.Parameter:
        return ast.Parameter(_name(name), default)

    def input(self, keyword: Token, name: Token, *rest: Any) -> Statement:
        return Statement(_span(keyword, rest[-1] or name), keyword.value, [_name(name)], rest[-1])

    target = input

    def binding(self, name: Token, type: ast.Type | None, value: Expr) -> Statement:
        return Statement(_span(name, value), "bind", [_name(name)], type, value)

    def unpacking(self, *parts: Any) -> Statement:
        names = [_name(part) for part in parts[:-1]]
        return Statement(_span(parts[0], parts[-1]), "bind", names, None, parts[-1])

    def shared(self, keyword: Token, name: Token, _: Token, value: Expr) -> Statement:
        return Statement(_span(keyword, value), "shared", [_name(name)], None, value)

    def named_output(self, keyword: Token, name: Token, *rest: Any) -> Statement:
        return Statement(_span(keyword, rest[-1]), "output", [_name(name)], rest[-3], rest[-1])

    def output(self, keyword: Token, value: Expr) -> Statement:
        return Statement(_span(keyword, value), keyword.value, [], None, value)

    loss = output

    def assertion(self, keyword: Token, value: Expr, _: Token, message: Token) -> Statement:
        return Statement(_span(keyword, message), "assert", [], None, value, message[1:-1])

    def type(self, dtype: Token | None, sizes: ast.List) -> ast.Type:
        return ast.Type(_span(dtype or sizes, sizes), dtype.value if dtype else None, sizes.items)

    def chain(self, *steps: Expr) -> Expr:
        return ast.Chain(_span(steps[0], steps[-1]), list(steps))

    def labelled(self, label: Token, value: Expr) -> Expr:
        if label.type != "STRING":
            return ast.Labelled(_span(label, value), _name(label), value)
        place = _span(label)
        fields = [_field(found[1], place.start + found.start(1)) for found in _FIELD.finditer(label)]
        return ast.Labelled(
            _span(label, value), ast.Name(place, _FIELD.sub("{}", label[1:-1])), value, fields
        )

    def operation(self, *parts: Any) -> Expr:
        operators = [token.value for token in parts[1::2]]
        return ast.Operation(_span(parts[0], parts[-1]), list(parts[::2]), operators)

    def unary(self, operator: Token, operand: Expr) -> Expr:
        return ast.Unary(_span(operator, operand), operator.value, operand)

    def call(self, callee: Expr, *rest: Any) -> Expr:
        return ast.Call(_span(callee, rest[-1]), callee, _nodes(rest))

    def argument(self, *parts: Any) -> ast.Argument:
        return ast.Argument(_name(parts[0]) if len(parts) == 2 else None, parts[-1])

    def index(self, sequence: Expr, _: Token, position: Expr, close: Token) -> Expr:
        return ast.Index(_span(sequence, close), sequence, position)

    def number(self, token: Token) -> Expr:
        digits = token.replace("_", "")
        if not digits.isdigit():
            if math.isinf(float(digits)):
                raise Problem("limit", "this number is too large: floats must be finite", span=_span(token))
            return ast.Constant(_span(token), float(digits))
        digits = digits.lstrip("0") or "0"
        if len(digits) > 19 or int(digits) >= limits.INTEGER:
            raise past_limit("this integer", limits.INTEGER - 1, _span(token))
        return ast.Constant(_span(token), int(digits))

    def string(self, token: Token) -> Expr:
        return ast.Constant(_span(token), token[1:-1])

    def keyword(self, token: Token) -> Expr:
        return ast.Constant(_span(token), ast.KEYWORD_VALUES[token.value])

    def name(self, token: Token) -> Expr:
        return _name(token)

    def group(self, opening: Token, inner: Expr, close: Token) -> Expr:
        return ast.Group(_span(opening, close), inner)

    def loop(self, *parts: Any) -> Expr:
        names = [_name(part) for part in parts if isinstance(part, Token) and part.type == "NAME"]
        return ast.Loop(_span(parts[0], parts[-1]), names, *_nodes(parts))

    def choice(self, *parts: Any) -> Expr:
        condition, then, *otherwise = _nodes(parts)
        return ast.Choice(_span(parts[0], parts[-1]), condition, then, otherwise[0] if otherwise else None)

    def list(self, *parts: Any) -> Expr:
        span, items = _span(parts[0], parts[-1]), _nodes(parts)
        if len(items) > limits.LIST_LENGTH:
            raise past_limit("the length of this list", limits.LIST_LENGTH, span)
        return ast.List(span, items)
