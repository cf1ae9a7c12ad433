"""Small cases of faults that other tools have had, on every target. The numbers come from PyTorch."""

import numpy as np
import pytest
from graph_runs import assert_close, every_model, normal, random_weights, with_cotangents

from netc.spec.loader import load_text


def net_of(layer, type):
    return load_text(f"net fault {{ input x: {type}  output y = x -> {layer} }}")


def results(layer, x, gradients=False, upstream=1.0):
    """Each model's output or gradients, with weights of ones, at fixed and at symbolic sizes."""
    x = np.asarray(x) if "embedding" in layer else np.asarray(x, np.float32)
    fixed = "adaptive" in layer or "embedding" in layer
    for shape in {x.shape, x.shape if fixed else ("N", x.shape[1], *"HW"[: x.ndim - 2])}:
        net = net_of(layer, f"{x.dtype}[{', '.join(map(str, shape))}]")
        weights = {name: np.ones(value.shape, np.float32) for name, value in net.weights.items()}
        arrays = weights | {"x": x}
        outputs = [model(arrays) for model in every_model(net, weights).values()]
        if not gradients:
            yield from outputs
            continue
        arrays["y.cotangent"] = np.full(outputs[0]["y"].shape, upstream, np.float32)
        for model in every_model(with_cotangents(net), {}, ["x"] * (x.dtype == "float32")).values():
            yield model(arrays)


@pytest.mark.parametrize(
    ("layer", "x", "expected"),
    [
        ('conv(1, 3, stride = 2, pad = "same", bias = false)', [1, 2, 3, 4], [6, 7]),
        ("conv(1, 3, stride = 2, pad = 1, bias = false)", [1, 2, 3, 4], [3, 9]),
        ('conv(1, 4, pad = "same", bias = false)', [1, 2, 3, 4, 5], [6, 10, 14, 12, 9]),
        ("avgpool(3, stride = 2, ceil = true)", np.arange(1, 17).reshape(4, 4), [[6, 7.5], [12, 13.5]]),
        ("pad(1) -> maxpool(3, stride = 2)", -np.ones((4, 4)), [[0, 0], [0, -1]]),
        ("adaptive_avgpool(3)", [1, 2, 3, 4, 5], [1.5, 3, 4.5]),
    ],
)
def test_windows(layer, x, expected):
    for found in results(layer, [[x]]):
        assert_close(found, {"y": np.array([[expected]])}, 1e-6)


@pytest.mark.parametrize(
    ("layer", "before", "after"),
    [
        ('conv(1, 3, dilation = 2, pad = "same")', (22, 27), (22, 27)),
        ("maxpool(1, stride = 2, ceil = true)", (12, 12), (6, 6)),
        ("avgpool(4, pad = 2, ceil = true)", (9, 9), (3, 3)),
    ],
)
def test_sizes(layer, before, after):
    assert {found["y"].shape for found in results(layer, np.ones((1, 1, *before)))} == {(1, 1, *after)}


@pytest.mark.parametrize(
    ("layer", "x", "expected"),
    [
        ("conv(1, 3, 2, 1, bias = false)", [1, 2, 3, 4], {"x": [1, 2, 1, 1], "conv1.weight": [2, 4, 6]}),
        ("maxpool(2, stride = 1)", [1, 3, 2], {"x": [0, 2, 0]}),
        # A tie goes to the first.
        ("maxpool(4)", [2, 2, 1, 2], {"x": [1, 0, 0, 0]}),
        ("maxpool(2)", [[1, 2], [2, 2]], {"x": [[0, 1], [0, 0]]}),
        ("global_maxpool", [1, 2, 1, 2], {"x": [0, 1, 0, 0]}),
        # At a kink, PyTorch takes these slopes.
        ("relu", [-1, 0, 1], {"x": [0, 0, 1]}),
        ("relu6", [0, 3, 6], {"x": [0, 1, 0]}),
        ("abs", [-1, 0, 1], {"x": [-1, 0, 1]}),
        ("leaky_relu(0.5)", [-1, 0, 1], {"x": [0.5, 0.5, 1]}),
    ],
)
def test_gradients(layer, x, expected):
    for found in results(layer, [[x]], gradients=True):
        del found["loss"]
        assert_close(found, {f"grad.{name}": np.array([[g]]) for name, g in expected.items()}, 1e-6)


def test_lrn_divides_alpha_by_its_size():
    for found in results("lrn(5, alpha = 1, beta = 1)", np.ones((1, 5, 1, 1))):
        assert found["y"].ravel()[::2] == pytest.approx([0.625, 0.5, 0.625])


def test_a_repeated_token_adds_its_gradients():
    for found in results("embedding(3, 1)", [0, 0], gradients=True, upstream=[[0.2], [0.3]]):
        assert found["grad.embedding1.weight"].ravel() == pytest.approx([0.5, 0, 0])


def batchnorm_steps(x):
    net = with_cotangents(net_of("bn: batchnorm", f"[N, {', '.join(map(str, x.shape[1:]))}]"))
    fresh = {name: np.full(x.shape[1], net.weight(name).init.scale, np.float32) for name in net.weights}
    arrays = fresh | {"x": x, "y.cotangent": x}
    return [model(arrays) for model in every_model(net, {}, []).values()]


def test_the_running_variance_is_unbiased():
    x = np.repeat(np.float32([1, 2, 3, 4]), 4 * 2 * 3 * 3).reshape(16, 2, 3, 3)
    for found in batchnorm_steps(x):
        assert found["next.bn.running_mean"] == pytest.approx([0.25] * 2)
        assert found["next.bn.running_var"] == pytest.approx([1.0259] * 2, abs=5e-5)


def test_a_batch_of_one_leaves_the_statistics_as_they_were():
    for found in batchnorm_steps(normal(np.random.default_rng(0), (1, 128))):
        assert all(np.isfinite(array).all() for array in found.values())
        assert (found["next.bn.running_mean"] == 0).all() and (found["next.bn.running_var"] == 1).all()


def test_batch_norm_keeps_a_small_variance_beside_a_large_mean():
    x = np.tile(np.float32([999.5, 1000.5]), (4, 16, 3, 1))
    for found in batchnorm_steps(x):
        assert found["next.bn.running_var"] == pytest.approx([0.9 + 0.025 * 24 / 23] * 16, abs=1e-5)


@pytest.mark.parametrize("layer", ["lstm(512)", "flatten"])
def test_one_model_runs_at_any_size(layer):
    net = net_of(layer, "[N, T, 3]")
    x = normal(np.random.default_rng(0), (7, 9, 3))
    for model in every_model(net, random_weights(net)).values():
        whole = model({"x": x})["y"]
        for batch, steps in (1, 9), (2, 4), (7, 1):
            y = model({"x": x[:batch, :steps]})["y"]
            assert_close({"y": y}, {"y": whole[:batch, : steps * (3 if y.ndim == 2 else 1)]}, 1e-5)


def test_padding_changes_no_output_and_no_state():
    net = load_text("""net tagger {
      input x: int64[N, T]
      input lengths: int64[N]
      y, h = [x -> embedding(5, 3), lengths] -> gru(4, bidirectional = true, states = true)
      output y
      output h
    }""")
    for model in every_model(net, random_weights(net)).values():
        short, long = (
            model({"x": np.array([x]), "lengths": np.array([3])}) for x in ([2, 4, 2], [2, 4, 2, 0, 0])
        )
        assert_close(long, short | {"y": np.pad(short["y"], [(0, 0), (0, 2), (0, 0)])}, 1e-6)


@pytest.mark.parametrize(
    ("layer", "logits", "label", "loss", "gradient"),
    [
        ("cross_entropy", [0, -104], 1, 104, [1, -1]),
        ("cross_entropy", [1e8, 1e8], 1, 0.6931472, [0.5, -0.5]),
        ("binary_cross_entropy", [-200, 200], [1, 1], 100, [-0.5, 0]),
        ("binary_cross_entropy", [0, 1e30], [0, 1], 0.3465736, [0.25, 0]),
    ],
)
def test_entropies_of_extreme_logits(layer, logits, label, loss, gradient):
    labels = np.array([label])
    net = load_text(
        f"net fault {{ input x: [N, 2]  target label: int64[N{', 2' * (labels.ndim - 1)}] "
        f"output y = x  loss [x, label] -> {layer} }}"
    )
    for model in every_model(net, {}, ["x"]).values():
        found = model({"x": np.float32([logits]), "label": labels})
        assert_close(found, {"loss": np.array(loss), "grad.x": np.array([gradient])}, 1e-6)
