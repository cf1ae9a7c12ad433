"""An image whose channels are x and y shows where a layer took each pixel from."""

import numpy as np
import pytest

import netc
from netc.compiler import pipeline
from netc.compiler.passes.finish import finish
from netc.compiler.passes.modes import resolve
from netc.runtime.backend.engine import Engine
from netc.spec.ir.graph import Graph
from netc.spec.ir.primitives.spatial.resampling import GridSample
from netc.spec.loader import load_text

GEOMETRIC = """random_mirror -> random_crop([9, 8], pad = 1)
  -> random_rotate(20) -> random_shear(10) -> random_warp(0.1)"""
EVERYTHING = f"{GEOMETRIC} -> color_shift(0.1) -> pca_color"


def net_of(layers, shape):
    return load_text(f"net n {{ input x: {shape}  output y = x -> {layers} }}")


def training_graph(net):
    inputs = net.inputs | {"seed": net.seed, "first": net.first_example}
    return resolve(Graph("n", inputs, net.outputs), training=True)


def varied(layers, x, seed=0, first=0, shape=None):
    net = net_of(layers, shape or "[N, {}, {}, {}]".format(*x.shape[1:]))
    session = Engine().session(training_graph(net), {})
    return session.run({"x": x, "seed": np.array(seed), "first": np.array(first)})["y"]


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def places(count, height, width):
    x, y = np.meshgrid(np.arange(width) - (width - 1) / 2, np.arange(height) - (height - 1) / 2)
    return np.tile(np.stack([x, y]).astype(np.float32), (count, 1, 1, 1))


def matrices(layers, count=100):
    """Each image's linear map, from two steps at its centre."""
    y = varied(layers, places(count, 11, 15))
    np.testing.assert_allclose(y[:, :, 5, 7], 0, atol=1e-4)
    return np.stack([y[:, :, 5, 8], y[:, :, 6, 7]], -1)


def test_mirroring_is_exact_and_hits_half_of_the_images():
    x = noise(400, 2, 3, 5)
    y = varied("random_mirror", x)
    mirrored, kept = (y == x[..., ::-1]).all((1, 2, 3)), (y == x).all((1, 2, 3))
    assert (mirrored ^ kept).all()
    assert 160 < mirrored.sum() < 240


@pytest.mark.parametrize("size, pad", [((3, 4), (0, 0)), ((5, 6), (1, 2)), ((6, 3), (1, 0))])
def test_crops_are_exact_and_reach_every_place(size, pad):
    x = noise(500, 2, 5, 6)
    y = varied(f"random_mirror -> random_crop({list(size)}, pad = {list(pad)})", x)
    padded = np.pad(x, [(0, 0), (0, 0), pad[:1] * 2, pad[1:] * 2])
    views = np.lib.stride_tricks.sliding_window_view(np.stack([padded, padded[..., ::-1]]), size, (3, 4))
    found = (views == y[:, :, None, None]).all((2, 5, 6))
    assert (found.sum((0, 2, 3)) == 1).all()
    assert found.sum(1).min() > 0.3 * found.sum(1).mean()


def test_rotation_keeps_angles_on_an_oblong_image():
    maps = matrices("random_rotate(30)")
    np.testing.assert_allclose(maps @ maps.swapaxes(1, 2), np.tile(np.eye(2), (100, 1, 1)), atol=1e-4)
    angles = np.degrees(np.arctan2(maps[:, 1, 0], maps[:, 0, 0]))
    assert -30 <= angles.min() < -25 and 25 < angles.max() <= 30


def test_shear_slants_rows():
    maps = matrices("random_shear(20)")
    np.testing.assert_allclose(maps.reshape(-1, 4)[:, [0, 2, 3]], np.tile([1, 0, 1], (100, 1)), atol=1e-4)
    angles = np.degrees(np.arctan(maps[:, 0, 1]))
    assert -20 <= angles.min() < -16 and 16 < angles.max() <= 20


def test_a_row_of_moves_is_one_resampling_as_in_pytorch():
    torch = pytest.importorskip("torch")
    layers, x = "random_rotate(40) -> random_mirror -> random_shear(20)", noise(6, 2, 11, 15)
    grid = np.einsum("nij,njhw->nhwi", matrices(layers, 6), places(6, 11, 15)) / np.float32([7.5, 5.5])
    expected = torch.nn.functional.grid_sample(torch.tensor(x), torch.tensor(grid), align_corners=False)
    np.testing.assert_allclose(varied(layers, x), expected, atol=1e-3)
    nodes = finish(training_graph(net_of(GEOMETRIC, "[N, 3, H, W]"))).nodes()
    assert sum(isinstance(node.op, GridSample) for node in nodes) == 1


def test_joined_moves_equal_separate_ones():
    # Near an edge, separate moves bring in zeros. A channel of ones shows where.
    x = np.pad(places(8, 40, 48), [(0, 0), (0, 1), (0, 0), (0, 0)], constant_values=1)
    layers = ["random_warp(0.03)", "random_rotate(15)", "random_mirror", "random_crop(16)"]
    joined, apart = (varied(between.join(layers), x) for between in (" -> ", " -> leaky_relu(1) -> "))
    inside = apart[:, 2] > 0.9999
    assert inside.mean() > 0.5
    # In pixels. The two interpolate the waves on different lattices.
    assert np.abs(joined - apart).max(1)[inside].max() < 0.1


def test_warping_is_local_smooth_and_bounded():
    x = places(30, 40, 60)
    moved = (varied("random_warp(0.1)", x) - x)[..., 5:-5, 7:-7] / np.float32([60, 40])[:, None, None]
    assert 0.05 < np.abs(moved).max() <= 0.1
    assert moved.std((2, 3)).mean() > 0.01
    assert np.abs(np.diff(moved, axis=3)).max() < 0.02


def test_colour_shifts_are_one_number_for_each_channel():
    x = noise(300, 3, 2, 2)
    shifts = (varied("color_shift(0.2)", x) - x).reshape(300, 3, 4)
    assert np.ptp(shifts, axis=2).max() < 1e-6
    assert -0.2 <= shifts.min() < -0.19 and 0.19 < shifts.max() <= 0.2
    assert np.abs(np.corrcoef(shifts[..., 0].T) - np.eye(3)).max() < 0.2


@pytest.mark.parametrize("channels", [1, 3, 5])
def test_pca_colour_mostly_changes_brightness_until_it_is_measured(channels):
    shifts = varied("pca_color(0.5)", np.zeros((2000, channels, 1, 1), np.float32))[..., 0, 0]
    assert shifts.mean(1).std() == pytest.approx(0.5 * 0.27, rel=0.07)
    assert (shifts - shifts.mean(1, keepdims=True)).std() < 0.05


def test_draws_follow_the_seed_and_the_place_in_the_whole_batch():
    x = np.tile(noise(1, 3, 10, 11), (6, 1, 1, 1))
    whole = varied(EVERYTHING, x, seed=3)
    assert len(np.unique(whole, axis=0)) == 6
    assert not np.allclose(whole, varied(EVERYTHING, x, seed=4))
    np.testing.assert_allclose(varied(EVERYTHING, x[4:], seed=3, first=4), whole[4:], atol=1e-5)
    np.testing.assert_allclose(varied(EVERYTHING, x, seed=3, shape="[N, 3, H, W]"), whole, atol=1e-4)


@pytest.mark.parametrize("shape", ["[N, 3, 12, 7]", "[N, C, H, W]"])
def test_inference_takes_the_centre(shape):
    x = noise(2, 3, 12, 7)
    y = netc.Net(net_of(EVERYTHING, shape)).compile().run(x)["y"]
    np.testing.assert_array_equal(y, np.pad(x, [(0, 0)] * 3 + [(1, 1)])[..., 1:10, 0:8])


@pytest.mark.parametrize("target", ["portable", "cpu"])
@pytest.mark.parametrize("size", ["10, 11", "H, W"])
@pytest.mark.parametrize("layers", [EVERYTHING, "random_crop([9, 8], pad = 2) -> random_mirror"])
def test_gradients_pass_through(target, size, layers):
    net = load_text(f"""net n {{
      input x: [N, 2, {size}]
      target t: [N, 3, {size}]
      output y = x -> conv(3, 3, pad = 1) -> {layers}
      loss [y, t] -> mse
    }}""")
    session = Engine().load(pipeline.gradient_graph(net, wrt=["x"], target=target, batch=3), {}, 1)
    arrays = {"x": noise(3, 2, 10, 11), "t": noise(3, 3, 10, 11), "seed": np.array(5)}
    arrays |= {name: noise(*value.shape) for name, value in net.weights.items()}
    found = session.run(arrays)
    for name in ("x", "conv1.weight"):
        way = np.random.default_rng(1).normal(size=arrays[name].shape).astype(np.float32)
        # The loss is quadratic, so a central difference is exact.
        above, below = (session.run(arrays | {name: arrays[name] + sign * way})["loss"] for sign in (1, -1))
        assert (found[f"grad.{name}"] * way).sum() == pytest.approx((above - below) / 2, rel=1e-3, abs=1e-4)


def test_they_train_inside_a_scan_and_on_any_channels():
    net = netc.parse("""
      block cell { input x  input h
        seen = x -> random_rotate(9, alone = true) -> random_mirror(alone = true) -> pca_color -> conv(2, 1)
        new = (h + seen) -> random_crop(4, pad = 1, alone = true)
        output new  output new }
      net video { input x: [N, T, 2, 4, 4]  target t: [N, T, 2, 4, 4]
        output y = x -> scan(cell, state = [[2, 4, 4]])  loss [y, t] -> mse }""")
    history = netc.Trainer(net, lr=0.05).fit(
        {"x": noise(8, 3, 2, 4, 4), "t": np.ones((8, 3, 2, 4, 4))}, 15, quiet=True
    )
    assert history[-1]["loss"] < history[0]["loss"]


@pytest.mark.parametrize(
    "shape, layers, code",
    [
        ("[N, 3, 8, 8]", "random_crop(9)", "does-not-fit"),
        ("[N, 3, H, W]", "random_crop([H + 3, W], pad = 1)", "does-not-fit"),
        ("[N, 3, 8, 8]", "random_crop([1, 2, 3])", "bad-setting"),
        ("[N, 3, 8, 8]", "random_shear(90)", "bad-setting"),
        ("[N, 3, 8]", "random_mirror", "wrong-rank"),
        ("[N]", "color_shift(0.1)", "wrong-rank"),
        ("int64[N, 3, 8, 8]", "pca_color", "wrong-type"),
    ],
)
def test_mistakes(shape, layers, code):
    with pytest.raises(netc.SpecError) as error:
        net_of(layers, shape)
    assert [diagnostic.code for diagnostic in error.value.diagnostics] == [code]
