"""Training decides once how numbers become an input, and every entry applies that."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from safetensors.numpy import load_file, save_file
from user_runs import PICTURES, TABLE, binary, history, pixels, plain_session, save_photos, stored

import netc

LABELS = np.arange(12) % 2
DTYPES = ["uint8", "int16", "int64", "float16", "float32", ">f8"]


def every_answer(user, x):
    """Through the file, the spec with its weights, and Python."""
    spec = netc.load("n.net").compile("run/weights.safetensors")
    return [
        user.outputs({"x": x}),
        user.outputs({"x": x}, "--weights", "run/weights.safetensors", model="n.net"),
        spec.run(x)["y"],
        netc.open_model("run/model.onnx").run(x)["y"],
    ]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    ("text", "shape", "top"),
    [(TABLE, (4,), 200), (TABLE, (4,), 2), (PICTURES, (1, 8, 8), 2), (PICTURES, (1, 8, 8), 4)],
    ids=["scores", "one-hot", "planes", "codes"],
)
def test_equal_numbers_give_equal_answers_in_any_dtype(user, text, shape, top, seed):
    random = np.random.default_rng(seed)
    x, other = random.integers(top, size=(12, *shape)), random.choice(DTYPES)
    user.train(text, {"x": x.astype(DTYPES[seed]), "label": LABELS.astype(other)})
    losses, expected = history()[-1]["loss"], plain_session(x=x.astype(np.float32))
    for found in every_answer(user, x.astype(other)):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)
    user.train(text, {"x": x.astype(np.float32), "label": LABELS})
    assert history()[-1]["loss"] == losses


@pytest.mark.parametrize("form", ["uint8", "int64", "float32", "unit", "photos"])
def test_training_examples_give_one_answer_as_arrays_and_as_files(user, form):
    images, labels = pixels(), np.sort(LABELS)
    x = images / 255 if form == "unit" else images.astype("uint8" if form == "photos" else form)
    folder = save_photos("photos", images, labels)
    user.train(PICTURES, folder if form == "photos" else {"x": x, "label": labels})
    expected = plain_session(x=(x / 255 if x.dtype == np.uint8 else x).astype(np.float32))
    found = [*every_answer(user, x), *every_answer(user, images), user.outputs(folder)]
    for each in [*found, netc.open_model("run/model.onnx").predict(folder).outputs["y"]]:
        np.testing.assert_allclose(each, expected, rtol=1e-4, atol=1e-4)
    right = np.log(np.exp(expected.astype(float)).sum(1)) - expected[np.arange(12), labels]
    for data in (folder, {"x": x, "label": labels}):
        for model in (["run/model.onnx"], ["n.net", "--weights", "run/weights.safetensors"]):
            assert user.scores(data, "--split", "all", model=model)["loss"] == pytest.approx(
                right.mean(), rel=1e-4
            )


def test_images_on_another_scale_than_in_training_are_refused(user):
    user.train(PICTURES, {"x": pixels(), "label": LABELS})
    assert "divide them by 255" in user.refused("run", "run/model.onnx", stored({"x": pixels() * 1.0}))
    assert "divide them" in user.refused(
        "eval", "run/model.onnx", "--data", stored({"x": pixels() * 1.0, "label": LABELS})
    )
    user.train(PICTURES, {"x": pixels() * 1.0, "label": LABELS})
    with pytest.raises(netc.NetcError, match="multiply them by 255"):
        netc.open_model("run/model.onnx").run(pixels() / 255)


def test_photos_for_a_model_of_standardised_arrays_need_normalize(user):
    x, folder = (pixels() / 255 - 0.4) / 0.2, save_photos("photos", pixels())
    user.train(PICTURES, {"x": x, "label": LABELS})
    assert "--normalize" in user.refused("run", "run/model.onnx", folder)
    assert "--normalize" in user.refused("run", "run/model.onnx", stored({"x": pixels()}))
    expected = plain_session(x=x.astype(np.float32))
    np.testing.assert_allclose(user.outputs(folder, "--normalize", "0.4:0.2"), expected, atol=1e-5)
    user.train(PICTURES, {"x": x, "label": LABELS}, "--normalize", "0.4:0.2")
    np.testing.assert_allclose(user.outputs(folder), expected, atol=1e-5)
    for how in ("0.4", "0:0", "a:b", "imagenet"):
        assert "--normalize" in user.refused("run", "run/model.onnx", folder, "--normalize", how)


def test_fine_tuning_on_arrays_serves_photos_as_trained(user):
    Path("start").mkdir()
    netc.parse(PICTURES).compile().save("start/w.safetensors")
    save_file(load_file("start/w.safetensors"), "start/model.safetensors")
    config = {"pretrained_cfg": {"input_size": [1, 8, 8], "crop_pct": 0.8, "mean": [0], "std": [1]}}
    Path("start/config.json").write_text(json.dumps(config))
    for x in (pixels(), pixels() * 1.0):
        user.train(PICTURES, {"x": x, "label": LABELS}, "--weights", "start/model.safetensors")
        expected = plain_session(x=pixels() / np.float32(255))
        for data in (save_photos("photos", pixels()), {"x": x}):
            np.testing.assert_allclose(user.outputs(data), expected, atol=1e-5)


def test_a_trainers_weights_keep_their_scaling(user):
    net = netc.parse(PICTURES)
    trainer = netc.Trainer(net)
    trainer.step(x=pixels() * 1.0, label=LABELS)
    model, folder = net.compile(trainer.weights()), save_photos("photos", pixels())
    np.testing.assert_allclose(model.predict(folder).outputs["y"], model.run(pixels() * 1.0)["y"], rtol=1e-5)


@pytest.mark.parametrize("layout", ["1, 3, 2, 2", "1, 2, 2, 3"])
def test_another_tools_file_takes_photos_with_normalize(user, layout):
    graph = f"g (float[{layout}] x) => (float[1, 12] y) {{ y = Flatten(x) }}"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {graph}'), "other.onnx")
    images = pixels(3, (3, 2, 2))
    assert "--normalize" in user.refused("run", "other.onnx", save_photos("photos", images))
    expected = (images.transpose(0, 2, 3, 1) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    expected = expected.transpose(0, 3, 1, 2) if layout == "1, 3, 2, 2" else expected
    found = user.outputs("photos", "--normalize", "imagenet", model="other.onnx")
    np.testing.assert_allclose(found, expected.reshape(3, 12), atol=1e-5)


def test_emnist_is_read_upright(user):
    Path("idx").mkdir()
    for role, array in (("images", pixels()[:, 0].swapaxes(1, 2)), ("labels", LABELS.astype(np.uint8))):
        header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
        Path(f"idx/emnist-digits-train-{role}-idx{array.ndim}-ubyte").write_bytes(header + array.tobytes())
    user.train(PICTURES, "idx")
    upright = user.scores(save_photos("photos", pixels(), LABELS))
    assert user.scores("idx")["loss"] == pytest.approx(upright["loss"], rel=1e-5)


@pytest.mark.parametrize(("top", "divisor"), [(2, 1), (200, 255)])
def test_a_byte_target_is_scaled_alike_in_every_batch(user, top, divisor):
    text = binary("[N, 1, 8, 8]", "conv(1, 1)", "[N, 1, 8, 8]").replace("binary_cross_entropy", "mse")
    data = {"x": pixels(), "t": pixels(seed=1) % 2}
    data["t"][3, 0, 0, 0] = top
    user.train(text, data, "--lr", 0, "--batch", 1)
    expected = np.mean((plain_session(x=pixels() / np.float32(255)) - data["t"] / divisor) ** 2)
    found = [user.scores(data, "--batch", batch)["loss"] for batch in (1, 5, 12)]
    assert [history()[0]["loss"], *found] == pytest.approx([expected] * 4, rel=1e-5)


def test_masks_of_0_and_255_are_0_and_1(user):
    text, mask = binary("[N, 1, 8, 8]", "conv(1, 1)", "[N, 1, 8, 8]"), pixels(seed=1) % 2
    losses = []
    for stored_mask in (mask, mask * 255, mask * 255.0, mask.astype(bool)):
        user.train(text, {"x": pixels(), "t": stored_mask})
        losses += [
            (history()[-1]["loss"], user.scores({"x": pixels(), "t": each})["loss"])
            for each in (mask, mask * 255.0)
        ]
    assert len(set(losses)) == 1 and losses[0][0] > 0


def test_a_void_value_in_a_mask_is_refused_or_ignored(user):
    text, mask = binary("[N, 1, 8, 8]", "conv(1, 1)", "[N, 1, 8, 8]"), pixels(seed=1) % 2
    mask[:, :, 0] = 255
    assert "ignore = 255" in user.train(text, {"x": pixels(), "t": mask}, fails=True)
    user.train(text.replace("entropy", "entropy(ignore = 255)"), {"x": pixels(), "t": mask})
    assert np.sum(user.scores({"x": pixels(), "t": mask})["confusion"], 1).tolist() == [
        (mask == n).sum() for n in (0, 1)
    ]
    said = user.train(
        binary("[N, 4]", "dense(1)", "[N, 1]"), {"x": np.ones((12, 4)), "t": LABELS * 2 - 1}, fails=True
    )
    assert "example 0 of `t` holds -1" in said


@pytest.mark.parametrize("form", ["photos", "uint8", "unit", "bytes"])
def test_normalize_on_pixels_becomes_part_of_the_file(user, form):
    folder, labels = save_photos("photos", pixels(), np.sort(LABELS)), np.sort(LABELS)
    x = {"unit": pixels() / 255, "bytes": pixels() * 1.0}.get(form, pixels())
    user.train(PICTURES, folder if form == "photos" else {"x": x, "label": labels}, "--normalize", "0.4:0.2")
    inside = netc.parse(PICTURES.replace("x -> conv", "x -> normalize(0.4, 0.2) -> conv"))
    expected = inside.compile(load_file("run/weights.safetensors")).run(pixels())["y"]
    for found in [plain_session(x=pixels() / np.float32(255)), user.outputs(folder), *every_answer(user, x)]:
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_padding_may_hold_anything():
    model = netc.parse("""net n { input x: int64[N, T]  input more: [N, T, 1]  input lengths: int64[N]
      output y = [[x -> embedding(5, 2), more] -> concat(2), lengths] -> gru(2, last = true) }""").compile()
    alone = model.run(x=[[3]], more=[[[0.5]]], lengths=[1])["y"]
    np.testing.assert_allclose(
        model.run(x=[[3, -1]], more=[[[0.5], [np.nan]]], lengths=[1])["y"], alone, atol=1e-6
    )
    with pytest.raises(netc.NetcError, match="`x` holds -1"):
        model.run(x=[[3, -1]], more=[[[0.5], [0]]], lengths=[2])


def test_a_file_that_knows_its_scaling_normalises_nothing_twice(user):
    folder = save_photos("photos", pixels(), LABELS)
    user.train(PICTURES, folder, "--normalize", "0.4:0.2")
    np.testing.assert_array_equal(user.outputs(folder, "--normalize", "0.4:0.2"), user.outputs(folder))
    assert "leave it out" in user.refused("run", "run/model.onnx", folder, "--normalize", "0.5:0.5")
