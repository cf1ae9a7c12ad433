"""The preprocessing and normalisation that come with a checkpoint."""

import json
import shlex

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

import netc
from netc import NetcError
from netc.runtime.schema.metadata import ANY
from netc.runtime.schema.scaling import IMAGENET, Scaling
from netc.runtime.weights.loading import load_weights, save_weights

MEAN, STD = [0.5, 0.4, 0.3], [0.2, 0.25, 0.5]
TIMM = {"input_size": [3, 16, 16], "crop_pct": 0.8, "interpolation": "bicubic", "mean": MEAN, "std": STD}
SAME = f"image -> normalize({MEAN}, {STD})"


def spec(front="image", settings=""):
    """A net whose output is the picture that its first weights get."""
    return f"""net n{settings} {{
      input image: [N, 3, H, W]
      output y = ({front}) -> stem: conv(3, 1, bias = false)
    }}"""


def published(folder, config, processor=None):
    save_file({"stem.weight": np.eye(3, dtype="f4").reshape(3, 3, 1, 1)}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    if processor:
        (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder


@pytest.fixture
def photo(tmp_path):
    Image.fromarray(np.random.default_rng(0).integers(256, size=(37, 58, 3), dtype="u1")).save(
        tmp_path / "a.png"
    )
    return tmp_path / "a.png"


def seen_by_the_weights(cli, photo, text, weights, *options):
    (photo.parent / "n.net").write_text(text)
    out = photo.parent / "out.npz"
    result = cli("run", photo.parent / "n.net", "--weights", weights, photo, "-o", out, *options)
    assert result.status == 0, result.err
    return np.load(out)["y"][0]


@pytest.mark.parametrize("mode", ["center", "squash"])
@pytest.mark.parametrize("front", ["image", SAME], ids=["bare", "normalising"])
def test_photos_reach_the_weights_as_in_timm(cli, tmp_path, photo, front, mode):
    timm = pytest.importorskip("timm")
    config = TIMM | {"crop_mode": mode}
    expected = timm.data.create_transform(**config | {"input_size": (3, 16, 16)})(Image.open(photo))
    found = seen_by_the_weights(cli, photo, spec(front), published(tmp_path, {"pretrained_cfg": config}))
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("ViT", {"size": {"height": 16, "width": 24}}),
        ("ViT", {"size": 16, "do_normalize": False}),
        ("ViT", {"size": 16, "do_rescale": False, "image_mean": [120, 110, 100], "image_std": [1, 2, 3]}),
        ("DeiT", {"size": 19, "crop_size": 15}),
        ("CLIP", {"size": 16, "crop_size": 16}),
        # The margins are even. Transformers splits an odd one by rounding down, and netc as timm does.
        ("ConvNext", {"size": 16, "crop_pct": 0.875}),
        ("ConvNext", {"size": 384, "crop_pct": 0.8}),
    ],
)
def test_photos_reach_the_weights_as_in_transformers(cli, tmp_path, photo, kind, settings):
    transformers = pytest.importorskip("transformers")
    processor = getattr(transformers, f"{kind}ImageProcessorPil")(**settings)
    # Older files give sizes as plain numbers, as `settings` does.
    written = json.loads(processor.to_json_string())
    expected = processor(Image.open(photo))["pixel_values"][0]
    for config in written, written | settings:
        found = seen_by_the_weights(cli, photo, spec(), published(tmp_path, {"model_type": "any"}, config))
        np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize(
    "front",
    [
        "image -> normalize(0.5, 0.5)",
        "image -> normalize([0.5, 0.5, 0.5], [0.5])",
        "2 * image - 1",
        "(image * 255 - 127.5) / 127.5",
        "(image * 255 - 127.5) / 127.6",
        "-(1 - image * 2)",
        "image -> random_mirror -> color_shift(0.1) -> random_rotate(10) -> normalize(0.5, 0.5)",
        "image -> normalize(0.5, 1) -> pad(1) -> normalize(0, 0.5) -> avgpool(2)",
        "((image -> transpose([0, 2, 3, 1])) * 2 - 1) -> transpose([0, 3, 1, 2])",
    ],
)
def test_any_spelling_of_the_same_normalisation_agrees(tmp_path, front):
    published(tmp_path, {"pretrained_cfg": {"mean": [0.5] * 3, "std": [0.5] * 3}})
    assert load_weights(netc.parse(spec(front)).checked, tmp_path).metadata.scaling == {ANY: Scaling("unit")}


@pytest.mark.parametrize(
    ("front", "said"),
    [
        (
            "image -> normalize({}, {})".format(*map(list, IMAGENET)),
            "n: mean [0.485, 0.456, 0.406] and std [0.229,",
        ),
        (f"image -> normalize({MEAN[::-1]}, {STD})", "n: mean [0.3, 0.4, 0.5] and"),
        ("image - 0.5", "n: mean [0.5] and std [1.0]"),
        ("image - (image -> mean([2, 3], keep = true))", "n: no fixed mean and std"),
    ],
)
def test_another_normalisation_is_refused_with_both(tmp_path, front, said):
    net = netc.parse(spec(front)).checked
    with pytest.raises(NetcError) as caught:
        load_weights(net, published(tmp_path, {"pretrained_cfg": TIMM}))
    assert f"{tmp_path}: mean {MEAN} and std {STD}" in str(caught.value) and said in str(caught.value)
    assert not load_weights(net, tmp_path, normalize="none").untrained
    assert load_weights(net, tmp_path, fresh=["stem"]).untrained


def test_the_way_out_is_one_option_and_stays_needed(cli, tmp_path, photo):
    text = spec("image -> colors", "(colors = normalize(0.1, 0.7))")
    expected = seen_by_the_weights(cli, photo, spec(SAME), published(tmp_path, {"pretrained_cfg": TIMM}))
    (path := tmp_path / "n.net").write_text(text)
    refusal = cli("check", path, "--weights", tmp_path).err
    option = shlex.split(refusal.partition("help: add ")[2].partition(";")[0])
    np.testing.assert_allclose(seen_by_the_weights(cli, photo, text, tmp_path, *option), expected)
    assert (
        cli("init", path, "--weights", tmp_path, *option, "-o", own := tmp_path / "own.safetensors").status
        == 0
    )
    assert shlex.join(option) in cli("run", path, "--weights", own, photo).err


@pytest.mark.parametrize(("first", "second"), [("image", SAME), (SAME, "image"), ("image", "image")])
def test_saved_weights_are_normalised_once_in_any_spec(cli, tmp_path, photo, first, second):
    expected = seen_by_the_weights(cli, photo, spec(SAME), published(tmp_path, {"pretrained_cfg": TIMM}))
    save_weights(own := tmp_path / "own.safetensors", load_weights(netc.parse(spec(first)).checked, tmp_path))
    np.testing.assert_allclose(seen_by_the_weights(cli, photo, spec(second), own), expected, atol=1e-6)


@pytest.mark.parametrize(
    "change", [{"std": [0, 1, 1]}, {"mean": "imagenet"}, {"crop_mode": "zoom"}, {"mean": []}]
)
def test_a_senseless_config_is_refused(tmp_path, change):
    with pytest.raises(NetcError, match=r"config\.json.* is damaged"):
        load_weights(netc.parse(spec()).checked, published(tmp_path, {"pretrained_cfg": TIMM | change}))


def test_the_option_never_normalises_a_second_time(cli, tmp_path, photo):
    expected = seen_by_the_weights(cli, photo, spec(SAME), published(tmp_path, {"pretrained_cfg": TIMM}))
    for front in "image", SAME:
        found = seen_by_the_weights(
            cli, photo, spec(front), tmp_path, "--normalize", "0.5,0.4,0.3:0.2,0.25,0.5"
        )
        np.testing.assert_allclose(found, expected, atol=1e-6)
    with pytest.raises(
        NetcError, match=r"asks for mean \[0\.485.* normalises photos itself, with mean \[0\.5,"
    ):
        load_weights(netc.parse(spec(SAME)).checked, tmp_path, normalize="imagenet")
