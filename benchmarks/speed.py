"""Times training steps and inference in netc and in its peers, and prints Markdown tables.

    python benchmarks/speed.py train|infer|train-other|infer-other [--only NET...] [--with NAME...]

Each contender has a process of its own, with the same cores. They take turns for several rounds, so that a
noisy spell hits all alike. A contender's time is the best of its rounds' medians.
"""

import argparse
import multiprocessing
import os
import resource
import statistics
import sys
import time
import warnings

from contenders import CONTENDERS

_OTHERS = [("mobile", 16), ("audio", 32), ("encoder", 32), ("two_convs", 100), ("small_vgg", 12)]
_OTHERS += [("wide_mlp", 200), ("long_gru", 24)]
SUITES = {
    "train": [
        *[("vgg16", 4), ("resnet18", 8), ("googlenet", 8), ("resnet20", 64), ("lenet5", 64)],
        *[("mlp", 64), ("rnn", 64), ("gru", 64), ("lstm", 64)],
    ],
    "infer": [
        *[(name, batch) for name in ("vgg16", "resnet18", "resnet50") for batch in (1, 8)],
        *[("googlenet", 8), ("lenet5", 256), ("rnn", 256), ("lstm", 256)],
    ],
    "train-other": _OTHERS,
    "infer-other": _OTHERS,
}


def serve(pipe, task, contender, name, batch, threads):
    warnings.simplefilter("ignore")
    sys.stdout = sys.stderr
    start = time.perf_counter()
    try:
        run = CONTENDERS[task][contender](name, batch, threads)
        run()
    except (ImportError, NotImplementedError) as error:
        print(f"{contender} cannot run {name}: {error!r}")
        return pipe.send(None)
    pipe.send(time.perf_counter() - start)
    while seconds := pipe.recv():
        times = []
        while len(times) < 2 or sum(times) < seconds:
            start = time.perf_counter()
            run()
            times.append(time.perf_counter() - start)
        pipe.send(1000 * statistics.median_low(times))
    return pipe.send(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)


def compete(task, contenders, name, batch, options):
    """By contender: milliseconds, seconds to the first result, and peak megabytes."""
    pipes, first = {}, {}
    for contender in contenders:
        pipe, far_end = multiprocessing.Pipe()
        arguments = (far_end, task, contender, name, batch, options.threads)
        multiprocessing.get_context("spawn").Process(target=serve, args=arguments).start()
        far_end.close()
        if (seconds := pipe.recv()) is not None:
            pipes[contender], first[contender] = pipe, seconds
    best = dict.fromkeys(pipes, float("inf"))
    for turn in range(options.rounds):
        for contender, pipe in pipes.items():
            # One that is far behind after two rounds stays behind.
            if turn < 2 or contender.startswith("netc") or best[contender] < 2 * min(peers_of(best).values()):
                time.sleep(0.05)
                pipe.send(options.seconds)
                best[contender] = min(best[contender], pipe.recv())
    for pipe in pipes.values():
        pipe.send(0)
    return best, first, {contender: pipe.recv() for contender, pipe in pipes.items()}


def peers_of(times):
    return {contender: ms for contender, ms in times.items() if not contender.startswith("netc")}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("--only", nargs="+", metavar="NET")
    parser.add_argument("--with", dest="contenders", nargs="+", metavar="NAME", help="default: all")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.3, help="of each turn")
    options = parser.parse_args()
    # Every library sizes its pool by the cores that it may use.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.threads])
    task = options.suite.removesuffix("-other")
    contenders = options.contenders or list(CONTENDERS[task])
    ours = [contender for contender in contenders if contender.startswith("netc")]
    print(
        "| net, batch |",
        *[f"{c} ms |" for c in contenders],
        *[f"peer / {c} |" for c in ours],
        "first s | MB, netc / peer |",
    )
    print("|---" * (3 + len(contenders) + len(ours)) + "|")
    ratios = {contender: [] for contender in ours}
    for name, batch in SUITES[options.suite]:
        if options.only and name not in options.only:
            continue
        times, first, memory = compete(task, contenders, name, batch, options)
        peers = peers_of(times)
        cells = [f"{float(f'{times[c]:.3g}'):g}" if c in times else "" for c in contenders]
        for contender in ours:
            ratios[contender].append(min(peers.values()) / times[contender])
            cells.append(f"**{ratios[contender][-1]:.2f}**")
        cells += [f"{first[ours[0]]:.1f}", f"{memory[ours[0]]:.0f} / {min(memory[c] for c in peers):.0f}"]
        print(f"| {name}, {batch} |", *[f"{cell} |" for cell in cells], flush=True)
    means = [f"**{statistics.geometric_mean(ratios[c]):.2f}** |" for c in ours]
    print("| geometric mean |" + " |" * len(contenders), *means, "| |")


if __name__ == "__main__":
    main()
