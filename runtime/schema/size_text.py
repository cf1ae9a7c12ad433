"""Symbolic sizes as ONNX files and metadata hold them: as text."""

import ast
import operator
from collections.abc import Callable
from typing import Any

from netc.spec.diagnostics.diagnostic import Problem
from netc.spec.ir.dims import Dim, symbol

_OPERATORS: dict[type, Callable[[Any, Any], Dim]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


def parse_size(size: int | str) -> Dim:
    """A size from its text, such as `16 * H`. Text that is no arithmetic is taken as one name."""

    def value(node: ast.expr) -> Dim:
        match node:
            case ast.Constant(bool() | None) | ast.Name():
                return symbol(ast.unparse(node))
            case ast.Constant(int(number)):
                return number
            case ast.UnaryOp(ast.USub(), operand):
                return -value(operand)
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](value(left), value(right))
        raise ValueError(size)

    if isinstance(size, int):
        return size
    try:
        return value(ast.parse(size, mode="eval").body)
    except (SyntaxError, ValueError, ZeroDivisionError, RecursionError, Problem):
        return symbol(size)
