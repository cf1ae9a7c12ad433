import pytest
from marked_specs import build

from netc.spec.loader import parse_setting
from netc.spec.support.errors import NetcError

NET = """
net n(widths = [4], bias = true, act = relu, pad = "same") {
  input x: [N, 3, 2 * H, W]
  output y = x -> for w in widths { conv(w, 3, pad = pad, bias = bias) -> act }
}
"""


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *[("5", 5), ("-2", -2), (" 1e-3", 0.001), (".5", 0.5), ("10_000", 10000), ("False", False)],
        *[("none", None), ("[1, [2, true],]", [1, [2, True]]), ('"same"', "same"), ('"7"', "7")],
        *[("same", "same"), ("leaky_relu(0.2)", "leaky_relu(0.2)"), ("NaN", "NaN"), ("[1,", "[1,")],
        ("1 const b = 2", "1 const b = 2"),
    ],
)
def test_the_text_of_a_value(text, expected):
    assert repr(parse_setting(text)) == repr(expected)


def test_settings_and_sizes():
    net = build(NET, widths=(5, 6), bias=False, pad="valid", H=8, N=2)
    assert (repr(net.outputs["y"]), net.symbols) == ("[2, 6, 12, W - 4]", ["W"])
    assert list(net.weights) == ["conv1.weight", "conv2.weight"]
    assert repr(net.with_sizes({"W": 5}).outputs["y"]) == "[2, 6, 12, 1]"


@pytest.mark.parametrize(("text", "title"), [("gelu", "gelu"), ("leaky_relu(0.2)", "leaky_relu")])
def test_a_setting_may_name_a_layer(text, title):
    assert build(NET, act=text).root.children[-1].title == title


def test_numpy_values_are_settings():
    numpy = pytest.importorskip("numpy")
    net = build(NET, widths=numpy.array([5]), bias=numpy.False_, H=numpy.int64(4))
    assert (repr(net.outputs["y"]), list(net.weights)) == ("[N, 5, 8, W]", ["conv1.weight"])


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"width": 3}, "no setting or symbolic size `width`\nhelp: did you mean `widths`"),
        ({"H": 0}, "H must be set to a positive integer, not 0"),
        ({"H": 2.5}, "H must be set to a positive integer, not 2.5"),
        ({"widths": 3}, "`for` takes a list, not 3"),
        ({"widths": [2**63]}, "past the limit"),
        ({"widths": [float("nan")]}, "finite"),
        ({"widths": {}}, "cannot set `widths`"),
        ({"act": "gleu"}, "did you mean `gelu`"),
        ({"act": "leaky_relu(slpoe)"}, "`slpoe`"),
        ({"act": "dense(1) -> dense(2) -> expect(3)"}, "expect"),
    ],
)
def test_a_wrong_setting_is_refused(settings, words):
    with pytest.raises(NetcError, match=words):
        build(NET, **settings)


def test_on_the_command_line(cli):
    assert cli("check", "zoo:resnet18", "--set", "classes=5", "--set", "H=64").status == 0
    assert "cannot decide" not in cli("check", "zoo:resnet20", "--set", "unit=plain").out
    assert "positive integer, not -5" in cli("check", "zoo:lenet5", "--set", "classes=-5").out
    assert cli("check", "zoo:lenet5", "--set", "classes").status == 2
