"""Each way of working across steps: masked so that padding changes nothing, or refused."""

import numpy as np
import pytest
from padded_nets import check_outputs, check_training

from netc.spec.loader import load_text

BLOCKS = """
const turn = transpose([0, 2, 1])
block channels(f) = turn -> f -> turn
block cell { input x  input h  new = [x, h] -> concat -> dense(3) -> tanh  output new  output new }
block normed { input x  input h  new = ((x -> dense(3)) + h) -> batchnorm  output new  output new }
block logs { input x  input h  output (x * x) -> log  output h }
block reader(memory) { input x  input h
  output [x -> unsqueeze(1), memory] -> attention(2) -> squeeze(1)  output h }
block joined(f) { input x  output [x, x -> f] -> concat(1) }
block skip(f) { input x  output x + (x -> f) }
block scores { input x  output (x @ (x -> turn)) }
"""
# Steps that take [N, T, 4].
STEPS = """
gru(3) -> turn -> global_avgpool
turn -> global_maxpool
softmax(1) -> sum(1)
log_softmax(1)
mean([1, 2])
amin(1)
argmax(1) -> cast("float32")
cumsum(1)
flip([1, 2])
lstm(3, bidirectional = true, last = true)
rnn(3) -> dense(2) -> select(1, -1)
scan(cell, [3], reverse = true)
scan(normed, [3])
scan(logs, [1])
scan(reader(x), [1])
attention(2, dropout = 0.3)
attention(2, causal = true, rotary = true) -> layernorm -> mean(1)
learned_positions(16) -> sinusoidal_positions -> dense(2)
scores -> dropout(0.5) -> mean([1, 2])
dropout(0.5) -> channels(dropout(0.5)) -> skip(random_normal)
reshape([N * T, 4]) -> dropout(0.5) -> batchnorm -> dense(2) -> reshape([N, T, 2])
flatten -> softmax -> amax(1)
l2_normalize -> dense(2) -> rmsnorm(axis = 1, affine = false)
channels(conv(3, 3, pad = 1) -> batchnorm -> relu -> conv(2, 3))
channels(conv(3, 3, 2, pad = 1) -> conv(3, 2, dilation = 2, pad = [[2, 0]])) -> gru(2, last = true)
channels(conv(3, 3, 2, pad = "same"))
channels(conv(3, 2, 3, pad = "same"))
channels(conv_transpose(2, 3, 2, pad = 1, output_pad = 1)) -> mean(1)
channels(maxpool(3, 2, pad = 1))
channels(maxpool(2, ceil = true)) -> sum(1)
channels(maxpool(4, 3, pad = "same"))
channels(avgpool(3, 2, pad = 1, ceil = true))
channels(avgpool(3, 1, pad = 1, count_pad = false))
channels(avgpool(3, 2, pad = "same", count_pad = false))
channels(groupnorm(2) -> lrn(3) -> instancenorm)
channels(upsample(2) -> upsample(2, "bilinear")) -> mean(1)
channels(pad(2, 0.5)) -> mean(1)
channels(pad(2, mode = "reflect") -> pad(1, mode = "circular") -> pad(2, mode = "replicate"))
unsqueeze(1) -> conv(2, 3, 2, pad = "same") -> batchnorm -> dense(2, axis = 1) -> global_avgpool
slice(1, 1, -1) -> mean(1)
slice(1, -3, -1)
slice(1, 1, step = 2) -> mean(1)
slice(1, 0, 3) -> select(1, 1)
joined(slice(1, 1)) -> gru(2, last = true)
joined(mean(1, keep = true)) -> joined(select(1, 0) -> unsqueeze(1))
""".strip().splitlines()
LENGTHS = [4, 7, 5]


def net_of(lines):
    return load_text(f"{BLOCKS} net n {{ input x: [N, T, 4]  input lengths: int64[N] \n {lines} }}")


def with_loss(chain):
    return f"output y = {chain} \n w = param([]) \n loss (y -> tanh -> reshape([-1]) -> mean(0)) * w"


@pytest.mark.parametrize("steps", STEPS)
def test_a_step_after_the_declaration(steps):
    net = net_of(with_loss(f"[x, lengths] -> padded -> dense(4) -> {steps}"))
    check_outputs(net, LENGTHS)
    check_training(net, LENGTHS)


@pytest.mark.parametrize(
    "steps",
    [
        "channels(conv(4, 3, pad = 1) -> batchnorm -> maxpool(3, 1, pad = 1))",
        "softmax(1) -> dropout(0.5) -> gru(4, bidirectional = true) -> flip(1)",
        "skip(mean(1, keep = true)) -> attention(2)",
        "mean(1, keep = true) -> repeat(1, T) -> gru(4, bidirectional = true)",
    ],
)
def test_a_step_ahead_of_the_declaration(steps):
    first = "_ = [x, lengths] -> padded" * steps.startswith("mean")
    net = net_of(first + "\n" + with_loss(f"[x -> {steps}, lengths] -> gru(2, last = true)"))
    assert net.padded == {"x": "lengths"}
    check_outputs(net, LENGTHS)
    check_training(net, LENGTHS)


@pytest.mark.parametrize(
    ("target", "loss"),
    [
        ("[N, T, 3]", "[y, t] -> mse"),
        ("[N, T, 3]", "[y, t] -> huber"),
        ("[N, T, 3]", "[y, t] -> binary_cross_entropy"),
        ("[N, T, 3]", "[y, t] -> binary_dice"),
        ("[N, T, 3]", "[y, t] -> kl_divergence"),
        ("[N, T, 3]", "(t * (y -> softmax(1) -> log)) -> mean([0, 1, 2])"),
        ("[N, T, 3]", "[y -> flatten, t -> flatten] -> mae"),
        ("int64[N, T]", "[y, t] -> cross_entropy(smoothing = 0.1)"),
        ("int64[N, T]", "[y, t] -> cross_entropy(ignore = 2, weights = [1, 2, 3])"),
        ("int64[N, T]", "[y, t] -> focal"),
        ("int64[N, T]", "[y, t] -> dice"),
        ("int64[N, T]", "[y -> reshape([N * T, 3]), t -> reshape([N * T])] -> cross_entropy"),
        ("int64[N, T]", "[y -> slice(1, 0, -1), t -> slice(1, 1)] -> cross_entropy"),
    ],
)
def test_a_loss_on_each_step(target, loss):
    net = net_of(f"target t: {target}  output y = [x, lengths] -> gru(3) -> dense(3)  loss {loss}")
    assert net.padded == {"x": "lengths", "t": "lengths", "y": "lengths"}
    check_training(net, LENGTHS)


def test_ctc_gets_the_lengths_that_a_stride_leaves():
    net = net_of("""target t: int64[N, S]
      output y = [x, lengths] -> padded -> channels(conv(3, 3, 2, pad = 1))
      loss [y, t, lengths] -> ctc""")
    assert np.isfinite(check_training(net, [12, 15, 11])["loss"])
