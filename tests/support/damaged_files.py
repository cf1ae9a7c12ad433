"""Cuts files short and changes their bytes, and gives each to the command that reads it.

python tests/support/damaged_files.py 500     # so many of each kind
"""

import io
import random
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path

from fault_samples import TRAIN, write_samples

from netc.cli import main

RUN, EVAL = "run run/model.onnx --threads 1", "eval run/model.onnx --threads 1 --data"
READERS = {
    "images.npy": f"{RUN} images.npy",
    "data.npz": f"{EVAL} data.npz",
    "packed.npz": f"{EVAL} packed.npz",
    "idx/t10k-images-idx3-ubyte": f"{EVAL} idx",
    "idx/t10k-labels-idx1-ubyte": f"{EVAL} idx",
    "gz/t10k-images-idx3-ubyte.gz": f"{EVAL} gz",
    "run/weights.safetensors": "compile small.net --weights run/weights.safetensors -o out.onnx",
    "run/checkpoint.safetensors": f"{TRAIN} --resume",
    "run/model.onnx": f"{RUN} images.npy",
    **{f"photo.{kind}": f"{RUN} photo.{kind}" for kind in ("png", "jpg", "webp", "tif", "bmp", "gif")},
}


def cut(data, draw):
    return data[: draw.randrange(len(data))]


def change(data, draw):
    """A few bytes, most often in the headers at either end."""
    data = bytearray(data)
    for _ in range(draw.choice([1, 1, 2, 5])):
        place = draw.randrange(min(len(data), draw.choice([32, 256, 2048, len(data)])))
        data[place if draw.random() < 0.7 else -1 - place] = draw.choice(
            [0, 255, draw.choice(b"0123456789"), draw.randrange(256)]
        )
    return data


def outcome(command):
    """The status and what was said on standard error. Warnings of libraries count as said."""
    with (
        redirect_stdout(io.StringIO()),
        redirect_stderr(said := io.StringIO()),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always")
        try:
            status = main(command.split())
        except Exception:
            status, _ = "traceback", traceback.print_exc(-3)
    return "warning" if caught else status, said.getvalue() + "".join(str(item) for item in caught)


def faults(name, count, tally):
    """Describes each try that ended badly. A cut file is refused by name, unless it gives the same result."""
    path, files = Path(name), {file: file.read_bytes() for file in Path("run").iterdir()}
    whole = files[path] = path.read_bytes()
    for seed in range(count):
        damage = cut if seed % 3 == 0 else change
        path.write_bytes(damage(whole, random.Random(seed)))
        status, said = outcome(READERS[name])
        tally[status] += 1
        refused = status == 1 and "error: " in said and len(said) < 2000
        # The last bytes of these hold no pixels.
        harmless = name.startswith("photo") and path.stat().st_size > len(whole) - 24
        if not (refused and (damage is change or path.name in said)) and not (
            status == 0 and (damage is change or harmless)
        ):
            yield f"{name}, {damage.__name__} {seed}: {status}: {said}"
        for file, data in files.items():
            file.write_bytes(data)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write_samples()
        tally, failed = Counter(), False
        for name in sys.argv[2:] or READERS:
            for fault in faults(name, int(sys.argv[1]), tally):
                failed = True
                print(fault, flush=True)
    print(f"{tally.total():,} files: {tally[1]:,} refused, {tally[0]:,} read")
    sys.exit(failed)
