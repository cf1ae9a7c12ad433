"""Tensors without an input."""

import math
from typing import Annotated, Any

from pydantic import Field

from netc.spec.diagnostics import limits
from netc.spec.diagnostics.diagnostic import Problem, past_limit
from netc.spec.ir.dims import Symbolic
from netc.spec.ir.graph import DType, Value
from netc.spec.ir.primitives import leaves
from netc.spec.ir.primitives.leaves import Init, Iota
from netc.spec.layers.base import Layer, Site, literal
from netc.spec.layers.settings import Flag, Positive, Real, Scheme, TensorType, initial_weights


class Param(Layer):
    """`w = param([H, H])` is a trainable tensor, named after its binding. It is not applied with `->`.

    `init` may be a number, which every value starts as. With `trainable = false` it is a buffer: stored and
    loaded with the weights, and never changed by training.
    """

    name = "param"
    shape: Annotated[list[Positive | Symbolic], Field(description="a list of positive sizes")]
    init: Annotated[
        Scheme | Real, Field(description='a number, "default", "he", "xavier", "normal", "zeros" or "ones"')
    ] = "default"
    trainable: Flag = True

    def initial(self) -> Init:
        if isinstance(self.init, str):
            return initial_weights(self.init, tuple(self.shape))[0]
        return Init("constant", self.init)


class Source(Layer):
    """A layer without inputs. The checker applies it where it is called, so the call is a tensor."""


class Constant(Source):
    """A tensor of the numbers written, as in `x * constant([[1, 2, 3]])`. Lists nest for more axes."""

    name = "constant"
    values: Annotated[Any, Field(description="a number, or lists of them")]
    type: TensorType = "float32"

    def apply(self, site: Site) -> Value:
        shape, first = [], self.values
        while isinstance(first, list) and first:
            shape.append(len(first))
            first = first[0]
        if len(shape) > limits.RANK:
            raise past_limit("the rank of this constant", limits.RANK)
        if math.prod(shape) > limits.LIST_LENGTH:
            raise past_limit("the number of values in a constant", limits.LIST_LENGTH)
        site.count_nodes(math.prod(shape) // 8)
        return leaves.Constant(_nested(self.values, shape, self.type), self.type, tuple(shape))()


def _nested(values: object, shape: list[int], dtype: DType) -> object:
    """The numbers in nested tuples."""
    if not shape:
        return _number(values, dtype)
    if not isinstance(values, list) or len(values) != shape[0]:
        message = f"`constant` needs a list of {shape[0]} here, like the first, not {literal(values)}"
        raise Problem("bad-setting", message, setting="values")
    return tuple([_nested(item, shape[1:], dtype) for item in values])


def _number(value: object, dtype: DType) -> object:
    if dtype == "float32" and isinstance(value, int | float) and abs(value) <= limits.FLOAT32:
        return float(value)
    if (dtype, type(value)) in (("int64", int), ("bool", bool)):
        return value
    wanted = {"float32": "numbers that fit it", "int64": "integers", "bool": "true and false"}[dtype]
    raise Problem(
        "bad-setting", f"a constant of {dtype} holds {wanted}, not {literal(value)}", setting="values"
    )


class Arange(Source):
    """The tensor `int64[size]` of 0, 1, 2 and so on. `size` may be symbolic."""

    name = "arange"
    size: Annotated[Positive | Symbolic, Field(description="a positive integer or a size")]

    def apply(self, site: Site) -> Value:
        return Iota(self.size)()
