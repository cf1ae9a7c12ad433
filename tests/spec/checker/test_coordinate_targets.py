"""Targets that may be places in an image are not left behind by a geometric layer."""

import pytest

import netc

NET = """net n {{ input x: [N, 1, 8, 8]  target t: [N, {width}]
  output y = x -> {front} -> flatten -> dense({width})  loss [y, t] -> {loss} }}"""


def test_boxes_are_refused_in_a_spec_and_under_augment():
    with pytest.raises(netc.SpecError, match="may hold places"):
        netc.parse(NET.format(width=4, front="random_mirror", loss="mse"))
    with pytest.raises(netc.SpecError, match="may hold places"):
        netc.parse(NET.format(width=4, front="identity", loss="mae")).augmented("random_rotate(10)")


@pytest.mark.parametrize(
    ("width", "front", "loss"),
    [
        (1, "random_mirror", "mse"),
        (4, "random_mirror", "binary_cross_entropy"),
        (4, "random_mirror", "kl_divergence"),
        (4, "random_mirror(alone = true)", "mse"),
        (4, "color_shift(0.1)", "mse"),
    ],
)
def test_other_targets_pass(width, front, loss):
    assert not netc.parse(NET.format(width=width, front=front, loss=loss)).warnings
