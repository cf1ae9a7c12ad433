"""The zoo's nets learn: the small ones from scratch, and the published ones with a new head."""

import numpy as np
import pytest

import netc


def table(rng):
    x = rng.normal(size=(64, 4)).astype("f4")
    return {"x": x, "label": (x[:, 0] * x[:, 1] > 0).astype(int)}


def curve(rng):
    x = rng.normal(size=(64, 4)).astype("f4")
    return {"x": x, "y": np.abs(x[:, :1]) - x[:, 1:2]}


def bright_spots(rng):
    mask = rng.integers(2, size=(4, 4, 4)).repeat(4, 1).repeat(4, 2)
    return {"image": (0.5 * mask[:, None] + 0.5 * rng.random((4, 1, 16, 16))).astype("f4"), "mask": mask}


def echoes(rng):
    """Each character repeats the one two before it, which takes a memory."""
    text = np.tile(rng.integers(4, size=(32, 2)), 7)
    return {"tokens": text[:, :-1], "following": text[:, 1:]}


def written_lines(rng):
    """Three characters, each a bar at its own height, with gaps between them."""
    text = rng.integers(1, 4, size=(8, 3))
    image = np.zeros((8, 1, 32, 36), "f4")
    for (row, place), character in np.ndenumerate(text):
        image[row, 0, 8 * character : 8 * character + 6, 12 * place + 2 : 12 * place + 10] = 1
    return {"image": image, "text": text}


@pytest.mark.parametrize(
    ("name", "settings", "batch"),
    [
        ("mlp", {"classes": 2}, table),
        ("mlp_regressor", {}, curve),
        ("unet", {"channels": 1, "width": 4}, bright_spots),
        ("char_lm", {"words": 4, "width": 8, "units": 32}, echoes),
        ("crnn", {"classes": 4, "width": 4, "units": 16}, written_lines),
    ],
)
def test_a_small_net_learns(name, settings, batch):
    rng = np.random.default_rng(0)
    trainer = netc.Trainer(netc.load(f"zoo:{name}", **settings), optimizer="adam", lr=0.01, threads=1)
    # Each batch is new, so its loss is one on unseen examples.
    losses = [trainer.step(**batch(rng)) for _ in range(150)]
    assert np.mean(losses[-10:]) < 0.3 * losses[0]


IMAGES = {"image": np.random.default_rng(0).random((4, 3, 32, 32), "f4"), "label": np.arange(4)}
TOKENS = np.random.default_rng(0).integers(20, size=(4, 6))


@pytest.mark.parametrize(
    ("name", "settings", "head", "batch"),
    [
        ("mobilenet_v3", {}, "classifier", IMAGES),
        ("densenet121", {"depths": [1, 2], "growth": 4}, "classifier", IMAGES),
        ("convnext_tiny", {"depths": [1, 1], "width": 8}, "head.fc", IMAGES),
        ("vit_small", {"size": 32, "depth": 1, "width": 12}, "head", IMAGES),
        (
            "minilm_classifier",
            {"words": 20, "depth": 1, "width": 24},
            "classifier",
            {"tokens": TOKENS, "lengths": np.array([6, 2, 3, 5]), "label": np.arange(4)},
        ),
    ],
)
def test_a_published_net_trains_with_a_new_head(name, settings, head, batch):
    before = netc.load(f"zoo:{name}", **settings).compile(seed=1).weights()
    net = netc.load(f"zoo:{name}", classes=5, **settings)
    trainer = netc.Trainer(net, weights=before, fresh=[head], optimizer="adam", lr=0.003, threads=1)
    losses = [trainer.step(**batch) for _ in range(25)]
    assert min(losses[-5:]) < 0.7 * losses[0]
    after = trainer.weights()
    assert not [name for name in before if np.array_equal(before[name], after[name])]
