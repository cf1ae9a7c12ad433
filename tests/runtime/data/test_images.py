import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from netc import NetcError
from netc.runtime.data.image_files import find_images
from netc.runtime.data.images import read_image
from netc.runtime.schema.preprocessing import Preprocessing, preprocessing_for
from netc.spec.ir.dims import symbol

SMALL = Preprocessing((20, 28))


def picture(height=60, width=90):
    """Smooth, so that JPEG keeps it, and different in every direction and channel."""
    y, x = np.mgrid[0 : 1 : height * 1j, 0 : 1 : width * 1j]
    return Image.fromarray((255 * np.dstack([x, y, (1 - x) * y])).astype(np.uint8))


def saved(image, path, preprocessing=SMALL, **options):
    image.save(path, **options, **({"quality": 98} if path.suffix in (".jpg", ".webp") else {}))
    return read_image(path, preprocessing).astype(int)


@pytest.mark.parametrize("format", ["jpg", "png", "tiff", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_rotated_photo_is_read_upright(tmp_path, format, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    stored = picture()
    stored.info["exif"] = exif.tobytes()
    upright = Image.fromarray(np.asarray(ImageOps.exif_transpose(stored)))
    found = saved(picture(), tmp_path / f"turned.{format}", exif=exif)
    assert np.abs(found - saved(upright, tmp_path / "upright.png")).max() <= 5


@pytest.mark.parametrize(
    ("mode", "format"), [("CMYK", "jpg"), ("CMYK", "tiff"), ("RGBA", "png"), ("P", "png")]
)
def test_colour_modes_give_the_same_picture(tmp_path, mode, format):
    image = picture().quantize() if mode == "P" else picture().convert(mode)
    found = saved(
        image,
        tmp_path / f"other.{format}",
    )
    assert np.abs(found - saved(picture(), tmp_path / "plain.png")).mean() < 3


@pytest.mark.parametrize("format", ["png", "tiff", "pgm"])
def test_sixteen_bit_grey_is_scaled(tmp_path, format):
    grey = picture().convert("L")
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    found = saved(deep, tmp_path / f"deep.{format}")
    assert found.shape == (3, 20, 28)
    assert np.array_equal(found, saved(grey, tmp_path / "grey.png"))


def test_colour_becomes_grey_for_one_channel(tmp_path):
    found = saved(Image.new("RGB", (9, 9), (255, 0, 0)), tmp_path / "red.png", Preprocessing((4, 4), 1))
    assert np.array_equal(found, np.full((1, 4, 4), 76))


def test_transparent_pixels_show_white_not_their_hidden_colour(tmp_path):
    assert saved(Image.new("RGBA", (30, 30), (9, 0, 0, 0)), tmp_path / "clear.png").min() == 255


@pytest.mark.parametrize("format", ["png", "jpg"])
def test_a_large_photo_is_antialiased(tmp_path, format):
    stripes = np.tile(np.array([0, 255], np.uint8), (1001, 700))
    assert np.abs(saved(Image.fromarray(stripes), tmp_path / f"stripes.{format}") - 127.5).max() < 4


@pytest.mark.parametrize(("height", "width", "resized"), [(60, 91, (36, 54)), (91, 60, (54, 36))])
def test_it_equals_resizing_and_then_cropping(tmp_path, height, width, resized):
    noise = Image.fromarray(np.random.default_rng(0).integers(64, 192, (height, width, 3), np.uint8))
    found = saved(noise, tmp_path / "noise.png", Preprocessing((32, 32), 3, 0.875, "bicubic"))
    top, left = [(side - 32) // 2 for side in resized]
    expected = np.asarray(noise.resize(resized[::-1], Image.BICUBIC))[top : top + 32, left : left + 32]
    assert np.abs(found - expected.transpose(2, 0, 1)).max() <= 1


@pytest.mark.parametrize("orientation", range(1, 9))
def test_the_quick_way_to_read_a_large_jpeg_does_not_shift_it(tmp_path, orientation):
    y, x = np.mgrid[:465, :625]
    exif = Image.Exif()
    exif[274] = orientation
    waves = Image.fromarray((128 + 60 * np.sin(x / 25) + 60 * np.sin(y / 25)).astype(np.uint8))
    found = saved(waves, tmp_path / "large.jpg", exif=exif)
    with Image.open(tmp_path / "large.jpg") as photo:
        expected = saved(ImageOps.exif_transpose(photo), tmp_path / "full.png")
    assert np.abs(found - expected).mean() < 1


@pytest.mark.parametrize("format", ["jpg", "png", "gif", "bmp", "tiff", "webp", "avif"])
@pytest.mark.parametrize("kept", [0, 0.02, 0.6])
def test_a_truncated_image_is_refused_by_name(tmp_path, format, kept):
    path = tmp_path / f"cut.{format}"
    picture().save(path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(NetcError, match=f"cut.{format}"):
        read_image(path, SMALL)


@pytest.mark.parametrize("side", [11_000, 60_000])
def test_a_decompression_bomb_is_refused(tmp_path, side):
    buffer = io.BytesIO()
    Image.new("L", (1, 1)).save(buffer, "png")
    data = bytearray(buffer.getvalue())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "bomb.png").write_bytes(data)
    with pytest.raises(NetcError, match=r"bomb.png is past the limit"):
        read_image(tmp_path / "bomb.png", SMALL)


def test_find_images_passes_over_stray_files(tmp_path):
    kept = ["B.JPG", "a/deep/ü ü.Png", "a/z.jpeg", "c.webp"]
    for name in [
        *kept,
        ".DS_Store",
        "a/._z.jpeg",
        ".cache/x.png",
        "__MACOSX/y.png",
        "notes.txt",
        "Thumbs.db",
    ]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a/back").symlink_to(tmp_path)
    assert [path.relative_to(tmp_path).as_posix() for path in find_images(tmp_path)] == kept


def test_preprocessing_fits_the_input():
    n, h, w = map(symbol, "NHW")
    stored = Preprocessing((200, 200), 3, 0.9, "bicubic")
    assert preprocessing_for(("float32", (n, 3, h, w))).size == (224, 224)
    assert preprocessing_for(("float32", (n, 3, h, w)), stored) == stored
    assert preprocessing_for(("float32", (n, 1, 64, w)), stored) == Preprocessing((64, 64), 1, 0.9, "bicubic")
    assert preprocessing_for(("float32", (n, 3, 48 * h, 48 * w)), stored).size == (192, 192)
    assert preprocessing_for(("float32", (n, 5, h, w))) is None
