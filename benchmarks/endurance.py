"""Shows that training's memory stays flat over a long run, and that its cost follows the data.

    python benchmarks/endurance.py [steps] [data] [--steps 20000]

`steps` reads the resident memory of one `netc train` after each tenth of its steps, with validation and a
checkpoint after each. `data` trains for one epoch on a data set and on ten times as much, in each format.
Times are processor seconds of the whole process. It needs Linux.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import numpy as np
from PIL import Image

SPEC = """net small {
  input image: [N, 1, 28, 28]
  target label: int64[N]
  output logits = image -> conv(4, 4, stride = 4) -> batchnorm -> relu -> flatten -> dropout(0.1) -> dense(10)
  loss [logits, label] -> cross_entropy
}
"""
TRAIN = [sys.executable, "-m", "netc", "train", "small.net", "-o", "run", "--overwrite"]
EXAMPLES = {"npz": 30_000, "npy": 30_000, "photos": 2_000}


def write_data(kind: str, count: int) -> Path:
    images = np.random.default_rng(0).integers(256, size=(count, 28, 28), dtype=np.uint8)
    labels, path = np.arange(count) % 10, Path(f"{count}.{kind}")
    if kind == "npz":
        np.savez(path, image=images, label=labels)
    elif kind == "npy":
        path.mkdir()
        np.save(path / "image.npy", images)
        np.save(path / "label.npy", labels)
    else:
        for number, (image, label) in enumerate(zip(images, labels, strict=True)):
            (path / str(label)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(path / str(label) / f"{number}.png")
    return path


def memory(process: int, field: str) -> float:
    """Megabytes; 0 once the process has ended."""
    found = re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{process}/status").read_text())
    return int(found[1]) * 1024 / 1e6 if found else 0


def long_run(steps: int) -> None:
    # An eleventh epoch keeps the writing of the results out of the tenth reading.
    data, val = write_data("npz", 8 * steps // 10), write_data("npz", 100)
    options = ["--data", str(data), "--val", str(val), "--batch", "8", "--epochs", "11"]
    print("| Steps | Resident MB |\n|---|---|")
    with subprocess.Popen([*TRAIN, *options], stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        for line in process.stdout or ():
            if (epoch := re.match(rb"epoch +(\d+)/", line)) and int(epoch[1]) <= 10:
                print(f"| {int(epoch[1]) * steps // 10:,} | {memory(process.pid, 'VmRSS'):.1f} |", flush=True)
    if process.returncode:
        sys.exit("netc train failed")


def one_epoch(data: Path) -> tuple[float, float]:
    """Processor seconds and peak megabytes."""
    command = [*TRAIN, "--data", str(data), "--epochs", "1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        # The system's own peak would start from that of this process, which has just held the data.
        peak = 0.0
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            peak = max(peak, memory(process.pid, "VmHWM"))
            time.sleep(0.01)
        if ended[1]:
            sys.exit(f"netc train failed:\n{process.communicate()[0]}")
    return ended[2].ru_utime + ended[2].ru_stime, peak


def more_data() -> None:
    print("| Data | Examples | MB of pixels | Seconds | Peak MB |\n|---|---|---|---|---|")
    for kind, least in EXAMPLES.items():
        for count in (least, 10 * least):
            seconds, peak = one_epoch(write_data(kind, count))
            print(
                f"| {kind} | {count:,} | {count * 784 / 1e6:.0f} | {seconds:.1f} | {peak:.0f} |", flush=True
            )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", default=["steps", "data"], metavar="CASE")
    parser.add_argument("--steps", type=int, default=20_000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path("small.net").write_text(SPEC)
        if "steps" in args.cases:
            long_run(args.steps)
        if "data" in args.cases:
            more_data()


if __name__ == "__main__":
    main()
