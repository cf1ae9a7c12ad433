"""Symbolic sizes, against Python's integers."""

import itertools
import operator

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from netc.spec.ir import dims

OPERATORS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
}
H, W = dims.symbol("H"), dims.symbol("W")
SYMBOLS = {"H": H, "W": W}

TREES = st.recursive(
    st.sampled_from(["H", "W"]) | st.integers(-9, 17),
    lambda inner: (
        st.tuples(st.sampled_from(list(OPERATORS)), inner, inner)
        | st.tuples(st.just("//"), inner, st.integers(2, 8))
    ),
    max_leaves=9,
)
VALUES = st.fixed_dictionaries({"H": st.integers(1, 300), "W": st.integers(1, 300)})
seeded = settings(max_examples=300, derandomize=True, deadline=None, database=None)


def compute(tree, values):
    if not isinstance(tree, tuple):
        return values.get(tree, tree)
    a, b = compute(tree[1], values), compute(tree[2], values)
    assume(b != 0 or tree[0] in "+-*")
    return OPERATORS[tree[0]](a, b)


@seeded
@given(TREES, VALUES)
def test_the_normal_form_and_its_text_keep_the_value(tree, values):
    expected, size = compute(tree, values), compute(tree, SYMBOLS)
    assert dims.substitute(size, values) == expected
    assert eval(str(size), {}, values) == expected
    assert dims.substitute(dims.substitute(size, {"H": values["H"]}), values) == expected
    assert not dims.is_below(size, 0) or expected < 0


@seeded
@given(TREES, TREES, st.integers(1, 9))
def test_equal_sizes_are_provably_equal(first, second, divisor):
    a, b = compute(first, SYMBOLS), compute(second, SYMBOLS)
    assert a + b - a == b
    assert (a + 1) * b == b * a + b
    assert (a * divisor + b) // divisor == a + b // divisor
    assert b == 0 or a * b // b == a


def test_strided_layers_do_not_nest_their_divisions():
    for (a, b), (c, d) in itertools.product(itertools.product(range(-3, 4), range(1, 5)), repeat=2):
        assert ((H + a) // b + c) // d == (H + a + b * c) // (b * d)


def test_sizes_that_differ_for_some_input_are_not_equal():
    assert H // 2 * 2 != H
    assert (H + 1) // 2 != H // 2
    assert H * W // 2 != H // 2 * W


def test_sizes_read_as_people_write_them():
    assert [str(size) for size in ((H - 3) // 2 + 1, 16 * H, H * W - 1)] == [
        "(H - 1) // 2",
        "16 * H",
        "H * W - 1",
    ]
