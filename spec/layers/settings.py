"""The types of layers' settings. Each description completes the sentence "... must be"."""

import math
from typing import Annotated, Literal

from pydantic import Field

from netc.spec.diagnostics import limits
from netc.spec.ir import dims
from netc.spec.ir.dims import Shape, Symbolic
from netc.spec.ir.graph import DType, Value
from netc.spec.ir.primitives.leaves import Init

Positive = Annotated[int, Field(ge=1)]
_Natural = Annotated[int, Field(ge=0)]
_Pair = Annotated[list[_Natural], Field(min_length=2, max_length=2)]
Real = Annotated[float, Field(ge=-limits.FLOAT32, le=limits.FLOAT32)]

Flag = Annotated[bool, Field(description="true or false")]
Count = Annotated[Positive, Field(description="a positive integer")]
Number = Annotated[Real, Field(description="a number")]
Small = Annotated[float, Field(ge=1e-37, le=limits.FLOAT32, description="a positive number")]
# Below 1, so that PyTorch's `batchnorm(64)` is an error rather than a useless layer.
Epsilon = Annotated[float, Field(ge=1e-37, lt=1, description="a small positive number")]
Amount = Annotated[float, Field(ge=0, le=limits.FLOAT32, description="a number, 0 or more")]
Fraction = Annotated[float, Field(ge=0, le=1, description="a number from 0 to 1")]
Axis = Annotated[int, Field(description="an integer")]
Axes = Annotated[int | list[int], Field(description="an integer, or a list of them")]
TensorType = Annotated[DType, Field(description='"float32", "int64" or "bool"')]
Position = Annotated[int | Symbolic, Field(description="an integer or a size")]
Sizes = Annotated[Positive | list[Positive], Field(description="a positive integer, or one per spatial axis")]
Margins = Annotated[
    _Natural | list[_Natural], Field(description="an integer from 0, or one per spatial axis")
]
Amounts = Annotated[
    _Natural | list[_Natural | _Pair],
    Field(description="an integer from 0, one per spatial axis, or [[top, bottom], [left, right]]"),
]
Padding = Annotated[
    Amounts | Literal["valid", "same"],
    Field(description='an integer from 0, one per axis, [[top, bottom], [left, right]], "valid" or "same"'),
]
Matrix = Annotated[Value | None, Field(description="a tensor made by `param`")]
Scheme = Annotated[
    Literal["default", "he", "xavier", "normal", "zeros", "ones"],
    Field(description='"default", "he", "xavier", "normal", "zeros" or "ones"'),
]

ZEROS = Init("constant", 0)
ONES = Init("constant", 1)


def initial_weights(scheme: Scheme, shape: Shape, default: Init | None = None) -> tuple[Init, Init]:
    """How a matrix or kernel of this shape starts, and how its bias does. Fans are counted as in PyTorch."""
    sizes = [dims.fixed(size, "a weight's shape") for size in shape] or [1]
    fan_in = math.prod(sizes[1:]) if len(sizes) > 1 else sizes[0]
    fan_out = sizes[0] * math.prod(sizes[2:])
    if scheme == "default":
        default = default or Init("uniform", fan_in**-0.5)
        return default, default
    return {
        "he": Init("normal", math.sqrt(2 / fan_in)),
        "xavier": Init("uniform", math.sqrt(6 / (fan_in + fan_out))),
        "normal": Init("normal", 0.02),
        "zeros": ZEROS,
        "ones": ONES,
    }[scheme], ZEROS
