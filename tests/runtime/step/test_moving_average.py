"""The moving average of a short run is as good as its last weights, and has statistics to match."""

import numpy as np
import pytest
from graph_runs import assert_close

from netc.compiler.training.optimizers import Optimizer
from netc.runtime.backend.engine import Engine
from netc.runtime.backend.executor import Executor
from netc.runtime.step.stepper import Stepper
from netc.runtime.weights.loading import load_weights
from netc.spec.loader import load_text

NET = """net rings {{
  input x: [N, 2]
  target label: int64[N]
  output y = x -> for i in range(2) {{ dense(32) -> {} -> relu }} -> dense(3)
  loss [y, label] -> cross_entropy
}}"""


def rings(count, seed):
    x = np.random.default_rng(seed).uniform(-3, 3, (count, 2)).astype(np.float32)
    return {"x": x, "label": np.minimum(np.hypot(*x.T) / 1.5, 2).astype(np.int64)}


def stepper_for(net):
    return Stepper(net, dict(load_weights(net, None)), Optimizer(ema=0.999), Engine(threads=1))


@pytest.mark.parametrize("norm", ["identity", "batchnorm"])
def test_a_short_run_scores_as_well_as_without(norm):
    net, held_out = load_text(NET.format(norm)), rings(2000, 0)
    stepper = stepper_for(net)
    for step in range(1, 401):
        stepper.step(rings(64, step), 0.005)

    def accuracy(weights):
        logits = Executor(net, weights, Engine(threads=1)).run({"x": held_out["x"]})["y"]
        return np.mean(logits.argmax(1) == held_out["label"])

    plain = accuracy(stepper.weights())
    assert plain > 0.9
    assert accuracy(stepper.weights(average=True)) > plain - 0.005


def test_weights_and_statistics_follow_the_documented_formula():
    stepper, expected = stepper_for(net := load_text(NET.format("batchnorm"))), {}
    for step in range(1, 8):
        stepper.step(rings(16, step), 0.05)
        rate = 9 / (step + 8)
        expected = {n: (1 - rate) * expected.get(n, 0) + rate * x for n, x in stepper.weights().items()}
        assert_close(stepper.weights(average=True), expected, 1e-6)
    (resumed := stepper_for(net)).restore(stepper.state(), stepper.steps)
    assert_close(resumed.weights(average=True), expected, 1e-6)


def test_a_state_with_no_averaged_statistics_starts_them_from_the_running_ones():
    stepper = stepper_for(net := load_text(NET.format("batchnorm")))
    for step in range(5):
        stepper.step(rings(16, step), 0.05)
    state = {name: x for name, x in stepper.state().items() if not ("opt." in name and "running" in name)}
    (resumed := stepper_for(net)).restore(state, 5)
    expected = {name: state.get(f"opt.ema.{name}", state[name]) for name in net.weights}
    assert_close(resumed.weights(average=True), expected, 0)
