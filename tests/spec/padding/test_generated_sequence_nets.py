"""For generated sequence nets, no amount or content of padding changes anything.

Steps are drawn blindly and kept if the check accepts them, so whatever it fails to refuse is tested too.
NETC_TEST_NETS sets the number of nets, and NETC_TEST_SEED draws other ones.
"""

import re

import hypothesis
import numpy as np
from graph_runs import TARGETS, Model, assert_close, model_bytes, random_weights, seeded, stepped
from hypothesis import strategies as st
from padded_nets import batch, check_outputs, check_training, sequences

from netc.compiler import pipeline
from netc.compiler.parallel import data_parallel
from netc.spec.diagnostics.diagnostic import SpecError
from netc.spec.ir import dims
from netc.spec.loader import load_text

BLOCKS = """
const turn = transpose([0, 2, 1])
block channels(f) = turn -> f -> turn
block carry(f) { input x  input h  new = ([x, h] -> concat -> dense(2) -> f -> tanh)  output new  output new }
"""
# `$name` is a choice from the list of that name, and $x is a tensor.
CHOICES = {
    "n": ["1", "2", "3"],
    "axis": ["1", "1", "1", "2", "-1", "0"],
    "flag": ["true", "false"],
    "op": ["+", "-", "*"],
    "pad": ["0", "1", "1", '"same"', "[[1, 0]]", "[[0, 1]]"],
    "at": ["0", "1", "2", "-1", "-2"],
    "window": [
        *["conv(2, $n, $n, $pad, $n)", "conv(2, 3, pad = 1)", "conv_transpose(2, $n, $n)", "upsample($n)"],
        *["avgpool($n, $n, $pad, $flag, $flag)", "maxpool($n, $n, $pad, $flag)", 'upsample(2, "bilinear")'],
        *["batchnorm(0.5)", "groupnorm(1, 0.5)", "instancenorm(0.5)", "pad($n, 0.5)", "dropout(0.25)"],
        *['pad(1, mode = "reflect")', "resize(T)", "$window -> $window"],
    ],
    "layer": [
        *["channels($window)"] * 8,
        *[
            "$window",
            "global_avgpool",
            "global_maxpool",
            "tanh",
            "gelu",
            "exp",
            "turn",
            "flatten -> softmax -> amax(1)",
        ],
        *["dense(2)", "dense(2)", "layernorm(0.5)", "l2_normalize($axis, 0.5)", "dropout(0.25)"],
        *["softmax($axis)", "log_softmax($axis)", "attention(1, $flag, dropout = 0.2)", "random_normal"],
        *["sum($axis, $flag)", "mean($axis, $flag)", "mean([$axis, $axis], true)", "amax($axis, $flag)"],
        *["cumsum($axis)", "flip($axis)", "roll(1, $axis)", "repeat($axis, T)", "unsqueeze($axis)"],
        *["select($axis, $at)", "slice($axis, $at)", "slice($axis, $at, $at, $n)", "sinusoidal_positions"],
        *["reshape([N * T, -1])", "reshape([N, T, -1])", "reshape([N, -1, T])", "transpose([1, 0, 2])"],
        *["gru(2, $flag, $flag)", "lstm(2, $flag)", "rnn(2)", "scan(carry(identity), [2], $flag)"],
        *["scan(carry(dropout(0.25)), [2])", "scan(carry(batchnorm(0.5)), [2])", "$layer -> $layer"],
    ],
    "statement": [
        *["$x -> $layer"] * 10,
        *["$x $op $x", "$x $op $x", "$x / T", "$x @ $x", "$x @ ($x -> turn)", "$x / (($x -> tanh) + 2)"],
        *["[$x, $x] -> concat($axis)", "[$x, $x] -> attention(1)", "[$x, lengths] -> gru(2, $flag)"],
        *[
            "[$x, lengths] -> mean(1, true)",
            "[$x > 0, $x] -> where(otherwise = 1)",
            "(($x -> abs) + 0.5) -> log",
        ],
    ],
}
START = """input x: [N, T, 2]  input words: int64[N, T]  input lengths: int64[N]  target t: [N, T, 2]
e = words -> embedding(3, 2)
"""
LENGTHS = [9, 6, 8, 7]


def fill(template, random, tensors):
    def choose(match):
        # Recent tensors are likelier, so that statements build on each other.
        options = tensors + tensors[-2:] * 3 if match[1] == "x" else CHOICES[match[1]]
        return fill(random.choice(options), random, tensors)

    return re.sub(r"\$(\w+)", choose, template)


def spec(lines, results):
    outputs = [f"output y{i} = {name}" for i, name in enumerate(results)]
    losses = [f"loss y{i} -> tanh -> reshape([-1]) -> mean(0)" for i in range(len(results))]
    declared = "loss [[x + e, lengths] -> padded, t] -> mse"
    return "\n".join([BLOCKS, "net drawn {", START, *lines, *outputs, *losses, declared, "}"])


def is_fair(text):
    """Whether the check accepts it, no sequence is too short, and no output mixes examples."""
    try:
        net = load_text(text)
        for steps in (min(LENGTHS), max(LENGTHS)):
            net.require_sizes({"N": 1, "T": steps})
    except SpecError:
        return False
    fits = all(r.low <= min(LENGTHS) and r.high == dims.symbol("T") for r in net.ranges if r.role == "length")
    return fits and all(y.rank < 5 for y in net.outputs.values()) and data_parallel.outputs_split(net)


def program(random):
    lines, tensors = [], ["e", "x"]
    for _ in range(12):
        name = f"h{len(lines)}"
        line = fill(f"{name} = $statement", random, tensors)
        if is_fair(spec([*lines, line], [name, *tensors[2:]])):
            lines.append(line)
            tensors.append(name)
    return spec(lines, tensors[2:]), random.choice(TARGETS)


@seeded(10)
@hypothesis.given(st.randoms(use_true_random=True).map(program))
def test_generated_sequence_nets(drawn):
    text, target = drawn
    hypothesis.note(text)
    net, rng = load_text(text), np.random.default_rng(0)
    check_outputs(net, LENGTHS, target)
    check_training(net, LENGTHS, target)

    # Neither fixing the sizes nor splitting the batch changes the results.
    weights = random_weights(net)
    arrays = batch(net, sequences(net, LENGTHS, rng), 10, rng) | weights | {"seed": np.array(0)}
    fixed = net.with_sizes({"N": len(LENGTHS), "T": 10})
    symbolic, found = (Model(model_bytes(pipeline.inference_graph(n), weights))(arrays) for n in (net, fixed))
    assert_close(found, symbolic, 2e-4, "fixed sizes")
    whole = Model(model_bytes(pipeline.gradient_graph(net), {}))(arrays)
    assert_close(stepped(net, arrays), whole, 3e-4, "two threads")
