import random

import pytest
from marked_specs import build, shape

from netc.spec.diagnostics.diagnostic import SpecError
from netc.spec.ir import dims

IMAGE, SEQUENCE = "[N, 4, 10, 13]", "[N, T, 6]"


@pytest.mark.parametrize(
    ("type", "chain", "expected"),
    [
        ("[N, 3, H, W]", "conv(8, 3, stride = 2)", "[N, 8, (H - 1) // 2, (W - 1) // 2]"),
        ("[N, 3, H, W]", 'conv(8, 4, stride = 3, pad = "same")', "[N, 8, (H + 2) // 3, (W + 2) // 3]"),
        ("[N, 3, 16 * H, W * 4]", "maxpool(4) -> upsample(2)", "[N, 3, 8 * H, 2 * W]"),
        ("[N, 3, H, W]", "flatten", "[N, 3 * H * W]"),
        ("[N, 3, H, W]", "reshape([N, -1, 3]) -> slice(1, 1, -1)", "[N, H * W - 2, 3]"),
        ("[N, 3 * T]", "slice(1, -T)", "[N, T]"),
        ("[N, 3, _, _]", "relu", "[N, 3, x_2, x_3]"),
        (IMAGE, "conv(6, [3, 5], stride = [1, 2], dilation = [2, 1], groups = 2)", "[N, 6, 6, 5]"),
        (IMAGE, 'conv(6, 3, pad = "valid") -> conv(6, 1, pad = [[1, 2], [3, 4]])', "[N, 6, 11, 18]"),
        (IMAGE, "conv_transpose(2, 3, stride = 2, pad = 1, output_pad = 1)", "[N, 2, 20, 26]"),
        (IMAGE, "maxpool(3, ceil = true)", "[N, 4, 4, 5]"),
        (IMAGE, "avgpool(3)", "[N, 4, 3, 4]"),
        (IMAGE, "[global_avgpool, global_maxpool] -> concat", "[N, 8]"),
        (IMAGE, "adaptive_avgpool([3, 2])", "[N, 4, 3, 2]"),
        ("[N, 4, L]", "pad([[2, 0]]) -> conv(5, 3)", "[N, 5, L]"),
        (IMAGE, "batchnorm -> groupnorm(2) -> lrn -> dropout -> random_normal -> softmax(1)", IMAGE),
        (IMAGE, "sum(1)", "[N, 10, 13]"),
        (IMAGE, "mean([2, 3], keep = true) -> repeat(2, 5)", "[N, 4, 5, 1]"),
        (IMAGE, "split([1, 3]) -> multiply", "[N, 3, 10, 13]"),
        (IMAGE, "split(2) -> concat(axis = -1)", "[N, 2, 10, 26]"),
        (IMAGE, "transpose([0, 2, 3, 1]) -> select(1, -1)", "[N, 13, 4]"),
        (IMAGE, "conv(7, 3) -> expect([N, C, _, 11]) -> flatten -> dense(2 * C)", "[N, 14]"),
        ("int64[N, T]", "[embedding(9, 5), one_hot(9)] -> concat(-1)", "[N, T, 14]"),
        (SEQUENCE, "dense(4) -> layernorm -> attention(2, causal = true)", "[N, T, 4]"),
        (SEQUENCE, 'rnn(5, "relu") -> gru(4, bidirectional = true)', "[N, T, 8]"),
        (SEQUENCE, "lstm(5, bidirectional = true, last = true)", "[N, 10]"),
        ("[N, 7, 6]", "lstm(5, unroll = true)", "[N, 7, 5]"),
    ],
)
def test_shape(type, chain, expected):
    assert shape(chain, type) == expected


def test_a_type_names_what_it_finds():
    net = build("""
        block halve {
          input x: [_, 2 * C, H, H]
          output y: [_, C, H - 2, _] = x -> conv(C, 3)
        }
        net n { input x: [N, 6, S, S] output y = x -> halve }
    """)
    assert (repr(net.outputs["y"]), net.symbols) == ("[N, 3, S - 2, S - 2]", ["N", "S"])


def test_states_pass_from_an_encoder_to_a_decoder_of_another_length():
    net = build("""
        block cell { input x input a output a output [x, a] -> concat -> dense(5) }
        net n {
          input source: [N, S, 3]
          input lengths: int64[N]
          input previous: [N, T, 4]
          memory, h, c = [source, lengths] -> lstm(5, states = true)
          decoded = previous -> lstm(5, initial = [h, c])
          y, last = decoded -> scan(cell, state = [5], states = true, initial = [h], reverse = true)
          output attended = [y, memory, lengths] -> attention(1)
          output pooled = [memory, lengths] -> mean(1)
          output last
        }
    """)
    assert list(map(repr, net.outputs.values())) == ["[N, T, 5]", "[N, 5]", "[N, 5]"]


def test_symbolic_shapes_are_those_of_every_fixed_size():
    rng = random.Random(0)

    def layer():
        k, s = rng.randint(2, 5), rng.randint(1, 3)
        pad, ceil = rng.choice([0, 1, '"same"']), rng.choice(["true", "false"])
        return rng.choice(
            [
                f"conv(2, {k}, {s}, {pad}, {rng.randint(1, 2)})",
                f"conv_transpose(2, {k}, {s})",
                f"upsample({s})",
            ]
            + [f"{pool}({k}, {s}, {pad}, {ceil})" for pool in ("maxpool", "avgpool")]
        )

    for _ in range(60):
        net = build(f"input x: [N, 2, H, W] output y = x -> {' -> '.join(layer() for _ in range(3))}")
        sizes = {"N": 2, "H": rng.randint(150, 250), "W": rng.randint(150, 250)}
        expected = tuple(dims.substitute(size, sizes) for size in net.outputs["y"].shape)
        assert net.with_sizes(sizes).outputs["y"].shape == expected


def test_a_kernel_is_assumed_to_fit_until_the_size_is_known():
    net = build("input x: [N, 3, H, W] output y = x -> conv(4, 9)")
    with pytest.raises(SpecError, match=r"does not fit \[N, 3, 8, 20\]"):
        net.with_sizes({"H": 8, "W": 20})
