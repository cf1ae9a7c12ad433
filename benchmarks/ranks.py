"""Times `netc train` on ResNet-20 with one rank and with two, and estimates the speed on 8 to 256 machines.

    python benchmarks/ranks.py [--batch 128] [--steps 6] [--rounds 3] [--mpiexec "mpiexec --oversubscribe"]

Each rank has one thread. The two take turns, each with the same global batch, and a figure is the fastest
epoch, as metrics.jsonl has it. The estimate is for machines that each take a whole such batch, at the
speed of one rank, and then add their gradients by Rabenseifner's method, with no overlap. Each batch norm
adds two all-gathers, by recursive doubling.
"""

import argparse
import json
import math
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import netc

SPEC = "zoo:resnet20"
# Bytes a second, and the seconds that a message takes to arrive.
NETWORKS = {
    "1 Gbit/s, 100 µs": (1e9 / 8, 100e-6),
    "10 Gbit/s, 30 µs": (10e9 / 8, 30e-6),
    "100 Gbit/s, 2 µs": (100e9 / 8, 2e-6),
}
# Beside the gradients: whether to stop, the loss with the running statistics, and the count of targets.
_SMALL_REDUCTIONS = 3
# The bytes that a rank sends for each channel of a batch norm: three floats forward, and two backward.
_CHANNEL = 20


def step_seconds(ranks, folder, args):
    run = folder / "run"
    options = f"--epochs 3 --batch {args.batch} --threads 1 --lr 1e-4 --overwrite".split()
    command = [
        sys.executable,
        "-m",
        "netc",
        "train",
        SPEC,
        "--data",
        folder / "data.npz",
        "-o",
        run,
        *options,
    ]
    job = subprocess.run(
        [*shlex.split(args.mpiexec), "-n", str(ranks), *command], capture_output=True, text=True
    )
    if job.returncode:
        raise SystemExit(job.stderr)
    lines = (run / "metrics.jsonl").read_text().splitlines()
    return min(json.loads(line)["seconds"] for line in lines) / args.steps


def reduction_seconds(machines, size, norms, bandwidth, latency):
    messages = (2 + _SMALL_REDUCTIONS + 2 * len(norms)) * math.log2(machines)
    return messages * latency + (machines - 1) * (2 * size / machines + _CHANNEL * sum(norms)) / bandwidth


def print_estimate(compute, shapes):
    size = 4 * sum(map(math.prod, shapes.values()))
    norms = [shape[0] for name, shape in shapes.items() if name.endswith("running_mean")]
    print(f"\nEstimate, for {size / 1e6:.2f} MB of gradients and {len(norms)} batch norms:\n")
    print("| Machines |", *[f"{network} |" for network in NETWORKS])
    print("|---" * (1 + len(NETWORKS)) + "|")
    # A machine with many cores computes for a shorter time, so the network weighs more.
    for cores in (1, 16):
        for machines in (8, 32, 256):
            waits = [reduction_seconds(machines, size, norms, *network) for network in NETWORKS.values()]
            gains = [machines * compute / (compute + cores * wait) for wait in waits]
            print(
                f"| {machines}{f', each {cores} times as fast' * (cores > 1)} |",
                *[f"{gain:.1f} |" for gain in gains],
            )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--steps", type=int, default=6, help="of an epoch")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--mpiexec", default="mpiexec")
    args = parser.parse_args()
    net, random, count = netc.load(SPEC), np.random.default_rng(0), args.batch * args.steps
    with tempfile.TemporaryDirectory() as name:
        images = random.integers(256, size=(count, 3, 32, 32), dtype=np.uint8)
        np.savez(Path(name, "data.npz"), image=images, label=random.integers(10, size=count))
        rounds = [[step_seconds(ranks, Path(name), args) for ranks in (1, 2)] for _ in range(args.rounds)]
    one, two = map(min, zip(*rounds, strict=True))
    print("| Ranks | ms a step | Examples a second | Speed-up |\n|---|---|---|---|")
    for ranks, seconds in ((1, one), (2, two)):
        print(f"| {ranks} | {1000 * seconds:.0f} | {args.batch / seconds:.0f} | {one / seconds:.2f} |")
    print_estimate(one, net.weight_shapes)


if __name__ == "__main__":
    main()
