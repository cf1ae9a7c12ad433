"""Shows that the cost of checking and compiling grows no faster than the net.

    python benchmarks/scaling.py [resnet] [unrolled] [lstm] [--repeats 3]

Each case is timed at a size and at ten times that size: a ResNet of 98 and of 998 layers, and a cell of the
spec's own and an LSTM unrolled for 100 and 1,000 steps. The commands run in this process after a warm-up,
since starting Python would hide the growth. Each figure is the least processor time of its runs.
"""

import argparse
import contextlib
import gc
import io
import tempfile
import time
from pathlib import Path

from netc.cli import main as netc

CASES = {
    # Six layers for each unit of depth, and two more.
    "resnet": ('import "zoo:resnet"\nnet scaled = resnet20(depth = {})', 16, 166),
    "unrolled": ('import "zoo:sequences"\nnet scaled = unrolled_rnn(steps = {})', 100, 1000),
    "lstm": (
        "net scaled {{ input x: [N, {}, 28]  target label: int64[N]\n"
        "output y = x -> lstm(128, unroll = true) -> mean(1) -> dense(10)\n"
        "loss [y, label] -> cross_entropy }}",
        100,
        1000,
    ),
}
COMMANDS = ["check", "compile", "compile --grad", "compile --target cpu", "compile --grad --target cpu"]


def seconds(command: str, spec: Path) -> float:
    name, *options = command.split()
    output = ["-o", str(spec.with_suffix(".onnx"))] * (name == "compile")
    gc.collect()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(log := io.StringIO()):
        start = time.process_time()
        status = netc([name, str(spec), *options, *output])
        spent = time.process_time() - start
    if status:
        raise SystemExit(f"netc {command} failed:\n{log.getvalue()}")
    return spent


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", default=list(CASES), metavar="CASE")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    print("| Net | Command | Small, seconds | Ten times larger | Ratio |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for case in args.cases:
            text, *sizes = CASES[case]
            specs = [Path(folder, f"{size}.net") for size in sizes]
            for spec, size in zip(specs, sizes, strict=True):
                spec.write_text(text.format(size))
            for command in COMMANDS:
                seconds(command, specs[0])
                small, large = (min(seconds(command, spec) for _ in range(args.repeats)) for spec in specs)
                print(
                    f"| {case} | `{command}` | {small:.3f} | {large:.3f} | {large / small:.1f} |", flush=True
                )


if __name__ == "__main__":
    main()
