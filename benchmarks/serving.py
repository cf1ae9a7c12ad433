"""Measures the memory of one Model that serves 30 input shapes, and times `netc run` on one photo.

    python benchmarks/serving.py memory [NET...] [--visits 2]
    python benchmarks/serving.py photo [NET...] [--repeats 3]

Memory is what the process holds above what it held before the model's first run. "One shape" is the same for
a model of the portable target that has run only the largest batch. `photo` times whole processes.
"""

import argparse
import itertools
import multiprocessing
import resource
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from startup import measure

BATCHES = (1, 4, 8)
SIDES = range(80, 225, 16)
LENGTHS = range(11, 129, 13)
NETS = {
    "memory": ["resnet18", "resnet50", "mobilenet_v2", "minilm"],
    "photo": ["vgg16", "resnet50", "vit_small"],
}


def batch_of(net, batch, size):
    random = np.random.default_rng(0)
    if "tokens" in net.inputs:
        return {
            "tokens": random.integers(1000, size=(batch, LENGTHS[size])),
            "lengths": [LENGTHS[size]] * batch,
        }
    return {"image": random.random((batch, 3, SIDES[size], SIDES[size]), np.float32)}


def megabytes(name, shapes, target):
    """Of the weights, of the model at the end, and of the model at its peak."""
    import psutil

    import netc
    import netc.compiler.onnx.files
    import netc.runtime.backend.executor

    net = netc.load(f"zoo:{name}")
    model, process = net.compile(target=target), psutil.Process()
    before = process.memory_info().rss
    for batch, size in shapes:
        model.run(batch_of(net, batch, size))
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    weights = 4 * sum(map(np.prod, net.weight_shapes.values()))
    return weights / 1e6, (process.memory_info().rss - before) / 1e6, (peak - before) / 1e6


def in_own_process(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(megabytes, *arguments).result()


def memory(names, visits):
    shapes = [(batch, size) for size, batch in itertools.product(range(len(SIDES)), BATCHES)]
    print("| Net | Weights, MB | One shape | 30 shapes | Their peak |\n|---|--:|--:|--:|--:|")
    for name in names:
        _, one, _ = in_own_process(name, shapes[-1:] * 2, "portable")
        weights, held, peak = in_own_process(name, shapes * visits, None)
        print(f"| {name} | {weights:.0f} | {one:.0f} | {held:.0f} | {peak:.0f} |", flush=True)


def photo(names, repeats):
    from PIL import Image

    print("| Net | The spec, s | Its portable file, s | Peak MB, spec / file |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        picture, weights, file = (f"{folder}/{name}" for name in ("a.jpg", "a.safetensors", "a.onnx"))
        Image.effect_mandelbrot((500, 375), (-2, -1, 1, 1), 100).convert("RGB").save(picture)
        for name in names:
            measure(["-m", "netc", "init", f"zoo:{name}", "-o", weights])
            spec = [f"zoo:{name}", "--weights", weights]
            measure(["-m", "netc", "compile", *spec, "-o", file])
            runs = [
                [measure(["-m", "netc", "run", *model[:1], picture, *model[1:]]) for model in (spec, [file])]
                for _ in range(repeats)
            ]
            (ours, our_peak), (theirs, peak) = (
                map(statistics.median, zip(*each, strict=True)) for each in zip(*runs, strict=True)
            )
            print(f"| {name} | {ours:.2f} | {theirs:.2f} | {our_peak:.0f} / {peak:.0f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=NETS)
    parser.add_argument("nets", nargs="*", metavar="NET", help="of the zoo")
    parser.add_argument("--visits", type=int, default=2, help="to each shape")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if options.what == "memory":
        memory(options.nets or NETS["memory"], options.visits)
    else:
        photo(options.nets or NETS["photo"], options.repeats)


if __name__ == "__main__":
    main()
