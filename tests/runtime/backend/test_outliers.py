"""An extreme pixel leaves the outputs that do not depend on it as they are."""

import json

import numpy as np
import pytest
from graph_runs import normal

import netc
from netc.compiler.pipeline import convolved_inputs
from netc.runtime.backend.outliers import has_outliers

SPEC = """net n {
  input x: [N, 32, 28, 28]
  target mask: [N, 32, 28, 28]
  output y = x -> for i in range(3) { conv(32, 3, pad = 1) }
  loss [y * mask, mask] -> mse
}"""
EXTREMES = [65535, -9999]
# 0 around the extreme pixel, as far as three convolutions reach.
FAR = np.ones((4, 32, 28, 28), np.float32)
FAR[..., 7:14, 7:14] = 0


@pytest.fixture(autouse=True)
def winograd_on_any_machine(monkeypatch):
    monkeypatch.setattr("netc.compiler.targets.cpu.conv.costs.native", lambda conv: 1e13)
    monkeypatch.setattr("netc.compiler.targets.cpu.conv.costs.im2col", lambda conv, method: 1e12)


def images(extreme=None):
    x = np.random.default_rng(0).random(FAR.shape, np.float32)
    if extreme is not None:
        x[:, 0, 10, 10] = extreme
    return x


def assert_same_far_away(found, expected):
    far = FAR > 0
    assert np.abs(found - expected)[far].max() < 1e-4 * np.abs(expected[far]).max()


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("extreme", EXTREMES)
def test_python(extreme, threads):
    model = netc.parse(SPEC).compile(target="cpu", threads=threads)
    clean = model.run(images())["y"]
    assert_same_far_away(model.run(images(extreme))["y"], clean)
    np.testing.assert_array_equal(model.run(images())["y"], clean)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "n.net").write_text(SPEC)
    np.savez("clean.npz", x=images(), mask=FAR)
    np.savez("extreme.npz", x=images(65535), mask=FAR)
    np.save("clean.npy", images())
    np.save("extreme.npy", images(65535))


def test_run_and_eval(cli, files):
    for name in ("clean", "extreme"):
        assert cli("run", "n.net", f"{name}.npy", "-o", f"{name}_y.npz").status == 0
    assert_same_far_away(np.load("extreme_y.npz")["y"], np.load("clean_y.npz")["y"])
    clean, extreme = (
        json.loads(cli("eval", "n.net", "--data", f"{name}.npz", "--format", "json").out)["loss"]
        for name in ("clean", "extreme")
    )
    assert extreme == pytest.approx(clean, rel=1e-6)


def test_a_tiled_file_refuses_what_it_would_get_wrong(cli, files):
    for target in ("cpu", "portable"):
        assert cli("compile", "n.net", "--target", target, "-o", f"{target}.onnx").status == 0
        assert cli("run", f"{target}.onnx", "clean.npy").status == 0
    assert cli("run", "portable.onnx", "extreme.npy").status == 0
    refused = cli("run", "cpu.onnx", "extreme.npy")
    assert refused.status == 1 and "--target portable" in refused.err


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("extreme", EXTREMES)
def test_training(extreme, threads):
    def update(x):
        trainer = netc.Trainer(netc.parse(SPEC), optimizer="sgd", lr=1, threads=threads)
        before = trainer.weights()
        trainer.step(x=x, mask=FAR)
        return {name: array - before[name] for name, array in trainer.weights().items()}

    found = update(images(extreme))
    for name, expected in update(images()).items():
        assert np.abs(found[name] - expected).max() < 2e-5 * np.abs(expected).max(), name


@pytest.mark.parametrize("share", [1e-9, 0.1, 0.5, 0.98])
@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_outliers_are_found_at_any_scale_and_in_any_number(share, scale):
    x = images().reshape(-1)
    x[: 1 + int(share * x.size)] = -9999
    assert has_outliers(x * np.float32(scale))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_what_is_not_finite_is_an_outlier(value):
    assert has_outliers(images(value))


def test_ordinary_data_keeps_the_fast_methods():
    random = np.random.default_rng(0)
    for shape in [(784,), (8, 3, 32, 32)] * 25:
        pixels = random.integers(0, 256, shape).astype(np.float32)
        sparse = pixels * (random.random(shape) < 0.02)
        for x in (
            pixels,
            pixels / 255,
            sparse,
            0 * pixels,
            normal(random, shape),
            1e4 * normal(random, shape) + 1e5,
        ):
            assert not has_outliers(x)
    assert not has_outliers(np.zeros((0, 3), np.float32))


def test_only_inputs_that_become_pixels_are_tested():
    net = netc.parse(
        """net n {
          input image: [N, 1, 4, 4]
          input counts: int64[N, 1, 4, 4]
          input flat: [N, 16]
          input time: [N, 1]
          input table: [N, 9]
          input words: int64[N, 4]
          input late: [N, 1, 2, 2]
          a = image + counts * 0.5 + (flat -> reshape([N, 1, 4, 4])) + (time -> reshape([N, 1, 1, 1]))
          b = ((table -> dense(16)) + (words -> embedding(5, 4) -> flatten)) -> reshape([N, 1, 4, 4])
          output y = ((a + b) -> conv(1, 3)) + late
        }"""
    )
    assert convolved_inputs(net.inputs, net.outputs.values()) == ["image", "counts", "flat"]
