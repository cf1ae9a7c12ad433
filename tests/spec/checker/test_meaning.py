"""The syntax, and what values, chains, blocks and nets mean."""

import random

import pytest
from marked_specs import assert_marks, build, cases, diagnose, shape

from netc.spec.loader import load_text
from netc.spec.support.errors import NetcError

RULES = cases("rules")
BODY = "{ input x: [N, 8] output y = x -> relu }"


@pytest.mark.parametrize("title", RULES)
def test_rule(title):
    assert_marks(RULES[title])


def value_of(expression):
    return build(f"net n(value = {expression}) {BODY}").root.settings["value"]


@pytest.mark.parametrize(
    "expression",
    [
        *[
            "7 / 2",
            "8 / 2",
            "-7 // 2",
            "-7 % 3",
            "2 ** 3 ** 2",
            "-2 ** 2",
            "2 ** -1",
            "1 - 2 - 3",
            "(1 + 2) * 3",
        ],
        *[
            "1e-3",
            ".5",
            "2.",
            "1_000",
            '"a # b"',
            "[1, [2, 3],]",
            "[]",
            "[1, 2] + [3]",
            "[0] * 3",
            "[4, 5][-1]",
        ],
        *["1 < 2 and not 2 < 1 or 1 / 0 > 0", "not 1 == 2", "1 == 1.0", "[1, 2] != [1, 3]", '"a" == "a"'],
        *["len([1, 2, 3])", "min(3, 1.5)", "max([1, 9, 2],)", "int(-2.7)", "round(2.5)", "round(3.5)"],
    ],
)
def test_values_are_as_in_python(expression):
    assert repr(value_of(expression)) == repr(eval(expression))


def test_precedence_is_pythons():
    rng = random.Random(0)
    for _ in range(150):
        text = str(rng.randint(1, 9))
        for sign in rng.choices(["+", "-", "*", "/", "//", "%", "* -", "** 2 +"], k=5):
            text += f" {sign} {rng.randint(1, 9)}"
        assert value_of(text) == eval(text), text


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("range(3)", [0, 1, 2]),
        ("range(5, 0, -2)", [5, 3, 1]),
        ("zip([1, 2], [3, 4])", [[1, 3], [2, 4]]),
        ("enumerate([7, 8])", [[0, 7], [1, 8]]),
        ("[true, false, none]", [True, False, None]),
        ("if 1 > 2 { 1 } else if 2 > 1 { 2 } else { 3 }", 2),
        ("[relu == relu, relu == tanh, relu == none, true == 1]", [True, False, False, False]),
    ],
)
def test_other_values(expression, expected):
    assert value_of(expression) == expected


@pytest.mark.parametrize(
    "keyword",
    [
        *["import", "const", "block", "net", "input", "target", "shared", "output", "loss", "assert", "for"],
        *["in", "if", "else", "and", "or", "not", "true", "false", "none", "float32", "int64", "bool"],
    ],
)
def test_keywords_are_reserved_but_not_as_prefixes(keyword):
    assert [d.code for d in diagnose(f"const {keyword} = 1")] == ["syntax"]
    assert diagnose(f"const {keyword}s = 1") == []


def layers(net):
    return [step.title for step in net.root.walk() if step.kind in ("layer", "operator")]


def test_line_breaks_and_comments_mean_nothing():
    text = "net n ( k = 4 , ) { input x : [ N , 8 , ] h = x -> dense ( k , ) output y = ( h + 1 ) -> relu }"
    assert (
        layers(load_text(text)) == layers(load_text(text.replace(" ", " # }\n\t"))) == ["dense", "+", "relu"]
    )


@pytest.mark.parametrize(
    ("chain", "expected"),
    [
        ("relu -> relu()", "relu relu"),
        ("(relu -> tanh) -> (exp -> (abs))", "relu tanh exp abs"),
        ("[relu, tanh -> exp] -> concat", "relu tanh exp concat"),
        ("for f in [relu, tanh] { f -> abs }", "relu abs tanh abs"),
        ("for i, f in enumerate([relu, tanh]) { if i == 1 { f } }", "tanh"),
        ("for i in [] { relu } -> if false { tanh } -> exp", "exp"),
        ("if false { relu } else { tanh }", "tanh"),
        ("[relu, tanh][1]", "tanh"),
    ],
)
def test_chains_apply_their_layers_in_order(chain, expected):
    assert layers(build(f"input x: [N, 8] output y = x -> {chain}")) == expected.split()


def test_lookup_goes_from_the_loop_outwards():
    net = build("""
        net n(b = 2, c = 2, d = 2) {
          input x: [N, 8]
          c = 3
          d = 3
          output y = x -> dense(a) -> dense(b) -> dense(c) -> for d in [4] { dense(d) } -> dense(d) -> relu
        }
        const a = later - 1
        const later = 2
        const b = 1
        block relu = dense(5)
    """)
    assert [w.shape[0] for name, w in net.weights.items() if name.endswith("bias")] == [1, 2, 3, 4, 3, 5]


def test_blocks_take_and_give_several_tensors_and_any_setting():
    net = build("""
        block both(f, g, offset) {
          input a
          input b
          output (a -> f(3)) + offset
          output b -> g
        }
        net n {
          input u: [N, 4]
          input v: [N, 6]
          p, q = [u, v] -> both(dense, dense(5) -> relu, u -> dense(3))
          output p
          output r: [N, 5] = q
        }
    """)
    assert repr(net.outputs) == "{'p': [N, 3], 'r': [N, 5]}"
    assert net.weights["both1.dense2.weight"].shape == (5, 6)


def test_an_inner_net_loses_its_targets_and_losses():
    net = build(
        """
        net base(classes = 3) {
          input x: [N, 8]
          target label: int64[N]
          h = x -> dense(6)
          output logits = h -> dense(classes)
          loss [h -> aux: dense(classes), label] -> cross_entropy
          loss [logits, label] -> cross_entropy
        }
        net pair {
          input x: [B, 8]
          output y = x -> [base, base(3)] -> average
        }
        """,
        "pair",
    )
    assert (net.targets, net.loss, repr(net.outputs["y"])) == ({}, None, "[B, 3]")
    assert len(net.weights) == 8
    assert "base2.aux.weight" in net.spare_weights


def test_losses_are_summed_and_their_own_layers_stay_out_of_inference():
    net = build("""
        input x: [N, 8]
        target t: [N, 2]
        output y = x -> dense(2)
        loss [y, t] -> mse
        loss [y -> aux: dense(2), t] -> mae
    """)
    assert (net.loss.op.name, len(net.loss.node.inputs)) == ("Add", 2)
    assert net.weights.keys() - net.inference_weights == {"aux.weight", "aux.bias"}


def test_a_shared_batchnorm_updates_its_statistics_in_order():
    net = build("input a: [N, 4] input b: [N, 4] shared bn = batchnorm output y = (a -> bn) - (b -> bn)")
    second = net.updates["bn.running_mean"].node
    first = second.inputs[3].node
    assert (first.inputs[0], second.inputs[0]) == (net.inputs["a"], net.inputs["b"])
    assert first.inputs[3] is net.weights["bn.running_mean"]


def test_a_template_is_checked_through_its_variants():
    template = "net t(k) { input x: [N, 8] output y = x -> dense(k) }\n"
    assert diagnose(template) == []
    assert repr(build(template + "net v = t(5)").outputs["y"]) == "[N, 5]"
    (error,) = diagnose(template + "net v = t(0)")
    assert (error.code, error.notes) == ("bad-setting", ["in t, called at spec.net:2:9"])


@pytest.mark.parametrize(
    ("text", "name", "words"),
    [
        (f"net a {BODY} net b {BODY}", None, "several nets: a, b"),
        ("block a = relu", None, "defines no net"),
        (f"net first {BODY}", "frist", "did you mean `first`"),
        (f"net t(k) {BODY}", None, "pass `k="),
    ],
)
def test_the_net_to_build_must_be_clear(text, name, words):
    with pytest.raises(NetcError, match=words):
        load_text(text, name=name)


def test_operators_take_numbers_sizes_and_matrices():
    assert shape("identity", "bool[N, 2]") == "bool[N, 2]"
    net = build("""
        input x: [N, T, 8]
        input scale: [N, 1, 8]
        input k: int64[N, T]
        w = param([8, 3])
        output a = -(2 ** x - 1) * scale / T
        output b = x @ w
        output c = x @ (x -> transpose([0, 2, 1]))
        output d = k + 1
        output e = k / 2
    """)
    assert list(map(repr, net.outputs.values())) == [
        "[N, T, 8]",
        "[N, T, 3]",
        "[N, T, T]",
        "int64[N, T]",
        "[N, T]",
    ]
