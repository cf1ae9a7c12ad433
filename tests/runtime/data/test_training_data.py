import gzip

import numpy as np
import pytest
from training_samples import CLASSIFIER, PICTURES, idx_bytes, points, write_idx, write_npz, write_photos

import netc
from netc.runtime.data import scales
from netc.runtime.data.forms import arrays, photos
from netc.runtime.data.forms.idx import read_idx
from netc.runtime.data.needs import Needs
from netc.runtime.data.parts import open_data
from netc.runtime.data.training_sets import training_sets
from netc.runtime.schema.metadata import Metadata
from netc.runtime.schema.signature import Signature

IMAGES = np.random.default_rng(0).integers(256, size=(12, 8, 8), dtype=np.uint8)
LABELS = np.arange(12) % 4
QUARTERS = {"a": 0, "b": 1, "c": 2, "d": 3}


def sets(text, data, val=None, holdout=None, seed=0):
    net = netc.parse(text).checked
    needs = Needs(Signature.of(net, with_targets=True), Metadata().for_net(net), net)
    return training_sets(open_data(data), val and open_data(val), needs, holdout, seed, picks_epoch=False)[:2]


def everything(data):
    return data.take(data.rows)


def refusal(text, data):
    with pytest.raises(netc.NetcError) as caught:
        sets(text, data)
    return str(caught.value)


@pytest.mark.parametrize("packed", [False, True])
def test_idx_folder_with_its_split(tmp_path, packed):
    write_idx(tmp_path, "train", IMAGES[:9], LABELS[:9], packed)
    write_idx(tmp_path, "t10k", IMAGES[9:], LABELS[9:], packed)
    (tmp_path / "._train-images-idx3-ubyte").write_bytes(b"a stray file")
    train, val = map(everything, sets(PICTURES, tmp_path))
    np.testing.assert_array_equal(train["image"], IMAGES[:9, None].astype(np.float32) / 255)
    assert val["label"].dtype == np.int64 and val["label"].tolist() == LABELS[9:].tolist()
    assert len(open_data(tmp_path)["test"].arrays["labels"]) == 3


@pytest.mark.parametrize("shape", [[64], [8, 8]])
def test_idx_images_take_the_shape_of_the_input(tmp_path, shape):
    write_idx(tmp_path, "train", IMAGES, LABELS)
    train, val = sets(PICTURES.replace("1, 8, 8", str(shape)[1:-1]), tmp_path)
    assert everything(train)["image"].shape == (12, *shape) and val is None


def test_idx_in_several_gzip_members(tmp_path):
    data = idx_bytes(IMAGES)
    (tmp_path / "file").write_bytes(gzip.compress(data[:100]) + gzip.compress(data[100:]))
    np.testing.assert_array_equal(read_idx(tmp_path / "file"), IMAGES)


GOOD = idx_bytes(IMAGES)
LIAR = GOOD[:4] + b"\xff" * 12 + GOOD[16:]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (GOOD[:-1], "header promises"),
        (GOOD + b"x", "header promises"),
        (GOOD[:9], "cut short"),
        (LIAR, "header promises"),
        (gzip.compress(LIAR), "header promises"),
        (gzip.compress(GOOD[:-1]), "header promises"),
        (gzip.compress(GOOD + bytes(10**6)), "header promises"),
        (gzip.compress(GOOD)[:-20], "cut short"),
        (gzip.compress(GOOD)[:-8] + bytes(8), "damaged"),
        (b"<html>not found</html>", "not an IDX file"),
        (b"", "not an IDX file"),
    ],
    ids=range(11),
)
def test_damaged_idx(tmp_path, data, words):
    write_idx(tmp_path, "train", IMAGES, LABELS)
    (tmp_path / "train-images-idx3-ubyte").write_bytes(data)
    message = refusal(PICTURES, tmp_path)
    assert "train-images-idx3-ubyte" in message and words in message


def test_idx_without_labels(tmp_path):
    (tmp_path / "train-images-idx3-ubyte").write_bytes(GOOD)
    assert "no file of labels" in refusal(PICTURES, tmp_path)


def test_npy_folders_are_mapped_and_read_ahead(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "_CACHED_BYTES", 0)
    for part, count in (("Train", 50), ("val", 7), ("test", 9)):
        (tmp_path / part).mkdir()
        for name, array in points(count).items():
            np.save(tmp_path / part / f"{name}.npy", array)
    train, val = sets(CLASSIFIER, tmp_path)
    assert train.slow and isinstance(train.columns["x"].base, np.memmap) and len(val) == 7
    batches = list(train.batches(train.split(8)))
    np.testing.assert_array_equal(np.concatenate([batch["x"] for batch in batches]), points(50)["x"])


def test_arrays_as_people_save_them(tmp_path):
    clean = points(10)
    saved = {
        "x": np.asfortranarray(clean["x"], ">f8"),
        "label": clean["label"].astype("i4")[:, None],
        "id": [1],
    }
    batch = everything(sets(CLASSIFIER, write_npz(tmp_path, saved))[0])
    for name, array in clean.items():
        assert batch[name].dtype == array.dtype and batch[name].flags.c_contiguous
        np.testing.assert_array_equal(batch[name], array)


def changed(name, at, value):
    data = points(40)
    data[name][at] = value
    return data


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (changed("x", (31, 2), np.nan), ["example 31 of `x`", "nan"]),
        (changed("label", 17, 4), ["example 17 of `label`", "0..2", "use classes=5"]),
        (changed("label", 3, -1), ["example 3 of `label`"]),
        (points(40) | {"label": points(40)["label"] + 1}, ["count from 1"]),
        (points(40) | {"label": points(39)["label"]}, ["`x` has 40 examples", "`label` has 39"]),
        (points(40) | {"label": np.full(40, 0.5)}, ["`label` holds 0.5", "no int64 value"]),
        (points(40) | {"x": np.zeros((40, 6))}, ["`x` is [40, 6]", "[N, 5]"]),
        (points(40) | {"x": np.float32(1)}, ["`x` is a single value"]),
        (points(40) | {"classes": np.array(["a", "b"])}, ["has 2 classes", "use classes=2"]),
        ({"x": np.zeros((4, 5)), "y": np.zeros(4, int)}, ["no array `label`", "y: [4]"]),
        (points(0), ["empty"]),
    ],
)
def test_bad_arrays_are_named(tmp_path, monkeypatch, data, words):
    monkeypatch.setattr(scales, "_CHUNK_BYTES", 200)
    message = refusal(CLASSIFIER, write_npz(tmp_path, data))
    assert all(word in message for word in ["data.npz", *words]), message


def test_what_is_no_data(tmp_path):
    assert "no such file" in refusal(CLASSIFIER, tmp_path / "missing")
    assert "found no data" in refusal(CLASSIFIER, tmp_path)
    (tmp_path / "table.csv").write_text("1,2\n")
    assert "cannot use" in refusal(CLASSIFIER, tmp_path / "table.csv")
    assert "not in class folders" in refusal(PICTURES, write_photos(tmp_path, {"a": 0}) / "a")


def test_shuffling_follows_the_seed_and_uses_every_example():
    train, _ = sets(CLASSIFIER, points(23))
    first, again, other = (train.split(5, np.random.default_rng(seed)) for seed in (1, 1, 2))
    assert list(map(len, first)) == [5, 5, 5, 5, 3] and sorted(np.concatenate(first)) == list(range(23))
    assert np.concatenate(first).tolist() == np.concatenate(again).tolist() != np.concatenate(other).tolist()


def test_photos_without_a_split_get_a_stratified_one(tmp_path):
    for name, count in zip("abcd", (20, 10, 2, 1), strict=True):
        write_photos(tmp_path, {name: 0}, count)
    (train, val), (_, again), (_, other) = (sets(PICTURES, tmp_path, seed=seed) for seed in (0, 0, 1))
    assert np.bincount(everything(val)["label"], minlength=4).tolist() == [4, 2, 1, 0]
    assert sorted([*train.rows, *val.rows]) == list(range(33))
    assert val.rows.tolist() == again.rows.tolist() != other.rows.tolist()
    assert sets(PICTURES, tmp_path, holdout=0)[1] is None


def test_streamed_photos_equal_kept_ones(tmp_path, monkeypatch):
    kept, _ = sets(PICTURES, write_photos(tmp_path, QUARTERS))
    monkeypatch.setattr(photos, "KEPT_BYTES", 1)
    streamed, _ = sets(PICTURES, tmp_path)
    assert streamed.slow and not kept.slow and streamed.digest() == kept.digest()
    for a, b in zip(kept.batches(kept.split(3)), streamed.batches(kept.split(3)), strict=True):
        np.testing.assert_array_equal(a["image"], b["image"])


def test_stray_files_and_a_class_called_train(tmp_path):
    write_photos(tmp_path, {"bus": 0, "cafe\u0301 car": 1, "test": 2, "train": 3, ".thumbnails": 0})
    (tmp_path / "empty").mkdir()
    for stray in (".DS_Store", "notes.txt", "bus/Thumbs.db", "bus/._0.png"):
        (tmp_path / stray).write_text("stray")
    (tmp_path / "bus/0.png").rename(tmp_path / "bus/0.PNG")
    train, _ = sets(PICTURES, tmp_path, holdout=0)
    assert train.classes == ("bus", "caf\xe9 car", "test", "train") and len(train) == 24


def test_numbered_folders_keep_their_numbers(tmp_path):
    write_photos(tmp_path, dict.fromkeys(map(str, range(11)), 0), 1)
    assert sets(PICTURES.replace("= 4", "= 11"), tmp_path)[0].classes == tuple(map(str, range(11)))


def test_all_damaged_photos_are_named(tmp_path):
    write_photos(tmp_path, QUARTERS)
    (tmp_path / "b/3.png").write_bytes((tmp_path / "b/3.png").read_bytes()[:60])
    assert "b/3.png" in refusal(PICTURES, tmp_path)
    (tmp_path / "d/1.png").write_text("<html>")
    assert all(word in refusal(PICTURES, tmp_path) for word in ("2 images", "b/3.png", "d/1.png"))


def test_class_count_names_the_setting(tmp_path):
    text = PICTURES.replace("classes = 4", "width = 4, kinds = 4").replace(
        "(classes)", "(width) -> dense(kinds)"
    )
    message = refusal(text, write_photos(tmp_path, {"a": 0, "b": 1}))
    assert "has 2 classes, but the model has 4" in message and "use kinds=2" in message


def test_a_validation_class_that_training_lacks(tmp_path):
    write_photos(tmp_path / "train", QUARTERS)
    write_photos(tmp_path / "val", {"a": 0, "zebra": 1})
    assert "`zebra`" in refusal(PICTURES, tmp_path)
