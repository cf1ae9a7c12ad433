"""Twenty steps of each optimizer and schedule follow PyTorch's."""

import numpy as np
import pytest
from training_samples import CLASSIFIER, points

import netc

torch = pytest.importorskip("torch")
schedulers = torch.optim.lr_scheduler

OPTIMIZERS = {
    "sgd": (torch.optim.SGD, {}),
    "momentum": (torch.optim.SGD, {"momentum": 0.9}),
    "rmsprop": (torch.optim.RMSprop, {}),
    "adam": (torch.optim.Adam, {}),
    "adamw": (torch.optim.AdamW, {}),
}
# Four batches an epoch, the last of them short.
DATA, BATCH, EPOCHS = points(29), 8, 5


@pytest.fixture(scope="module")
def net():
    return netc.parse(CLASSIFIER)


def torch_run(
    weights, kind, lr, scheduler=None, per_epoch=False, clip=None, ema=None, batch=BATCH, **options
):
    """The final weights, their average, and each epoch's mean loss."""
    model = torch.nn.Sequential()
    for name, layer in {
        "dense1": torch.nn.Linear(5, 7),
        "f": torch.nn.Tanh(),
        "dense2": torch.nn.Linear(7, 3),
    }.items():
        model.add_module(name, layer)
    model.load_state_dict({name: torch.tensor(values) for name, values in weights.items()})
    make, fixed = OPTIMIZERS[kind]
    optimizer = make(model.parameters(), **fixed, **options, **({"lr": lr} if lr else {}))
    schedule = scheduler and scheduler(optimizer)
    average = [p.detach().clone() for p in model.parameters()]
    x, label = torch.tensor(DATA["x"]), torch.tensor(DATA["label"])
    losses, steps = [], 0
    for _ in range(EPOCHS):
        total = 0
        for xs, labels in zip(x.split(batch), label.split(batch), strict=True):
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(xs), labels)
            loss.backward()
            total += loss.item() * len(xs)
            if clip:
                torch.nn.utils.clip_grad_norm_(model.parameters(), clip)
            optimizer.step()
            if ema:
                decay, steps = min(ema, steps / (steps + 9)), steps + 1
                torch.optim.swa_utils.get_ema_multi_avg_fn(decay)(average, list(model.parameters()), None)
            if schedule and not per_epoch:
                schedule.step()
        if schedule and per_epoch:
            schedule.step()
        losses.append(total / len(x))
    return model.state_dict(), dict(zip(model.state_dict(), average, strict=True)), losses


def assert_same(ours, theirs):
    assert ours.keys() == theirs.keys()
    for name, values in ours.items():
        np.testing.assert_allclose(values, theirs[name].numpy(), atol=2e-5, rtol=1e-4, err_msg=name)


@pytest.mark.parametrize("kind", OPTIMIZERS)
@pytest.mark.parametrize(
    "options", [{}, {"weight_decay": 0.1, "clip": 0.3, "ema": 0.9}], ids=["defaults", "extras"]
)
def test_optimizer(net, kind, options):
    lr = 0.02 if options else None
    trainer = netc.Trainer(net, optimizer=kind, lr=lr, **options)
    final, average, losses = torch_run(trainer.weights(), kind, lr, **options)
    history = trainer.fit(DATA, EPOCHS, BATCH, shuffle=False, quiet=True)
    assert trainer.steps == 20
    assert_same(trainer.weights("raw"), final)
    assert_same(trainer.weights(), average if options else final)
    assert [line["loss"] for line in history] == pytest.approx(losses, abs=1e-5)


def test_nesterov(net):
    trainer = netc.Trainer(net, optimizer="momentum", lr=0.05, nesterov=True)
    final, _, _ = torch_run(trainer.weights(), "momentum", 0.05, nesterov=True)
    trainer.fit(DATA, EPOCHS, BATCH, shuffle=False, quiet=True)
    assert_same(trainer.weights(), final)


def warm_cosine(optimizer):
    warm = schedulers.LinearLR(optimizer, 1 / 6, total_iters=5)
    return schedulers.SequentialLR(optimizer, [warm, schedulers.CosineAnnealingLR(optimizer, 14)], [6])


@pytest.mark.parametrize(
    ("options", "scheduler", "per_epoch"),
    [
        ({"schedule": "step", "lr_every": 2, "lr_decay": 0.3}, lambda o: schedulers.StepLR(o, 2, 0.3), True),
        ({"schedule": "step"}, lambda o: schedulers.StepLR(o, 2), True),
        ({"schedule": "exponential", "lr_decay": 0.7}, lambda o: schedulers.ExponentialLR(o, 0.7), True),
        ({"schedule": "cosine"}, lambda o: schedulers.CosineAnnealingLR(o, 20), False),
        ({"warmup": 2}, lambda o: schedulers.LinearLR(o, 1 / 8, total_iters=7), False),
        ({"schedule": "cosine", "warmup": 1.5}, warm_cosine, False),
    ],
)
def test_schedule(net, options, scheduler, per_epoch):
    trainer = netc.Trainer(net, optimizer="momentum", lr=0.1)
    final, _, _ = torch_run(trainer.weights(), "momentum", 0.1, scheduler, per_epoch)
    trainer.fit(DATA, EPOCHS, BATCH, shuffle=False, quiet=True, **options)
    assert_same(trainer.weights(), final)


@pytest.mark.parametrize(("batch", "size"), [("full", 29), (1, 1), (1000, 29)])
def test_full_batch_and_stochastic_descent(net, batch, size):
    trainer = netc.Trainer(net, optimizer="sgd", lr=0.1)
    final, _, _ = torch_run(trainer.weights(), "sgd", 0.1, batch=size)
    trainer.fit(DATA, EPOCHS, batch, shuffle=False, quiet=True)
    assert_same(trainer.weights(), final)
