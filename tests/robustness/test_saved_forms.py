import os
from pathlib import Path

import numpy as np
import pytest
from fault_samples import TRAIN, netc

RUN = "run run/model.onnx images.npy"
NAMES = ["zéro", "一", "two, too"]


@pytest.mark.parametrize(
    "text",
    ["\ufeff" + "\r\n".join(NAMES) + "\r\n", "\r".join(NAMES), " \n".join(NAMES) + "\n\n  \n"],
    ids=["notepad", "old mac", "stray spaces"],
)
def test_labels_as_editors_save_them(cli, samples, text):
    Path("clean.txt").write_bytes("\n".join(NAMES).encode())
    Path("saved.txt").write_bytes(text.encode())
    clean = cli(*RUN.split(), "--labels", "clean.txt")
    assert all(name in clean.out for name in NAMES)
    assert cli(*RUN.split(), "--labels", "saved.txt") == clean


def test_names_that_the_locale_lacks_are_escaped(samples):
    Path("names.txt").write_bytes("\n".join(NAMES).encode())
    done = netc(f"{RUN} --labels names.txt", env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert done.returncode == 0 and r"z\xe9ro" in done.stdout


def test_training_on_arrays_in_any_form_gives_the_same_weights(cli, samples):
    data = np.load("data.npz")
    image = np.divide(data["image"], 255, dtype="f4")[..., None]
    np.savez("other.npz", image=np.asfortranarray(image, ">f8"), label=data["label"].astype(">i4"))
    trained = cli(*TRAIN.split(), "--data", "other.npz", "-o", "other")
    assert trained.status == 0, trained.err
    assert Path("other/weights.safetensors").read_bytes() == Path("run/weights.safetensors").read_bytes()
