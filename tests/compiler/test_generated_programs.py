"""Whatever passes the check compiles and runs, even if nobody would write it.

Statements are drawn blindly, on tensors of any type and rank, and kept if the checker accepts them.
Finite differences judge the gradients, so this needs no PyTorch. NETC_TEST_NETS sets the number of nets.
"""

import re
from functools import partial

import hypothesis
import numpy as np
from graph_runs import (
    Model,
    assert_close,
    every_model,
    executed,
    float_inputs,
    largest,
    model_bytes,
    normal,
    random_weights,
    real_shape,
    seeded,
    stepped,
    with_cotangents,
)
from hypothesis import strategies as st

from netc.compiler.pipeline import gradient_graph
from netc.spec.diagnostics.diagnostic import SpecError
from netc.spec.ir import dims
from netc.spec.loader import load_text

BLOCKS = """
block each(f) { input x  output x -> f }
block carry(f) { input x  input h  output h -> f  output (h + x) -> tanh }
block mix(v) { input x  input h  output x * v  output (h * v + x) -> tanh }
"""
SIZES = [{"N": 2, "T": 3}, {"N": 1, "T": 5}]
# `$name` is a choice from the list of that name. $x is a tensor, and $same the last $x again.
CHOICES = {
    "size": ["N", "N", "T", "1", "1", "2", "3", "4", "2 * T"],
    "n": ["1", "2", "3"],
    "axis": ["0", "1", "1", "2", "3", "-1", "-2"],
    "flag": ["true", "false"],
    "number": ["0", "1", "2", "-1", "0.5", "N", "T"],
    "op": ["+", "-", "*"],
    "pad": ["0", "1", '"same"', "[[1, 0]]", "[[0, 1], [1, 1]]"],
    "recur": ["rnn", "gru", "lstm"],
    "layer": [
        *["tanh", "sigmoid", "gelu", "silu", "identity", "flatten", "global_avgpool", "dropout(0.25)"],
        *["batchnorm(0.5)", "layernorm(0.5)", "groupnorm($n, 0.5)", "lrn(3, 0.5)", "normalize(1, 2)"],
        *["softmax($axis)", "log_softmax($axis)", "dense($n, $flag)", "attention(1, $flag)", "random_normal"],
        *["sum($axis, $flag)", "mean($axis, $flag)", "mean([$axis, $axis], $flag)", "repeat($axis, $size)"],
        *[
            "reshape([-1])",
            "reshape([$size, -1])",
            "reshape([$size, -1, $size])",
            "reshape([-1, 1, $size, 1])",
        ],
        *["transpose([1, 0])", "transpose([$axis, $axis, $axis])", "transpose([0, 3, 1, 2])"],
        *["select($axis, 0)", "select($axis, -1)", "slice($axis, 1)", "slice($axis, 0, -1)"],
        *["conv($n, $n, $n, $pad)", "conv_transpose($n, $n, $n)", "avgpool($n, $n, $pad, $flag, $flag)"],
        *['upsample($n, "bilinear")', "upsample($n)", "pad($n, 0.5)", "adaptive_avgpool($n)"],
        *["$recur($n, bidirectional = $flag, last = $flag, unroll = $flag)", "$layer -> $layer"],
        *["scan(each($layer), [], $flag, $flag)", "scan(carry($layer), [$n], $flag, $flag)"],
    ],
    "statement": [
        *["$x -> $layer"] * 8,
        *["$x $op $x", "$x $op $number", "$number $op $x", "$x / 2", "$x @ $x", "-$x", "($x -> tanh) ** $n"],
        *["$x / (($x -> tanh) + 2)", "(($x -> tanh) + 2) ** ($x -> tanh)", "$x $op ($same -> $layer)"],
        *["[$x, $x] -> concat($axis)", "[$x, $same, $x] -> average", "($x -> split(2, $axis))[-1]"],
        *["$x @ ($same -> transpose([1, 0]))", "$x @ ($same -> transpose([0, 2, 1]))", "[$x, $x] -> mse"],
        *["param([$n, $n])", "param([1, $n, 1])", "param([])", "$x -> scan(mix($x), [$n], $flag, $flag)"],
        *["($x -> scan(carry($layer), [$n], $flag, $flag, true, [$x]))[1]", "[$x, lengths] -> mean(1)"],
        *["[$x, lengths] -> $recur($n, bidirectional = $flag)", "[$x, lengths] -> scan(each($layer), [])"],
        *["[$x, $x, lengths] -> attention(1)", "($x -> gru($n, states = true, initial = [$x]))[1]"],
        *["tokens -> embedding(2, $n)", "tokens -> one_hot(2)", "[$x, tokens] -> cross_entropy(0.1, $n)"],
    ],
}


def fill(template, random, tensors):
    last = None

    def choose(match):
        nonlocal last
        if match[1] == "x":
            # Recent tensors are likelier, so that statements build on each other.
            last = random.choice(tensors + tensors[-2:] * 3)
        return last if match[1] in ("x", "same") else fill(random.choice(CHOICES[match[1]]), random, tensors)

    return re.sub(r"\$(\w+)", choose, template)


def spec(lines, outputs):
    return BLOCKS + "\n".join(["net drawn {", *lines, *[f"output {name}" for name in outputs], "}"])


def fits(text):
    try:
        net = load_text(text)
        shapes = [y.shape for sizes in SIZES for y in net.with_sizes(sizes).outputs.values()]
    except SpecError:
        return False
    return max(map(np.prod, shapes)) < 500


def program(random):
    lines = ["input tokens: int64[N, T]", "input lengths: int64[N]"]
    for name, dtype in ("a", ""), ("b", random.choice(["", "", "int64", "bool"])):
        shape = random.choice(
            ["N, T, $n", "N, $n", "N, $n, T, $size", ", ".join(["$size"] * random.randint(0, 5))]
        )
        lines.append(fill(f"input {name}: {dtype}[{shape}]", random, []))
    tensors = ["tokens", "b", "a"]
    while len(tensors) < 9:
        name = f"t{len(tensors)}"
        line = fill(f"{name} = $statement", random, tensors)
        if fits(spec([*lines, line, f"y = {name}"], ["y"])):
            lines.append(line)
            tensors.append(name)
    results = [
        f"y{i} = {name}" for i, name in enumerate([*tensors[-3:], "a -> tanh", random.choice(tensors)])
    ]
    loss = fill(
        f"loss ($x / 2) -> reshape([-1]) -> tanh -> {random.choice(['sum', 'mean'])}(0)", random, tensors
    )
    lines += ["w = param([])", f"loss (({tensors[-1]} / 2) -> reshape([-1]) -> mean(0)) * w", loss]
    return spec(lines + results, [f"y{i}" for i in range(len(results))])


def draw_arrays(net, sizes, rng):
    arrays = random_weights(net) | {"seed": np.array(0)}
    for name, x in (net.inputs | net.targets).items():
        shape, (low, high) = real_shape(x, sizes), (1, sizes["T"]) if name == "lengths" else (0, 1)
        high = min([high, *[dims.substitute(r.high, sizes) for r in net.ranges if r.name == name]])
        array = normal(rng, shape) if x.dtype == "float32" else rng.integers(low, high + 1, shape)
        arrays[name] = np.asarray(array, x.dtype)
    return arrays


def agreed(models, arrays):
    first, *others = [(title, model(arrays)) for title, model in models.items()]
    floor = max(1, *[largest(y) / 10 for y in first[1].values()])
    for title, found in others:
        assert_close(found, first[1], 1e-4, title, floor)
    return first[1]


def check_slope(model, arrays, results, rng):
    """The gradients predict the change of the loss along a random direction."""
    gradients = {name[5:]: g for name, g in results.items() if name.startswith("grad.")}
    direction = {name: normal(rng, g.shape) for name, g in gradients.items()}
    slope = sum(float(np.vdot(g, direction[name])) for name, g in gradients.items())
    size = np.sqrt(sum(float(np.vdot(g, g)) for g in gradients.values()))

    def loss(step):
        moved = {name: np.asarray(arrays[name] + step * d, np.float32) for name, d in direction.items()}
        return float(model(arrays | moved)["loss"])

    # Curvature spoils a long step, and rounding a short one.
    errors = [abs((loss(h) - loss(-h)) / (2 * h) - slope) for h in (3e-2, 1e-2, 3e-3, 1e-3, 3e-4)]
    assert min(errors) < 2e-3 * size + 1e-4 * abs(results["loss"])


def check_program(text):
    net, rng = load_text(text), np.random.default_rng(0)
    scored = with_cotangents(net)
    forward, backward = every_model(net, random_weights(net)), every_model(scored, {}, float_inputs(net))
    for sizes in SIZES:
        arrays = draw_arrays(scored, sizes, rng)
        for name, y in agreed(forward, arrays).items():
            assert (y.dtype, y.shape) == (net.outputs[name].dtype, real_shape(net.outputs[name], sizes))
        check_slope(backward["portable, optimised"], arrays, agreed(backward, arrays), rng)

    arrays = draw_arrays(net, SIZES[0], rng)
    agreed({"graph": forward["portable, plain"], "engine": partial(executed, net)}, arrays)
    agreed({"graph": Model(model_bytes(gradient_graph(net), {})), "engine": partial(stepped, net)}, arrays)


@seeded(30)
@hypothesis.given(st.randoms(use_true_random=True).map(program))
def test_generated_programs(text):
    check_program(text)
