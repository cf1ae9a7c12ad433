"""Elementwise operators and reductions."""

import functools
import math

import numpy as np

from netc.compiler.importer.graph import building
from netc.compiler.importer.graph.building import cast, elementwise, reduce, reshape
from netc.compiler.importer.graph.constants import dtype_of
from netc.compiler.importer.graph.terms import Term, Unsupported, call, constant
from netc.compiler.importer.onnx_file.tensors import DTYPES
from netc.compiler.importer.operators.table import Operands, operator
from netc.spec.ir import dims

# The operators that the language has under another name, and nothing else differs.
_SAME = {
    "Add": "+",
    "Sub": "-",
    "Mul": "*",
    "Pow": "**",
    "Max": "maximum",
    "Min": "minimum",
    "Less": "<",
    "LessOrEqual": "<=",
    "Greater": ">",
    "GreaterOrEqual": ">=",
    "Equal": "==",
    "Xor": "!=",
    "And": "logical_and",
    "Or": "logical_or",
    "Not": "logical_not",
    **{name: name.lower() for name in ("Relu", "Sigmoid", "Tanh", "Softplus", "Mish", "HardSwish", "Selu")},
    **{name: name.lower() for name in ("Exp", "Log", "Sqrt", "Abs", "Erf", "Sin", "Cos", "Floor", "Sign")},
}
_REDUCTIONS = {"ReduceSum": "sum", "ReduceMean": "mean", "ReduceMax": "amax", "ReduceMin": "amin"}


@operator(*_SAME)
def same(node: Operands) -> Term:
    inputs = node.all()
    if len(inputs) == 1 and node.op in ("Max", "Min"):
        return inputs[0]
    if node.op in ("Pow", "Abs", "Sign") and node[0].dtype == "int64" and not node[0].static:
        return cast(elementwise(_SAME[node.op], *[cast(x, "float32") for x in inputs]), "int64")
    return elementwise(_SAME[node.op], *inputs)


@operator("Sum", "Mean")
def total(node: Operands) -> Term:
    y = functools.reduce(functools.partial(elementwise, "+"), node.all())
    return y if node.op == "Sum" else elementwise("/", y, float(len(node.inputs)))


def _quotient(a: Term, b: Term, toward_zero: bool) -> Term:
    if a.const and b.const and not (a.const.symbolic or b.const.symbolic) and a.dtype == "int64":
        # Floats would lose digits.
        top, bottom = (x.const.array for x in (a, b) if x.const)
        if top.size == 1 or bottom.size == 1 or top.shape == bottom.shape:
            with np.errstate(all="ignore"):
                return constant((top - np.fmod(top, bottom)) // bottom if toward_zero else top // bottom)
    exact = elementwise("/", a, b)
    return cast(cast(exact, "int64") if toward_zero else call("floor", exact), a.dtype)


@operator("Div")
def divide(node: Operands) -> Term:
    a, b = node.all()
    return _quotient(a, b, True) if a.dtype == "int64" else elementwise("/", a, b)


@operator("Mod")
def remainder(node: Operands) -> Term:
    a, b = node.all()
    return elementwise("-", a, elementwise("*", _quotient(a, b, bool(node.get("fmod"))), b))


@operator("Neg")
def negative(node: Operands) -> Term:
    return elementwise("*", node[0], constant(-1, node[0].dtype))


@operator("Reciprocal")
def reciprocal(node: Operands) -> Term:
    return elementwise("/", 1.0, node[0])


@operator("Ceil")
def ceil(node: Operands) -> Term:
    return elementwise("-", 0.0, call("floor", elementwise("-", 0.0, node[0])))


@operator("IsNaN")
def is_nan(node: Operands) -> Term:
    return call("!=", node[0], node[0])


@operator("Softsign")
def softsign(node: Operands) -> Term:
    return call("/", node[0], elementwise("+", call("abs", node[0]), 1.0))


@operator("LeakyRelu")
def leaky_relu(node: Operands) -> Term:
    return call("leaky_relu", node[0], slope=node.get("alpha", 0.01))


@operator("Elu")
def elu(node: Operands) -> Term:
    return call("elu", node[0], alpha=node.get("alpha", 1.0))


@operator("Gelu")
def gelu(node: Operands) -> Term:
    return call("gelu", node[0], approximate=node.get("approximate", "none"))


@operator("Swish")
def swish(node: Operands) -> Term:
    return call("*", node[0], call("sigmoid", elementwise("*", node[0], node.get("alpha", 1.0))))


@operator("HardSigmoid")
def hardsigmoid(node: Operands) -> Term:
    slope = node.get("alpha", 0.2)
    slope = 1 / 6 if math.isclose(slope, 1 / 6, rel_tol=1e-6) else slope
    return call("hardsigmoid", node[0], slope=slope, offset=node.get("beta", 0.5))


@operator("PRelu")
def prelu(node: Operands) -> Term:
    x, slope = node[0], building.with_rank(node[1], node[0].rank)
    if slope.const and slope.const.size in (1, *slope.shape[1:2]):
        weight = slope.const.reshaped((slope.const.size,))
        return call("prelu", x, weights={"weight": weight}, per_channel=weight.size > 1)
    return call("where", elementwise(">", x, 0.0), x, call("*", x, slope))


@operator("Clip")
def clip(node: Operands) -> Term:
    x = node[0]
    if x.dtype == "int64" or any(bound and bound.number is None for bound in node.inputs[1:]):
        for op, bound in (("maximum", node.optional(1)), ("minimum", node.optional(2))):
            x = elementwise(op, x, bound) if bound else x
        return x
    bounds = {"min": node.number(1, "min"), "max": node.number(2, "max")}
    bounds = {name: bound for name, bound in bounds.items() if bound is not None and abs(bound) < 3e38}
    return call("clamp", x, **bounds) if bounds else x


@operator("Where")
def where(node: Operands) -> Term:
    condition, a, b = node.all()
    return elementwise("where", condition, a, b)


@operator("Cast", "CastLike")
def convert(node: Operands) -> Term:
    if node.op == "CastLike":
        return cast(node[0], node[1].dtype)
    dtype = DTYPES.get(node.get("to"))
    if dtype is None or (dtype.itemsize < 4 and dtype.kind != "b" and not node[0].static):
        raise Unsupported(f"to {dtype or 'a type that netc lacks'}")
    return cast(node[0], dtype_of(dtype))


@operator("Dropout")
def dropout(node: Operands) -> Term:
    rate = node.number(1, "ratio", 0.5)
    return call("dropout", node[0], rate=rate) if rate else node[0]


@operator("Softmax", "LogSoftmax")
def softmax(node: Operands) -> Term:
    x, op = node[0], "softmax" if node.op == "Softmax" else "log_softmax"
    axis = node.axis(-1 if node.opset >= 13 else min(1, x.rank - 1))
    # Before opset 13 it covers all axes from `axis` on.
    if node.opset < 13 and (rest := dims.product(x.shape[axis:])) != x.shape[axis]:
        return reshape(call(op, reshape(x, (*x.shape[:axis], rest)), axis=axis), x.shape)
    return call(op, x, axis=axis)


def _reduced(node: Operands) -> tuple[list[int], bool]:
    every = [] if node.get("noop_with_empty_axes") else list(range(node[0].rank))
    return node.axes(1, node[0].rank) or every, bool(node.get("keepdims", 1))


@operator(*_REDUCTIONS)
def reduction(node: Operands) -> Term:
    x = node[0]
    y = reduce(_REDUCTIONS[node.op], x if x.static else cast(x, "float32"), *_reduced(node))
    return cast(y, x.dtype)


@operator("ReduceL1", "ReduceL2", "ReduceSumSquare")
def norm(node: Operands) -> Term:
    each = call("abs", node[0]) if node.op == "ReduceL1" else elementwise("**", node[0], 2.0)
    y = reduce("sum", each, *_reduced(node))
    return call("sqrt", y) if node.op == "ReduceL2" else y


@operator("ReduceLogSumExp")
def log_sum_exp(node: Operands) -> Term:
    x, (axes, keep) = node[0], _reduced(node)
    largest = reduce("amax", x, axes, True)
    y = call("log", reduce("sum", call("exp", call("-", x, largest)), axes, keep))
    return call("+", y, reshape(largest, y.shape))


@operator("ReduceProd")
def product(node: Operands) -> Term:
    axes, keep = _reduced(node)
    with np.errstate(all="ignore"):
        return constant(np.prod(node.const(0).array, tuple(axes), keepdims=keep), node[0].dtype)


@operator("ArgMax", "ArgMin")
def arg_extreme(node: Operands) -> Term:
    if node.get("select_last_index"):
        raise Unsupported("with select_last_index")
    x = cast(node[0], "float32")
    return call(node.op.lower(), x, axis=node.axis(0), keep=bool(node.get("keepdims", 1)))


@operator("CumSum")
def cumsum(node: Operands) -> Term:
    x, axis = node[0], node.axes(1, node[0].rank)[0]
    if node.get("reverse"):
        y = call("flip", call("cumsum", call("flip", x, axis=axis), axis=axis), axis=axis)
    else:
        y = call("cumsum", x, axis=axis)
    return call("-", y, x) if node.get("exclusive") else y
