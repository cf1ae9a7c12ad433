import io
import zipfile

import numpy as np
import pytest

import netc
from netc import NetcError
from netc.runtime.data.numpy_files import read_npy, read_npz, write_npz
from netc.runtime.schema.metadata import Metadata
from netc.runtime.schema.preprocessing import Preprocessing
from netc.runtime.schema.scaling import Scaling
from netc.runtime.schema.signature import Signature
from netc.runtime.schema.size_text import parse_size
from netc.spec.ir.dims import symbol
from netc.spec.ir.net import Range
from netc.spec.ir.task import Task

N, H, T = map(symbol, "NHT")
COLOUR = Signature({"image": ("float32", (N, 3, 16 * H, 16 * H))})
GREY = Signature({"image": ("float32", (N, 1, 4, 5))}, scaling={"image": Scaling("pixels")})
TEXT = Signature(
    {"tokens": ("int64", (N, T)), "lengths": ("int64", (N,))},
    [Range("tokens", "token", 0, 9, ignore=-100), Range("lengths", "length", 1, T)],
)


def npy_bytes(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


@pytest.mark.parametrize("dtype", ["<f8", ">f4", ">f8", "<f2", "<i4", ">i2"])
@pytest.mark.parametrize("order", "CF")
def test_arrays_as_people_save_them_are_converted(tmp_path, dtype, order):
    values = np.arange(40).reshape(2, 1, 4, 5)
    np.save(tmp_path / "a.npy", values.astype(dtype, order=order))
    np.savez_compressed(tmp_path / "a.npz", image=values.astype(dtype, order=order))
    for arrays in {"image": read_npy(tmp_path / "a.npy")}, read_npz(tmp_path / "a.npz"):
        found = GREY.convert(arrays)["image"]
        assert found.dtype == np.dtype("float32") and found.flags.c_contiguous
        assert np.array_equal(found, values)


def test_a_right_array_is_not_copied():
    image = np.zeros((2, 1, 4, 5), np.float32)
    assert GREY.convert({"image": image})["image"] is image


@pytest.mark.parametrize("shape", [(2, 1, 4, 5), (2, 4, 5), (2, 4, 5, 1)])
def test_grey_bytes_are_scaled_in_any_unambiguous_layout(shape):
    pixels = np.arange(40, dtype=np.uint8) * 6
    found = GREY.convert({"image": pixels.reshape(shape)})["image"]
    np.testing.assert_allclose(found, pixels.reshape(2, 1, 4, 5) / 255, rtol=1e-6)


@pytest.mark.parametrize(
    ("shape", "said"),
    [
        ((2, 16, 16, 3), r"channels-last.*transpose\(0, 3, 1, 2\)"),
        ((3, 16, 16), r"array\[None\]"),
        ((16, 16, 3), "one channels-last image"),
        ((2, 3, 24, 24), "24 is not a multiple of 16"),
        ((2, 3, 32, 16), "makes H = 2"),
        ((0, 3, 16, 16), "is empty"),
    ],
)
def test_a_wrong_shape_is_explained(shape, said):
    with pytest.raises(NetcError, match=f"(?s)`image`.*{said}"):
        COLOUR.convert({"image": np.zeros(shape)})


@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e300])
def test_a_value_that_is_not_finite_is_placed(value):
    image = np.zeros((3, 1, 4, 5))
    image[2, 0, 1, 1] = value
    with pytest.raises(NetcError, match="example 102 of `image`"):
        GREY.convert({"image": image}, first_example=100)


@pytest.mark.parametrize(
    ("tokens", "lengths", "said"),
    [
        ([[1.0, 2.5]], [2], "`tokens` holds 2.5, which is no int64 value"),
        ([[1.0, np.nan]], [2], "`tokens` holds nan"),
        ([[1, 2], [3, 10]], [2, 2], r"example 1 of `tokens` holds 10, but a token must be in 0..9"),
        ([[-1, 2]], [2], "example 0 of `tokens` holds -1"),
        (np.array([[2**64 - 100]], np.uint64), [1], "example 0 of `tokens`"),
        ([[1, 2]], [3], r"`lengths` holds 3, but a length must be in 1..2"),
        ([[1, 2]], [2, 2], "`tokens` makes N = 1"),
        ([[1, 2], [3]], [2, 1], "`tokens` is not an array"),
        ([["a"]], [1], "`tokens` holds text"),
    ],
)
def test_bad_integers_are_refused(tokens, lengths, said):
    with pytest.raises(NetcError, match=said):
        TEXT.convert({"tokens": tokens, "lengths": lengths})


def test_small_integers_and_the_ignored_value_pass():
    found = TEXT.convert({"tokens": np.array([[9, -100]], ">i4"), "lengths": np.array([[2]], np.uint8)})
    assert found["tokens"].tolist() == [[9, -100]] and found["lengths"].tolist() == [2]
    assert {array.dtype for array in found.values()} == {np.dtype("int64")}


def test_wrong_names_are_explained():
    with pytest.raises(NetcError, match="did you mean `tokens`"):
        TEXT.convert({"token": [[1]], "lengths": [1]})
    with pytest.raises(NetcError, match="no array for `lengths`"):
        TEXT.convert({"tokens": [[1]]})


def test_only_the_part_that_is_looked_up_is_range_checked():
    net = netc.parse("net n { input x: int64[N, 2] output y = x -> select(1, 0) -> embedding(3, 2) }")
    signature = Signature.of(net.checked)
    assert signature.convert({"x": [[2, 50]]})["x"].tolist() == [[2, 50]]
    with pytest.raises(NetcError, match="holds 3"):
        signature.convert({"x": [[3, 0]]})


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (npy_bytes(np.array([{}], object)), "pickled"),
        (npy_bytes(np.zeros(100))[:-8], "cut short"),
        (npy_bytes(np.zeros(1)).replace(b"(1,), }" + b" " * 12, b"(1000000000000,), }"), "promises 8,000,0"),
        (npy_bytes(np.zeros(1)).replace(b"(1,)", b"((1,"), "damaged"),
        (b"", "cut short"),
        (b"1,2,3\n4,5,6\n", "not an .np"),
    ],
    ids=["pickle", "truncated", "lying", "garbled", "empty", "text"],
)
def test_bad_files_are_refused(tmp_path, data, said):
    (tmp_path / "a.npy").write_bytes(data)
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("x.npy", data)
    with pytest.raises(NetcError, match=f"a.npy.*{said}"):
        read_npy(tmp_path / "a.npy")
    with pytest.raises(NetcError, match=f"a.npz.*{said}"):
        read_npz(tmp_path / "a.npz")


def test_an_archive_is_written_for_numpy_and_refused_when_cut(tmp_path):
    path = tmp_path / "out.npz"
    write_npz(path, {"file": np.arange(3)})
    assert np.load(path)["file"].tolist() == [0, 1, 2]
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(NetcError, match="cut short"):
        read_npz(path)


@pytest.mark.parametrize(
    "size", [7, 16 * H, (T - 1) // 2, 3 - T // 2, H * T + 1, symbol("None"), symbol("a b")]
)
def test_a_size_is_read_back_from_its_text(size):
    assert parse_size(str(size)) == size


def test_metadata_of_format_1_stays_readable():
    stored = {
        "netc.format": "1",
        "netc.labels": '["cat", "\\u00e9lan"]',
        "netc.preprocessing": '{"size": [8, 9], "channels": 1, "crop_fraction": 0.5, "interpolation": "box"}',
        "netc.untrained": "true",
        "netc.scores": '"logits"',
        "netc.ranges": '[{"name": "x", "role": "length", "low": 1, "high": "T - 1", "ignore": null, '
        '"window": [[1, 0, "T"]]}]',
        "netc.per_example": "true",
    }
    ranges = (Range("x", "length", 1, T - 1, None, ((1, 0, T),)),)
    metadata = Metadata(
        ("cat", "élan"),
        Preprocessing((8, 9), 1, 0.5, "box"),
        {"*": Scaling("format1")},
        True,
        task=Task("values", "y", 1),
        ranges=ranges,
        per_example=True,
    )
    assert Metadata.decode(stored | {"netc.later": "1"}, "m", {"y": (N, 2)}) == metadata
    assert Metadata.decode(metadata.encode(), "m") == metadata
    with pytest.raises(NetcError, match="newer netc"):
        Metadata.decode({"netc.format": "3"}, "m")
    with pytest.raises(NetcError, match="damaged"):
        Metadata.decode({"netc.preprocessing": '{"size": [0, 1]}'}, "m")
