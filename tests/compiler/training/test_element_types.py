"""Autodiff refuses what it cannot differentiate, and never takes it for a constant."""

import pytest

from netc.compiler.training.autodiff import gradients
from netc.spec.ir.graph import Primitive, primitive
from netc.spec.ir.primitives.elementwise import Cast
from netc.spec.ir.primitives.leaves import Input, scalar
from netc.spec.support.errors import NetcError


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_other_floats_are_refused(dtype):
    x, other = Input("x", "float32", ())(), Input("other", dtype, ())()
    for result, source in (Cast("float32")(Cast(dtype)(x)) + x, x), (other * other, other):
        with pytest.raises(NetcError, match="differentiated"):
            gradients(result, scalar(1), [source])


def test_integers_have_no_gradient():
    x = Input("x", "float32", ())()
    assert gradients(Cast("float32")(Cast("int64")(x)), scalar(1), [x]) == [None]


def test_a_primitive_with_no_rule_is_named():
    @primitive
    class Opaque(Primitive):
        pass

    x = Input("x", "float32", ())()
    with pytest.raises(NetcError, match="Opaque"):
        gradients(Opaque()(x), scalar(1), [x])
