import numpy as np
import pytest
from photo_samples import ANY_SIZE, SMALL, history, printed, stock_session, succeeds, write_photos, write_spec
from PIL import Image

import netc
from netc.compiler.transforms.augmentation import augmented, color_nodes
from netc.runtime.data.parts import open_data
from netc.runtime.training.options import FitOptions
from netc.runtime.training.run import prepare_run
from netc.runtime.weights.loading import load_weights
from netc.spec.loader import load, load_text

LAYERS = "random_mirror -> random_crop(16) -> random_rotate(10) -> pca_color"


def test_no_weight_changes_its_name():
    net = load("zoo:googlenet")
    assert list(augmented(net, LAYERS.replace("16", "224")).weights) == list(net.weights)


def test_measured_colours_stay_under_the_path_that_stored_weights_have():
    assert list(color_nodes(augmented(load_text(SMALL), LAYERS))) == ["augment_image.4"]


@pytest.mark.parametrize("text", [SMALL, ANY_SIZE])
def test_a_crop_gets_room_and_all_commands_agree(cli, tmp_path, text):
    spec, photos, run = write_spec(tmp_path, text), write_photos(tmp_path / "photos"), tmp_path / "run"
    options = ["--val", photos, "--augment", LAYERS, "--epochs", 3, "--batch", 6, "--keep", "last"]
    succeeds(cli("train", spec, "--data", photos, "-o", run, *options))
    session, metadata = stock_session(run / "model.onnx")
    assert metadata["netc.preprocessing"].items() >= {"size": [16, 16], "crop_fraction": 0.875}.items()
    assert session.get_inputs()[0].shape[2:] == ([16, 16] if text == SMALL else ["H", "W"])
    for model in ([run / "model.onnx"], [spec, "--weights", run / "weights.safetensors"]):
        loss = printed(cli, "eval", *model, "--data", photos)["loss"]
        assert loss == pytest.approx(history(run)[-1]["val_loss"], rel=1e-4)

    state = netc.Trainer(netc.parse(text), augment=LAYERS)._state
    run = prepare_run(state.setup, state.metadata, open_data(photos), None, FitOptions())
    data, val = run.data, run.val
    assert [each.take(each.rows[:1])["image"].shape[2:] for each in (data, val)] == [(18, 18), (16, 16)]
    assert (len(data), len(val), val.classes) == (15, 3, data.classes)


def test_larger_arrays_are_cropped_for_a_fixed_net(tmp_path):
    data = {"image": np.random.default_rng(0).random((8, 3, 20, 22)), "label": np.arange(8) % 3}
    trainer = netc.Trainer(netc.parse(SMALL), augment="random_crop(16)")
    trainer.fit(data, 1, quiet=True)
    trainer.save(tmp_path / "m.onnx")
    (logits,) = stock_session(tmp_path / "m.onnx")[0].run(None, {"image": data["image"].astype(np.float32)})
    plain = netc.parse(SMALL).compile(trainer.weights()).run(data["image"][..., 2:18, 3:19])
    np.testing.assert_allclose(logits, plain["logits"], atol=1e-5)


def test_set_gives_the_size_before_a_smaller_crop():
    net = augmented(load_text(ANY_SIZE, {"H": 20, "W": 24}), "random_crop(16)")
    assert net.inputs["image"].shape[2:] == (20, 24)
    assert [step.outputs[0].shape[2:] for step in net.root.walk() if step.path == "stem"] == [(16, 16)]


def test_resuming_and_threads_change_no_draw(cli, tmp_path):
    spec = write_spec(tmp_path, SMALL.replace(" -> batchnorm", ""))
    common = ["train", spec, "--data", write_photos(tmp_path / "photos"), "--augment", LAYERS, "--batch", 8]
    succeeds(cli(*common, "-o", tmp_path / "whole", "--epochs", 3, "--threads", 1))
    succeeds(cli(*common, "-o", tmp_path / "threads", "--epochs", 3, "--threads", 3))
    for epochs in (1, 3):
        succeeds(cli(*common, "-o", tmp_path / "parts", "--epochs", epochs, "--threads", 1, "--resume"))
    whole, parts = ((tmp_path / run / "weights.safetensors").read_bytes() for run in ("whole", "parts"))
    assert whole == parts
    assert history(tmp_path / "threads")[-1] == pytest.approx(history(tmp_path / "whole")[-1], rel=1e-3)
    other = cli(*common, "-o", tmp_path / "parts", "--epochs", 4, "--resume", "--augment", "random_mirror")
    assert other.status == 1 and "the spec or its settings changed" in other.err


def test_colour_components_are_measured_stored_and_used(cli, tmp_path):
    text = """net n { input x: [N, 3, 4, 4]  target t: [N, 3, 4, 4]
      output y = x -> normalize(0, 0.5) -> pca_color(1) -> conv(3, 1)  loss [y, t] -> mse }"""
    # Red and blue vary against each other, and green does not vary.
    x = np.random.default_rng(0).normal(size=(50, 1, 4, 4)) * np.array([0.3, 0, -0.1])[:, None, None] + 0.5
    trainer = netc.Trainer(net := netc.parse(text))
    trainer.fit({"x": x, "t": x}, 1, quiet=True)
    trainer.save(weights := tmp_path / "w.safetensors")
    rows = load_weights(net.checked, weights).metadata.colors["pca_color1"]
    np.testing.assert_allclose(rows, [2 * x.std((0, 2, 3)) * [1, 0, -1], [0] * 3, [0] * 3], atol=1e-4)

    spec = write_spec(tmp_path, text)
    succeeds(cli("compile", spec, "--grad", "--weights", weights, "-o", tmp_path / "g.onnx"))
    blank = np.zeros((9, 3, 4, 4), np.float32)
    feeds = {"x": blank, "t": blank + 1, "seed": np.array(1)} | trainer.weights()
    (gradient,) = stock_session(tmp_path / "g.onnx")[0].run(["grad.conv1.weight"], feeds)
    np.testing.assert_allclose(gradient[:, 1], 0, atol=1e-4)
    np.testing.assert_allclose(gradient[:, 0], -3 * gradient[:, 2], rtol=1e-2)
    assert np.abs(gradient[:, 0]).min() > 1e-3


@pytest.mark.parametrize(
    "text, layers, said",
    [
        (SMALL, "random_crop(12)", "random_crop(16, pad = 2)"),
        (SMALL, "random_miror", "random_mirror"),
        (SMALL, "random_mirror, random_rotate(3)", "join layers with `->`"),
        (SMALL, "random_mirror) } net other { (", "cannot read"),
        (SMALL, "conv(3, 1)", "`conv` is no augmentation"),
        (SMALL.replace("16, 16]", "16]"), "random_mirror", "is for images"),
        (
            """net n { input x: [N, 1, 4, 4]  target t: [N, 3, 2]
              output y = x -> flatten -> dense(6) -> reshape([N, 3, 2])  loss [y, t] -> mse }""",
            "random_mirror",
            "`t` cannot move with it",
        ),
        (SMALL, "random_mirror -> random_rotate(400)", "--augment:1:32"),
        (SMALL, "[random_mirror, random_rotate(3)]", "must give one image"),
        (SMALL, "random_crop(M)", "unknown name `M`"),
        (SMALL, "random_rotate(0)", "does nothing"),
        (
            """net n { input x: [N, 1, 4, W]  input widths: int64[N]  target t: [N, 1]
              output y = [x, widths] -> padded(3) -> conv(1, 1) -> global_avgpool  loss [y, t] -> mse }""",
            "random_mirror",
            "which is padded",
        ),
        (SMALL, "3", "applies a layer"),
        (SMALL, "for i in range(10 ** 9) { random_mirror }", "past the limit"),
        (SMALL.replace("3, 16, 16]", "16, 16, 3]"), "random_mirror", "takes images as [N, C, H, W]"),
    ],
)
def test_mistakes(cli, tmp_path, text, layers, said):
    result = cli(
        "compile", write_spec(tmp_path, text), "--grad", "--augment", layers, "-o", tmp_path / "g.onnx"
    )
    assert result.status == 1 and said in result.err


def test_the_preview_shows_each_image_and_then_its_samples(cli, tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(112, 112, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(photo := tmp_path / "one.png")
    words = ["preview", "--data", photo, "--set", "H=112", "--set", "W=112", "-o", tmp_path / "sheet.png"]
    succeeds(cli(*words, "--augment", "random_mirror"))
    sheet = np.asarray(Image.open(tmp_path / "sheet.png"))[4:-4]
    np.testing.assert_array_equal(sheet[:, 4:116], pixels)
    cells = {sheet[:, 132 + 116 * column :][:, :112].tobytes() for column in range(7)}
    assert cells == {pixels.tobytes(), pixels[:, ::-1].tobytes()}
    assert cli(*words).status == 2
    assert cli(*words, "--augment", "random_mirror", "-o", photo).status == 2


def test_the_preview_of_a_spec_needs_no_matching_classes(cli, tmp_path):
    spec = write_spec(tmp_path, SMALL.replace("-> stem", "-> random_warp(0.1) -> pca_color -> stem"))
    photos = write_photos(tmp_path / "photos", ["a", "b"])
    succeeds(cli("preview", spec, "--data", photos, "--rows", 2, "--columns", 3, "-o", tmp_path / "s.png"))
    assert Image.open(tmp_path / "s.png").size == (4 * 116 + 16, 2 * 116 + 4)
    result = cli("preview", write_spec(tmp_path), "--data", photos, "-o", tmp_path / "s.png")
    assert result.status == 1 and "add --augment" in result.err


SEGMENT = """net n { input image: [N, 1, SIZE]  target mask: TARGET
  output y = image -> LAYERS -> conv(HEAD  loss [y, mask] -> LOSS }"""


@pytest.mark.parametrize("size", ["8, 8", "H, W", "11, 11"])
@pytest.mark.parametrize(
    ("target", "head", "loss"),
    [
        ("int64[N, SIZE]", "2, 1)", "cross_entropy"),
        ("[N, SIZE]", "1, 1) -> squeeze(1)", "binary_cross_entropy"),
    ],
)
def test_a_cropped_mask_is_scored_at_its_centre(cli, tmp_path, size, target, head, loss):
    """The crop is the option's, for a fixed or a symbolic size, or the spec's own."""
    layers, in_spec = "random_crop(8) -> random_mirror", size == "11, 11"
    text = SEGMENT.replace("TARGET", target).replace("HEAD", head).replace("LOSS", loss).replace("SIZE", size)
    spec = write_spec(tmp_path, text.replace("LAYERS", layers if in_spec else "identity"))
    mask = np.random.default_rng(0).integers(0, 2, (16, 11, 11))
    np.savez(data := tmp_path / "d.npz", image=2.0 * mask[:, None] - 1, mask=mask)
    options = ["--val", data, "--epochs", 10, "--batch", 4, "--lr", 0.2, "--keep", "last"]
    run = tmp_path / "run"
    succeeds(cli("train", spec, "--data", data, "-o", run, *options, *["--augment", layers] * (not in_spec)))
    scores = printed(cli, "eval", run / "model.onnx", "--data", data, "--split", "all")
    assert scores["loss"] == pytest.approx(history(run)[-1]["val_loss"], rel=1e-3)
    assert scores["loss"] < 0.05 and scores["accuracy"] == history(run)[-1]["val_accuracy"] == 1


def test_a_crop_that_the_data_leaves_no_room_for_is_refused():
    data = {"image": np.random.default_rng(0).random((8, 3, 16, 16)), "label": np.arange(8) % 3}
    with pytest.raises(netc.SpecError, match=r"random_crop\(16, pad = 4\)"):
        netc.Trainer(netc.parse(SMALL), augment="random_crop(16)").fit(data, 1, quiet=True)
