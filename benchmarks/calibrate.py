"""Measures the cost model's constants on this machine, and prints them beside those of the named processors.

    python benchmarks/calibrate.py [--rounds 3]

Each is the time of a small graph on one thread, less what other constants explain, by the median round. The
`Processor` that it prints can stand in compiler/targets/cpu/costs.py. It covers the constants of single
operators and of threads; those of whole methods were fitted to the autotuner's times.
"""

import argparse

import numpy as np

from netc.compiler.passes.constant_folding import array
from netc.compiler.targets.cpu.costs import AVX2, AVX512
from netc.runtime.backend.autotuner import median_time
from netc.runtime.backend.resources import core_count, has_avx512
from netc.runtime.backend.session import Settings, graph_session
from netc.runtime.backend.workers import Workers
from netc.spec.ir.graph import Graph
from netc.spec.ir.primitives.elementwise import unary
from netc.spec.ir.primitives.indexing import Gather
from netc.spec.ir.primitives.leaves import Input
from netc.spec.ir.primitives.movement import reshape, transpose
from netc.spec.ir.primitives.products import matmul

SECONDS = 0.05
# Floats that stay in a core's own cache, and floats that stay in none.
CACHED, UNCACHED = 2**15, 2**23


def nanoseconds(run):
    return 1e9 * median_time(run, SECONDS)


def chain_time(step, shapes, length):
    inputs = {f"x{i}": Input(f"x{i}", "float32", shape)() for i, shape in enumerate(shapes)}
    y, *others = inputs.values()
    for _ in range(length):
        y = step(y, *others)
    session = graph_session(Graph("chain", inputs, {"y": y}), {}, Settings())
    arrays = {name: np.full(x.shape, 1 / x.shape[0], np.float32) for name, x in inputs.items()}
    return nanoseconds(lambda: session.run(arrays))


def each(step, *shapes, length=20):
    """The time of one more step in a chain, which leaves out the call and its outputs."""
    return (chain_time(step, shapes, 2 * length) - chain_time(step, shapes, length)) / length


def by_size(step, node):
    """For each float, in the cache and beyond it. The tensors are [8, 64, positions]."""
    lengths = {CACHED: 20, UNCACHED: 2}
    return tuple((each(step, (8, 64, size // 512), length=n) - node) / size for size, n in lengths.items())


def absolute(x):
    return unary("Abs", x)


def converted(x):
    # The second operator keeps ONNX Runtime from merging the transposes of a chain.
    return absolute(reshape(transpose(reshape(x, (512, x.shape[2])), (1, 0)), x.shape))


def operators():
    node = each(absolute, (4,), length=200)
    swept = by_size(absolute, node)
    rows = array(np.random.default_rng(0).permutation(CACHED // 16))
    gather = each(lambda x: Gather(0)(x, rows), (CACHED // 16, 16))
    matrix = array(np.full((256, 256), 1 / 256))
    packed_product = each(lambda x: matmul(x, matrix), (192, 256))
    packing = each(matmul, (12, 256), (256, 256)) - each(lambda x: matmul(x, matrix), (12, 256))
    return {
        "node": node,
        "multiply_add": (packed_product - node) / (192 * 256 * 256),
        "gathered_row": (gather - node - CACHED * swept[0]) / rows.shape[0],
        "swept": swept,
        "converted": tuple(np.subtract(by_size(converted, 4 * node), swept)),
        "packed": packing / (256 * 256),
        "call": chain_time(absolute, [(4,)], 1) - node,
    }


def threads():
    count, stages = core_count(), 20
    workers, jobs = Workers(count), [lambda: None] * count
    handover = nanoseconds(lambda: workers.run(jobs))
    staged = nanoseconds(lambda: workers.run(*[jobs] * (stages + 1)))
    return {"handover": handover / (count - 1), "all_gather": (staged - handover) / stages / count}


def shown(value):
    return f"({', '.join(map(shown, value))})" if np.ndim(value) else f"{float(f'{value:.2g}'):g}"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rounds", type=int, default=3)
    rounds = [
        operators() | (threads() if core_count() > 1 else {}) for _ in range(parser.parse_args().rounds)
    ]
    measured = {name: np.median([each[name] for each in rounds], 0) for name in rounds[0]}
    print("| Constant, ns | This machine | AVX2 | AVX512 |\n|---|--:|--:|--:|")
    for name, value in measured.items():
        print(
            f"| `{name}` |", *[f"{shown(x)} |" for x in (value, getattr(AVX2, name), getattr(AVX512, name))]
        )
    fields = ", ".join(f"{name}={shown(value)}" for name, value in measured.items())
    print(f"\nProcessor(lanes={16 if has_avx512() else 8}, {fields})")


if __name__ == "__main__":
    main()
