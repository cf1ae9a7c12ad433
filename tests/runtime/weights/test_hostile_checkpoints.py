"""Checkpoints that lie, are damaged, or try to run code."""

import io
import os
import pickle
import struct
import tracemalloc
import zipfile

import pytest

from netc import NetcError
from netc.runtime.weights.formats import pickles
from netc.runtime.weights.formats.detect import open_checkpoint

torch = pytest.importorskip("torch")
damaged_checkpoints = pytest.importorskip("damaged_checkpoints")


def archive(path, pickled, storage=b"\0" * 16, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as file:
        file.writestr("a/data.pkl", pickled)
        file.writestr("a/data/0", storage)
    return path


def tensor_pickle(offset=0, shape=(4,), strides=(1,), count=4):
    class Tensor:
        def __reduce__(self):
            return torch._utils._rebuild_tensor_v2, (Ellipsis, offset, shape, strides, False, {})

    class Pickler(pickle.Pickler):
        def persistent_id(self, thing):
            return ("storage", torch.FloatStorage, "0", "cpu", count) if thing is Ellipsis else None

    Pickler(stream := io.BytesIO(), 2).dump({"w": Tensor()})
    return stream.getvalue()


@pytest.mark.parametrize("zipped", [True, False])
def test_no_file_runs_code(tmp_path, zipped):
    class Call:
        def __init__(self, *reduced):
            self.reduced = reduced

        def __reduce__(self):
            return self.reduced

    mark = tmp_path / "ran"
    calls = [Call(os.mkdir, (str(mark),)), Call(eval, (f"open({str(mark)!r}, 'w')",))]
    saved = {"w": torch.ones(2), "calls": calls, "call": calls[0]}
    torch.save(saved, tmp_path / "m.pt", _use_new_zipfile_serialization=zipped)
    assert open_checkpoint(tmp_path / "m.pt").read("w").tolist() == [1, 1]
    (tmp_path / "bare.pt").write_bytes(pickle.dumps(calls[0]))
    with pytest.raises(NetcError, match=r"a pickle, but not one that torch\.save wrote"):
        open_checkpoint(tmp_path / "bare.pt")
    assert not mark.exists()
    # The file does run code where it is trusted.
    pickle.loads((tmp_path / "bare.pt").read_bytes())
    assert mark.exists()


@pytest.mark.parametrize(
    "lie",
    [
        {"shape": (5,)},
        {"offset": 1},
        {"offset": -1},
        {"strides": (2,)},
        {"strides": (-1,), "offset": 3},
        {"shape": (2**40,), "count": 2**40},
        {"shape": (2, 2)},
        {"shape": ("4",)},
        {"shape": (10**5000,), "strides": (0,)},
        {"shape": (1,) * 1000, "strides": (1,) * 1000},
    ],
    ids=lambda lie: "-".join(lie),
)
def test_a_tensor_must_lie_within_the_file(tmp_path, lie):
    assert open_checkpoint(archive(tmp_path / "true.pt", tensor_pickle())).read("w").tolist() == [0] * 4
    with pytest.raises(NetcError, match="cut short or damaged"):
        open_checkpoint(archive(tmp_path / "lie.pt", tensor_pickle(**lie)))


def doubling(make):
    thing = make(None)
    for _ in range(60):
        thing = make(thing)
    return thing


def nested_key():
    """{key: None}, where the key holds one tuple twice, 60 deep. Hashing it takes 2**60 steps."""
    return b"\x80\x02})" + b"2\x86" * 60 + b"Ns."


@pytest.mark.parametrize(
    ("pickled", "said"),
    [
        (pickle.dumps(doubling(lambda inner: {"a" * 500: inner, "b" * 500: inner})), "characters of names"),
        (nested_key(), "no named tensors"),
        (b"\x80\x02" + b"}X\1\0\0\0a" * 5000 + b"N" + b"s" * 5000 + b".", "nested over 100 deep"),
        (b"\x80\x02)" + b"\x85" * 20_000 + b".", "no named tensors"),
        (b"\x80\x02}q\0X\1\0\0\0ah\0s.", "no named tensors"),
        (b"\x80\x02Nr\xff\xff\xff\x7f.", "no named tensors"),
        (b"\x80\x04\x8e" + struct.pack("<Q", 2**40) + b"abc.", "damaged"),
        (b"\x80\x02" + b"N" * 60_000 + b".", "over 50,000 instructions"),
    ],
    ids=["shared", "hash", "deep", "tuples", "cycle", "memo", "length", "long"],
)
def test_bombs_are_refused_in_little_memory(tmp_path, monkeypatch, pickled, said):
    monkeypatch.setattr(pickles, "MOST_INSTRUCTIONS", 50_000)
    (tmp_path / "bare.pt").write_bytes(pickled)
    tracemalloc.start()
    try:
        with pytest.raises(NetcError, match=said):
            open_checkpoint(archive(tmp_path / "bomb.pt", pickled))
        with pytest.raises(NetcError):
            open_checkpoint(tmp_path / "bare.pt")
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_nothing_is_decompressed(tmp_path):
    with pytest.raises(NetcError, match="is compressed"):
        open_checkpoint(archive(tmp_path / "m.pt", tensor_pickle(), compression=zipfile.ZIP_DEFLATED))


@pytest.mark.parametrize("zipped", [True, False])
def test_only_the_tensor_that_is_asked_for_is_read(tmp_path, zipped):
    large = torch.ones(2000, 2000)
    torch.save({"all": large, "row": large[7]}, tmp_path / "m.pt", _use_new_zipfile_serialization=zipped)
    tracemalloc.start()
    assert open_checkpoint(tmp_path / "m.pt").read("row").sum() == 2000
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < large.nbytes / 8


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    damaged_checkpoints.write_samples(folder := tmp_path_factory.mktemp("checkpoints"))
    return folder


@pytest.mark.parametrize("name", damaged_checkpoints.FILES)
def test_mutated_files_are_read_or_refused(samples, name):
    assert damaged_checkpoints.outcomes(samples, name, 100)["refused"] > 10
