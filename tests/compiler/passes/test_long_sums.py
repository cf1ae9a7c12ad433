"""Long sums stay within 1e-5 of float64, on every target and with symbolic sizes."""

import numpy as np
import pytest
from graph_runs import TARGETS, Model, assert_close, model_bytes, normal, random_weights, stepped

from netc.compiler import pipeline
from netc.compiler.passes import long_sums
from netc.spec.loader import load_text

MASKS = """net masks {
  input x: [N, 1, H, W]
  target mask: [N, 1, H, W]
  output y = x -> f: conv(1, 1)
  loss ([y, mask] -> binary_cross_entropy) + 0 * (x -> norm: batchnorm(momentum = 1) -> mean([0, 1, 2, 3]))
}"""


def within(found, expected, what):
    for name, right in expected.items():
        np.testing.assert_allclose(
            np.reshape(found[name], np.shape(right)), right, 1e-5, err_msg=f"{what} {name}"
        )


def gradients(net, arrays, targets=TARGETS):
    for target in targets:
        yield target, Model(model_bytes(pipeline.gradient_graph(net, target=target), {}))(arrays)


@pytest.mark.parametrize("shape", [(64, 1, 224, 224), (1, 1, 1499, 2003)], ids=str)
@pytest.mark.parametrize("symbolic", ["", "N", "NHW"])
def test_the_loss_gradients_and_variance_of_large_masks(shape, symbolic):
    sizes = dict(zip("NCHW", shape, strict=True))
    net = load_text(MASKS, {name: sizes[name] for name in "NHW" if name not in symbolic})
    # Mostly background, as masks are, so that the terms are alike and their roundings add up.
    x, mask = np.full(shape, 0.3, np.float32), np.zeros(shape, np.float32)
    x[..., :20, :], mask[..., :10, :] = 0.9, 1
    weights = random_weights(net) | {
        "f.weight": np.full((1, 1, 1, 1), 0.5, np.float32),
        "f.bias": np.float32([0.2]),
    }
    exact = x.astype(float)
    logits = exact * 0.5 + weights["f.bias"]
    slopes = 1 / (1 + np.exp(-logits)) - mask
    expected = {
        "loss": np.mean(np.logaddexp(0, logits) - logits * mask),
        "grad.f.bias": slopes.mean(),
        "grad.f.weight": np.mean(slopes * exact),
        "next.norm.running_mean": exact.mean(),
        "next.norm.running_var": exact.var(ddof=1),
    }
    arrays = weights | {"x": x, "mask": mask}
    for target, found in gradients(net, arrays, ["portable", "cpu"]):
        within(found, expected, target)
    if symbolic == "NHW":
        within(stepped(net, arrays), expected, "the trainer")


@pytest.mark.parametrize("sizes", [{"N": 300_007}, {}], ids=str)
def test_the_gradients_of_a_dense_layer_over_many_rows(sizes):
    net = load_text(
        "net n { input x: [N, 3]  target t: [N, 1]  output y = x -> f: dense(1)  loss [y, t] -> mse }", sizes
    )
    arrays = {"x": np.full((300_007, 3), 0.37, np.float32), "t": np.full((300_007, 1), -1.1, np.float32)}
    arrays |= {"f.weight": np.zeros((1, 3), np.float32), "f.bias": np.zeros(1, np.float32)}
    for target, found in gradients(net, arrays):
        within(found, {"loss": 1.21, "grad.f.bias": 2.2, "grad.f.weight": [2.2 * 0.37] * 3}, target)


@pytest.mark.parametrize("sizes", [{}, {"H": 700, "W": 901}], ids=["symbolic", "fixed"])
def test_means_and_norms_at_inference(sizes):
    net = load_text(
        """net n {
          input x: [N, 2, H, W]
          output pooled = x -> global_avgpool
          output summed = x -> transpose([0, 2, 3, 1]) -> sum([1, 2])
          output normed = x -> f: groupnorm(1)
        }""",
        sizes,
    )
    x = np.full((1, 2, 700, 901), 0.37, np.float32)
    x[..., :200, :] = 1.1
    exact, weights = x.astype(float), {"f.weight": np.ones(2, np.float32), "f.bias": np.zeros(2, np.float32)}
    normed = (exact - exact.mean()) / np.sqrt(exact.var() + 1e-5)
    for target in TARGETS:
        found = Model(model_bytes(pipeline.inference_graph(net, target), weights))({"x": x})
        within(found, {"pooled": exact.mean((2, 3)), "summed": exact.sum((2, 3)), "normed": normed}, target)


@pytest.mark.parametrize(
    "body",
    [
        "conv(4, 3, stride = 2, pad = 1) -> tanh -> conv(4, 2, groups = 2, dilation = 2) -> groupnorm(2)",
        "conv(2, [4, 1], stride = 3) -> batchnorm -> conv_transpose(3, 3, stride = 2)",
        "mean(3) -> conv(3, 3, pad = 2) -> transpose([0, 2, 1]) -> attention(1) -> dense(1)",
    ],
)
@pytest.mark.parametrize("sizes", [{}, {"H": 17, "W": 11}, {"N": 5, "H": 17, "W": 11}], ids=str)
def test_staging_changes_only_the_rounding(body, sizes, monkeypatch):
    net = load_text(
        f"net n {{ input x: [N, 2, H, W]  output y = x -> {body}  loss [y -> tanh, y * y] -> mse }}", sizes
    )
    arrays = random_weights(net) | {"x": normal(np.random.default_rng(0), (5, 2, 17, 11))}
    with monkeypatch.context() as patch:
        patch.setattr(long_sums, "_rewrite_where", lambda graph, *_: graph)
        ((_, expected),) = gradients(net, arrays, ["portable"])
    for name, limit in {"_SUM": 4, "_VECTOR_PRODUCT": 9, "_PRODUCT": 10, "_NORM": 4, "_SHORTEST": 2}.items():
        monkeypatch.setattr(long_sums, name, limit)
    for target, found in gradients(net, arrays):
        assert_close(found, expected, 2e-5, target)
