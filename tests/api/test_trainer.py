"""netc.Trainer, and the faults that other training loops have had."""

import numpy as np
import pytest
from training_samples import CLASSIFIER, PICTURES, STATEFUL, points

import netc

NORMED = """
net normed {
  input x: [N, 2, 3, 3]
  target y: [N, 1]
  output guess = x -> bn: batchnorm -> flatten -> head: dense(1)
  loss [guess, y] -> mse
}
"""
CONSTANTS = np.repeat([1.0, 2, 3, 4], 4)[:, None, None, None] * np.ones((16, 2, 3, 3))


def test_step_fit_evaluate_and_save(tmp_path, capsys):
    net, data = netc.parse(CLASSIFIER), points(200)
    trainer = netc.Trainer(net, weights=None, optimizer="adam", lr=0.02, seed=0)
    before = trainer.evaluate(data)["loss"]
    first = trainer.step(x=data["x"], label=data["label"])
    assert type(first) is float and first == pytest.approx(before, abs=1e-5)
    history = trainer.fit(data, epochs=8, batch=32, holdout=0.2)
    assert len(history) == 8 and history[-1]["val_accuracy"] > 0.85 and "epoch 8/8" in capsys.readouterr().err
    trainer.save(tmp_path / "w.safetensors", "best")
    loaded = net.compile(tmp_path / "w.safetensors")
    assert not loaded.untrained
    np.testing.assert_equal(loaded.weights(), trainer.weights("best"))


def test_weights_are_copies():
    trainer = netc.Trainer(netc.parse(CLASSIFIER))
    before = trainer.weights()
    kept = {name: values.copy() for name, values in before.items()}
    for _ in range(3):
        trainer.step(points(8))
    np.testing.assert_equal(before, kept)


def test_two_fits_equal_one():
    once, twice = (netc.Trainer(netc.parse(STATEFUL)) for _ in range(2))
    once.fit(points(30), 2, 8, quiet=True)
    for _ in range(2):
        twice.fit(points(30), 1, 8, quiet=True)
    np.testing.assert_equal(once.weights(), twice.weights())


def test_running_statistics_after_one_step():
    trainer = netc.Trainer(netc.parse(NORMED))
    trainer.step(x=CONSTANTS, y=np.zeros((16, 1)))
    assert trainer.weights()["bn.running_mean"] == pytest.approx([0.25] * 2)
    assert trainer.weights()["bn.running_var"] == pytest.approx([1.0259] * 2, abs=1e-4)


def test_a_last_batch_of_one_through_batchnorm():
    trainer = netc.Trainer(netc.parse(STATEFUL.replace("dense(7)", "dense(128)")))
    history = trainer.fit(points(101), 2, 10, quiet=True)
    assert trainer.steps == 22 and history[1]["loss"] < history[0]["loss"]
    assert all(np.isfinite(values).all() for values in trainer.weights().values())


def test_a_frozen_batchnorm_uses_and_keeps_its_statistics():
    trainer = netc.Trainer(netc.parse(NORMED), only="head", weight_decay=0.1, ema=0.5)
    data, before = {"x": CONSTANTS, "y": np.ones((16, 1))}, trainer.weights()
    at_inference = trainer.evaluate(data)["loss"]
    assert trainer.step(data) == pytest.approx(at_inference, rel=1e-5)
    for name, values in trainer.weights().items():
        assert np.array_equal(values, before[name]) == name.startswith("bn."), name


def test_dropout_draws_anew_at_each_step():
    net = netc.parse("""
    net n {
      input x: [N, 10000]
      w = param([1, 10000], init = "ones")
      output y = (x -> dropout(0.5)) * w
      loss y -> sum(1) -> sum(0)
    }""")
    trainer = netc.Trainer(net, optimizer="sgd", lr=1)
    states = [trainer.weights()["w"]]
    for _ in range(2):
        trainer.step(x=np.ones((1, 10000)))
        states.append(trainer.weights()["w"])
    masks = -np.diff(states, axis=0)
    assert set(np.unique(masks)) == {0, 2} and np.abs(masks.mean((1, 2)) - 1).max() < 0.04
    assert 0.47 < (masks[0] != masks[1]).mean() < 0.53


def test_a_step_with_no_finite_loss_changes_nothing():
    trainer = netc.Trainer(netc.parse(NORMED))
    before = trainer.weights()
    with pytest.raises(netc.NetcError, match="at step 1"):
        trainer.step(x=CONSTANTS, y=np.full((16, 1), 1e30))
    np.testing.assert_equal(trainer.weights(), before)


@pytest.mark.parametrize(
    ("use", "words"),
    [
        (lambda net: netc.Trainer(net, optimizer="lion"), "lion"),
        (lambda net: netc.Trainer(net, lr=-1), "lr must be"),
        (lambda net: netc.Trainer(net, ema=1), "ema must be"),
        (lambda net: netc.Trainer(net, freeze="*"), "frozen"),
        (lambda net: netc.Trainer("net.net"), "netc.load"),
        (lambda net: netc.Trainer(net).step(x=np.zeros((2, 5)), label=[0, 3]), "example 1 of `label`"),
        (lambda net: netc.Trainer(net).step(x=np.zeros((2, 5))), "`label`"),
        (lambda net: netc.Trainer(net).fit(points(4), batch=0), "batch must be"),
        (lambda net: netc.Trainer(net).fit(points(4), patience=2), "needs validation data"),
        (lambda net: netc.Trainer(net).fit([1, 2]), "a path, or a dict"),
        (
            lambda net: netc.Trainer(netc.parse("net n { input x: [N, 2] output y = x -> dense(1) }")),
            "no loss",
        ),
    ],
)
def test_refusals(use, words):
    with pytest.raises(netc.NetcError, match=words):
        use(netc.parse(CLASSIFIER))


def test_validation_images_too_small_for_the_net_are_refused_before_training():
    text = PICTURES.replace("8, 8", "H, W").replace("flatten", "conv(2, 5) -> global_avgpool")
    trainer = netc.Trainer(netc.parse(text))
    large, small = ({"image": np.zeros((2, 1, side, side)), "label": [0, 1]} for side in (8, 3))
    with pytest.raises(netc.SpecError):
        trainer.fit(large, val=small)
    assert trainer.steps == 0


def test_changing_the_returned_weights_leaves_the_trainer_alone():
    trainer = netc.Trainer(netc.load("zoo:lenet5"), freeze="conv1")
    trainer.step(image=np.zeros((2, 1, 28, 28), np.float32), label=np.array([1, 2]))
    before = {name: values.copy() for name, values in trainer.weights().items()}
    for values in trainer.weights().values():
        values[...] = 7
    np.testing.assert_equal(trainer.weights(), before)
