"""The gradient graphs of whole nets: their interface, and their numbers against PyTorch."""

import numpy as np
import pytest
from graph_runs import assert_close, every_model, normal, random_weights
from torch_layers import F, Fn, loaded, nn, torch

from netc.compiler.pipeline import gradient_graph
from netc.spec.loader import load_text
from netc.spec.support.errors import NetcError

TWINS = """
net twins {
  input a: [N, 2, 7, 6]
  input b: [N, 2, 7, 6]
  target label: int64[N]
  target distance: [N]
  shared tower = conv(8, 3) -> batchnorm -> relu -> global_avgpool -> dense(5)
  left = a -> tower
  right = (b * 2 + 1) -> tower
  output logits = [left, right] -> concat -> head: dense(3)
  output unscored = left -> spare: (dense(2) -> batchnorm)
  loss [logits, label] -> cross_entropy
  loss 0.3 * ([right -> auxiliary: dense(3), label] -> cross_entropy)
  loss [(left - right) -> abs -> sum(1), distance] -> mse
}
"""
NORM = ["tower.1.weight", "tower.1.bias"]
STATISTICS = ["tower.1.running_mean", "tower.1.running_var"]


def twins_loss(m, a, b, label, distance):
    left, right = m.tower(a), m.tower(b * 2 + 1)
    main = F.cross_entropy(m.head(torch.cat([left, right], 1)), label)
    return (
        main
        + 0.3 * F.cross_entropy(m.auxiliary(right), label)
        + F.mse_loss((left - right).abs().sum(1), distance)
    )


def twins_module():
    pool = Fn(lambda x: x.mean((2, 3)))
    return Fn(
        twins_loss,
        tower=nn.Sequential(nn.Conv2d(2, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), pool, nn.Linear(8, 5)),
        head=nn.Linear(10, 3),
        spare=nn.Sequential(nn.Linear(5, 2), nn.BatchNorm1d(2)),
        auxiliary=nn.Linear(5, 3),
    )


@pytest.mark.parametrize(
    ("frozen", "with_them", "wrt"),
    [
        ([], [], []),
        ([], [], ["b", "distance"]),
        (["tower.0.weight", "head.bias"], [], ["a"]),
        # With one of its weights still trained, a batch norm stays in training mode.
        (NORM[:1], [], []),
        (NORM, STATISTICS, ["a"]),
        (STATISTICS[:1], STATISTICS[1:], []),
        (["tower.0.weight", "tower.0.bias", *NORM, *STATISTICS], [], []),
    ],
)
def test_shared_weights_several_losses_and_freezing(frozen, with_them, wrt):
    net, rng = load_text(TWINS), np.random.default_rng(0)
    weights, constant = random_weights(net), {*frozen, *with_them}
    data = {"a": normal(rng, (4, 2, 7, 6)), "b": normal(rng, (4, 2, 7, 6))}
    data |= {"label": np.array([0, 2, 1, 2]), "distance": normal(rng, 4)}

    module = loaded(twins_module(), weights)
    module.tower[1].train(constant.isdisjoint(STATISTICS))
    tensors = {
        n: torch.tensor(x) if n == "label" else torch.tensor(x).double().requires_grad_()
        for n, x in data.items()
    }
    loss = module(*tensors.values())
    loss.backward()
    sources = dict(module.named_parameters()) | {name: tensors[name] for name in wrt}
    expected = {f"grad.{n}": torch.zeros_like(x) if x.grad is None else x.grad for n, x in sources.items()}
    expected |= {f"next.{name}": module.get_buffer(name) for name in net.updates} | {"loss": loss}
    expected = {n: y.detach().numpy() for n, y in expected.items() if n.partition(".")[2] not in constant}

    for title, model in every_model(net, weights, wrt, frozen).items():
        assert model.inputs == [*data, *[name for name in weights if name not in constant]]
        assert_close(model(data | weights), expected, 1e-5, title)


def test_inference_leaves_out_what_only_the_loss_needs():
    net = load_text(TWINS)
    weights = {name: array for name, array in random_weights(net).items() if "auxiliary" not in name}
    for model in every_model(net, weights).values():
        assert (model.inputs, model.outputs) == (["a", "b"], ["logits", "unscored"])


def test_only_a_loss_that_draws_numbers_takes_a_seed():
    text = "net n {{ input x: [N, 3]  y = x -> dense(2)  output z = y -> dropout  loss {} -> mean([0, 1]) }}"
    assert "seed" not in gradient_graph(load_text(text.format("y"))).inputs
    assert repr(gradient_graph(load_text(text.format("z"))).inputs["seed"]) == "int64[]"


def test_an_input_that_the_loss_does_not_read_has_a_zero_gradient():
    net = load_text("net n { input x: [N, 3]  input u: [N, T]  output y = u * 2  loss x -> sum([0, 1]) }")
    for model in every_model(net, {}, ["u", "x", "u"]).values():
        found = model({"x": np.ones((2, 3), np.float32), "u": np.ones((2, 5), np.float32)})
        assert_close(found, {"loss": 6, "grad.x": np.ones((2, 3)), "grad.u": np.zeros((2, 5))}, 0)


@pytest.mark.parametrize(
    ("text", "wrt", "message"),
    [
        (TWINS, ["distanse"], "has no input `distanse`"),
        (TWINS, ["label"], "`label` is int64, so it has no gradient"),
        ("net n { input x: [N, 3]  output y = x -> dense(2) }", [], "`n` has no loss"),
    ],
)
def test_refusals(text, wrt, message):
    with pytest.raises(NetcError, match=message):
        gradient_graph(load_text(text), wrt=wrt)
