"""Times a whole `netc train` of LeNet-5 on Fashion-MNIST against a tuned PyTorch script, start-up included.

    python benchmarks/whole_run.py /usr/share/datasets/fashion-mnist [--epochs 12] [--repeats 2]

Both use Adam at 2e-3 in batches of 64, and measure the test accuracy after each epoch. The script keeps all
data in tensors, and uses channels-last and fused Adam. The two take turns, and the best time of each counts.
"""

import argparse
import gzip
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def train_in_pytorch(folder, epochs):
    import torch
    from torch_nets import build

    def read(name, header):
        return torch.frombuffer(bytearray(gzip.decompress((folder / name).read_bytes())), dtype=torch.uint8)[
            header:
        ]

    def part(prefix):
        images = read(f"{prefix}-images-idx3-ubyte.gz", 16).view(-1, 28, 28, 1).permute(0, 3, 1, 2) / 255
        return images, read(f"{prefix}-labels-idx1-ubyte.gz", 8).long()

    (images, labels), (test_images, test_labels) = part("train"), part("t10k")
    net = build("lenet5").to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(net.parameters(), 2e-3, fused=True)
    for _ in range(epochs):
        for rows in torch.randperm(len(images)).split(64):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(net(images[rows]), labels[rows]).backward()
            optimizer.step()
        with torch.inference_mode():
            guesses = torch.cat([net(batch).argmax(1) for batch in test_images.split(256)])
    print((guesses == test_labels).float().mean().item())


def timed(*words):
    start = time.perf_counter()
    result = subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True, text=True)
    return time.perf_counter() - start, result.stdout


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--peer", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.peer:
        train_in_pytorch(args.data, args.epochs)
        return
    ours, theirs = [], []
    for _ in range(args.repeats):
        with tempfile.TemporaryDirectory() as folder:
            run = Path(folder, "run")
            options = [
                "--data",
                args.data,
                "-o",
                run,
                "--epochs",
                args.epochs,
                "--lr",
                2e-3,
                "--keep",
                "last",
            ]
            seconds, _ = timed("-m", "netc", "train", "zoo:lenet5", *options)
            ours.append(
                (seconds, json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])["val_accuracy"])
            )
        seconds, accuracy = timed(__file__, args.data, "--epochs", args.epochs, "--peer")
        theirs.append((seconds, float(accuracy)))
    for name, runs in (("netc", ours), ("PyTorch", theirs)):
        print(f"{name:8} {min(runs)[0]:6.1f} s   test accuracy {min(runs)[1]:.2%}")
    print(f"ratio    {min(theirs)[0] / min(ours)[0]:6.2f}")


if __name__ == "__main__":
    main()
