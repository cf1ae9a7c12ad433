"""Twenty steps of each optimizer's step graph follow PyTorch."""

import numpy as np
import pytest
from graph_runs import TARGETS, Model, assert_close, model_bytes, normal, random_weights
from torch_layers import F, Fn, loaded, nn, torch

from netc.compiler.pipeline import step_graph
from netc.compiler.training.optimizers import Optimizer
from netc.spec.loader import load_text
from netc.spec.support.errors import NetcError

NET = """
net small {
  input x: [N, 2, 6, 5]
  target label: int64[N]
  output y = x -> f: (conv(4, 3, bias = false) -> batchnorm -> tanh -> flatten -> dense(3))
  output unscored = y -> spare: dense(2, bias = false)
  loss [y, label] -> cross_entropy
}
"""
PEERS = {
    "sgd": (torch.optim.SGD, []),
    "momentum": (lambda weights, **options: torch.optim.SGD(weights, momentum=0.9, **options), ["sum"]),
    "rmsprop": (torch.optim.RMSprop, ["squares"]),
    "adam": (torch.optim.Adam, ["sum", "squares"]),
    "adamw": (torch.optim.AdamW, ["sum", "squares"]),
}
OPTIMIZERS = [
    *[Optimizer(kind) for kind in PEERS],
    *[Optimizer(kind, weight_decay=0.1, clip=1.5, ema=0.6) for kind in PEERS],
    Optimizer("momentum", nesterov=True, weight_decay=0.05),
    Optimizer("adamw", weight_decay=0),
]


def batches():
    rng = np.random.default_rng(0)
    for step in range(1, 21):
        size = 3 + step % 4
        data = {"x": normal(rng, (size, 2, 6, 5)), "label": rng.integers(0, 3, size)}
        yield data | {"step": np.array(step), "lr": np.array(0.02 / step**0.5, np.float32)}


def torch_steps(weights, optimizer):
    """The losses, and the last weights with their averages."""
    layers = nn.Conv2d(2, 4, 3, bias=False), nn.BatchNorm2d(4), nn.Tanh(), nn.Flatten(), nn.Linear(48, 3)
    module = loaded(Fn(lambda m, x: m.f(x), f=nn.Sequential(*layers), spare=nn.Linear(3, 2, False)), weights)
    options = {} if optimizer.weight_decay is None else {"weight_decay": optimizer.weight_decay}
    options |= {"nesterov": True} if optimizer.nesterov else {}
    peer, losses = PEERS[optimizer.kind][0](module.parameters(), **options), []
    averages = {name: 0 * module.state_dict()[name] for name in weights if optimizer.ema}
    for batch in batches():
        peer.zero_grad()
        loss = F.cross_entropy(module(torch.tensor(batch["x"]).double()), torch.tensor(batch["label"]))
        loss.backward()
        losses.append(loss.item())
        if optimizer.clip:
            nn.utils.clip_grad_norm_(module.parameters(), optimizer.clip)
        peer.param_groups[0]["lr"] = float(batch["lr"])
        peer.step()
        for name, average in averages.items():
            average.lerp_(module.state_dict()[name], max(1 - optimizer.ema, 9 / (int(batch["step"]) + 8)))
    found = {name: module.state_dict()[name].numpy() for name in weights}
    return losses, found | {f"opt.ema.{name}": average.numpy() for name, average in averages.items()}


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=str)
def test_twenty_steps(optimizer):
    net = load_text(NET)
    weights = random_weights(net)
    losses, expected = torch_steps(weights, optimizer)
    trained = {name: array for name, array in weights.items() if "running" not in name}
    first = weights | {f"opt.ema.{name}": 0 * array for name, array in weights.items() if optimizer.ema}
    first |= {
        f"opt.{slot}.{name}": 0 * array
        for name, array in trained.items()
        for slot in PEERS[optimizer.kind][1]
    }
    for model in map(
        Model, {model_bytes(step_graph(net, optimizer, target=target), {}) for target in TARGETS}
    ):
        assert set(model.inputs) == {"x", "label", "step", "lr", *first}
        assert set(model.outputs) == {"loss", *[f"next.{name}" for name in first]}
        state = first
        for batch, loss in zip(batches(), losses, strict=True):
            results = model(state | batch)
            assert results["loss"] == pytest.approx(loss, abs=2e-5)
            state = {name: results[f"next.{name}"] for name in state}
        assert_close({name: state[name] for name in expected}, expected, 2e-5)


def test_frozen_weights_are_stored_and_have_no_state():
    net = load_text(NET)
    graph = step_graph(net, Optimizer("momentum"), ["f.0.weight", "f.1.weight", "f.1.bias", "spare.weight"])
    live = ["f.4.weight", "f.4.bias", "opt.sum.f.4.weight", "opt.sum.f.4.bias"]
    assert Model(model_bytes(graph, random_weights(net))).inputs == ["x", "label", *live, "step", "lr"]


def test_a_step_needs_something_to_train():
    net = load_text(NET)
    with pytest.raises(NetcError, match="nothing to train"):
        step_graph(net, Optimizer(), [name for name in net.weights if name != "spare.weight"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "adan"}, "no optimizer `adan`"),
        ({"nesterov": True}, "needs the `momentum` optimizer"),
        ({"weight_decay": -1}, "0 or more"),
        ({"weight_decay": float("nan")}, "0 or more"),
        ({"clip": 0}, "positive"),
        ({"ema": 1}, "below 1"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(NetcError, match=message):
        Optimizer(**options)
