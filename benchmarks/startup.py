"""Times `netc check` and `netc compile` against PyTorch, each as a whole process, with peak memory.

    python benchmarks/startup.py [check] [lenet5] [resnet50] [vgg16] [--repeats 3]

`check` is set against a forward pass on PyTorch's meta device, and `compile` against both modes of
`torch.onnx.export`, with random weights and a symbolic batch. The contestants take turns, and each figure
is the median of its runs. It needs torch and onnxscript, and Linux or macOS.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CASES = ["check", "lenet5", "resnet50", "vgg16"]
PRELUDE = "import sys, torch; from cases import NETS; from torch_nets import build; name = sys.argv[1]\n"
META = 'with torch.device("meta"): print(build(name).eval()(torch.empty(1, *NETS[name].shape)).shape)'
EXPORT = (
    "torch.onnx.export(build(name).eval(), (torch.zeros(2, *NETS[name].shape),), sys.argv[2], "
    'input_names=["image"], {})'
)
MODES = {
    "torch.onnx.export, TorchScript": 'dynamo=False, opset_version=17, dynamic_axes={"image": {0: "N"}}',
    "torch.onnx.export, dynamo": 'dynamo=True, dynamic_shapes=[{0: "N"}]',
}


def contestants(case: str, output: str) -> dict[str, list[str]]:
    """Python's arguments for each, with netc first."""
    if case == "check":
        return {
            "netc check zoo:resnet50": ["-m", "netc", "check", "zoo:resnet50"],
            "PyTorch, meta device": ["-c", PRELUDE + META, "resnet50"],
        }
    peers = {name: ["-c", PRELUDE + EXPORT.format(mode), case, output] for name, mode in MODES.items()}
    return {f"netc compile zoo:{case}": ["-m", "netc", "compile", f"zoo:{case}", "-o", output], **peers}


def measure(arguments: list[str]) -> tuple[float, float]:
    """The seconds and peak megabytes of one process."""
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *arguments], cwd=Path(__file__).parent, stdout=log, stderr=log
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            sys.exit(f"{arguments} failed:\n{log.read()}")
    return seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", default=CASES, metavar="CASE")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    # No timed run should be the one that fills the disk's cache or writes bytecode.
    measure(["-c", PRELUDE + "import onnx, netc.commands.compile, netc.runtime.inference.stored", "warm-up"])
    print("| Command | Seconds | Peak MB | Times netc's time |\n|---|---|---|---|")
    for case in args.cases:
        runs: dict[str, list[tuple[float, float]]] = {}
        for _ in range(args.repeats):
            with tempfile.TemporaryDirectory() as folder:
                for name, arguments in contestants(case, f"{folder}/model.onnx").items():
                    runs.setdefault(name, []).append(measure(arguments))
                    for file in Path(folder).iterdir():
                        file.unlink()
        medians = {name: [*map(statistics.median, zip(*found, strict=True))] for name, found in runs.items()}
        ours = next(iter(medians.values()))[0]
        for name, (seconds, megabytes) in medians.items():
            print(f"| {name} | {seconds:.2f} | {megabytes:.0f} | {seconds / ours:.1f} |", flush=True)


if __name__ == "__main__":
    main()
