"""Times thirty epochs of a new head on a frozen ResNet-18, in netc and in PyTorch, each as a whole process.

    python benchmarks/transfer.py [--photos 300] [--repeats 2] [--timed-epochs 2]

The photos and weights are random, since only time is measured. PyTorch decodes the photos once, on threads,
and runs the frozen net channels-last and without gradients. Where it does so in each epoch, a few epochs are
timed and the rest extrapolated. Only netc also writes a model, checkpoints and a report.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

EPOCHS = 30
CLASSES = 5


def write_photos(folder, count):
    random = np.random.default_rng(0)
    for number in range(count):
        (place := folder / f"class{number % CLASSES}").mkdir(parents=True, exist_ok=True)
        blurs = Image.fromarray(random.integers(256, size=(30, 40, 3), dtype=np.uint8))
        blurs.resize((400, 300)).save(place / f"{number}.jpg")


def torch_script(folder, cached, epochs):
    """Prints the seconds of its fastest epoch."""
    import torch
    from torch_nets import build

    files = sorted(Path(folder).glob("*/*.jpg"))
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        read = pool.map(
            lambda file: ImageOps.fit(Image.open(file), (224, 224), Image.Resampling.BILINEAR), files
        )
        x = torch.from_numpy(np.stack(list(read))).permute(0, 3, 1, 2)
    labels = torch.tensor([int(file.parent.name[-1]) for file in files])
    frozen = build("resnet18")[:-1].eval().to(memory_format=torch.channels_last)

    @torch.no_grad()
    def features(images):
        # Small batches stay in the processor's cache.
        return torch.cat([frozen(part / 255) for part in images.split(8)])

    x = features(x) if cached else x
    head = torch.nn.Linear(512, CLASSES)
    optimizer, seconds = torch.optim.Adam(head.parameters()), []
    for _ in range(epochs):
        start = time.perf_counter()
        for rows in torch.randperm(len(x)).split(64):
            logits = head(x[rows] if cached else features(x[rows]))
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(logits, labels[rows]).backward()
            optimizer.step()
        seconds.append(time.perf_counter() - start)
    print(min(seconds))


def timed(words, **environment):
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, *map(str, words)],
        cwd=Path(__file__).parent,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        check=True,
    )
    return time.perf_counter() - start, done.stdout


def compete(folder, options):
    photos, weights = folder / "photos", folder / "weights.safetensors"
    write_photos(photos, options.photos)
    timed(["-m", "netc", "init", "zoo:resnet18", "-o", weights], XDG_CACHE_HOME=str(folder))
    train = ["-m", "netc", "train", "zoo:resnet18", "--set", f"classes={CLASSES}", "--weights", weights]
    train += ["--fresh", "fc", "--only", "fc", "--data", photos, "--holdout", 0, "--epochs", EPOCHS]
    train += ["-o", folder / "run", "--overwrite"]

    def in_torch(cached, epochs):
        return timed(["-c", f"import transfer; transfer.torch_script({str(photos)!r}, {cached}, {epochs})"])

    rounds = []
    for _ in range(options.repeats):
        for file in folder.glob("netc/features/*"):
            file.unlink()
        first, again = (timed(train, XDG_CACHE_HOME=str(folder))[0] for _ in range(2))
        rounds.append((first, again, in_torch(True, EPOCHS)[0]))
    whole, epoch = in_torch(False, options.timed_epochs)
    return [*np.min(rounds, 0), whole + (EPOCHS - options.timed_epochs) * float(epoch)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=300)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--timed-epochs", type=int, default=2)
    with tempfile.TemporaryDirectory() as folder:
        seconds = compete(Path(folder), parser.parse_args())
    names = [
        "netc",
        "netc, a second run",
        "PyTorch, features cached by hand",
        "PyTorch, frozen net in each epoch",
    ]
    print("| | Seconds | Times netc |\n|---|---|---|")
    for name, each in zip(names, seconds, strict=True):
        print(f"| {name} | {each:.1f} | {each / seconds[0]:.1f} |")


if __name__ == "__main__":
    main()
