"""Times `netc import` against a plain session's load and first run, each as a whole process.

    python benchmarks/importing.py [MODEL.onnx] [--repeats 5]

Without a file, it exports timm's ResNet-50, which needs torch and timm. The two take turns, and each figure
is the median of its runs. It needs Linux.
"""

import argparse
import glob
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXPORT = """import sys, timm, torch
model = timm.create_model("resnet50").eval()
torch.onnx.export(model, (torch.zeros(1, 3, 224, 224),), sys.argv[1], dynamo=False)
"""
PLAIN = """import sys, numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
(x,) = session.get_inputs()
session.run(None, {x.name: numpy.zeros([n if isinstance(n, int) else 1 for n in x.shape], "float32")})
"""


def measure(arguments: list[str]) -> tuple[float, float, float]:
    """Seconds, CPU seconds and peak megabytes."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {arguments}")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", nargs="?")
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        model = args.model or f"{folder}/resnet50.onnx"
        if args.model is None:
            measure(["-c", EXPORT, model])
        contestants = {
            "netc import": ["-m", "netc", "import", model, "-o", f"{folder}/imported.net", "--overwrite"],
            "plain session": ["-c", PLAIN, model],
        }
        rounds = [[measure(arguments) for arguments in contestants.values()] for _ in range(args.repeats)]
        size = sum(os.path.getsize(file) for file in glob.glob(f"{glob.escape(model)}*"))
        print(f"{Path(model).name}: {size / 1e6:.0f} MB\n")
    print("| | Seconds | CPU seconds | Peak MB |\n|---|---|---|---|")
    for name, runs in zip(contestants, zip(*rounds, strict=True), strict=True):
        seconds, cpu, megabytes = map(statistics.median, zip(*runs, strict=True))
        print(f"| {name} | {seconds:.2f} | {cpu:.2f} | {megabytes:.0f} |")


if __name__ == "__main__":
    main()
