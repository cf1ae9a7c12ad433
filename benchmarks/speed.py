"""Times training steps and inference in netc and in its peers, and prints Markdown tables.

    python benchmarks/speed.py train-modern --quick --only mobilenet_v2 tagger
    python benchmarks/speed.py infer-modern --only vit_small:8 --with netc openvino --rounds 7

Each contender has a process of its own, with the same cores. They take turns for several rounds, so that a
noisy spell hits all alike. A contender's time is that of its median round. "First" is the time from the start
of its process to its first result. Beside netc's, that and the peak memory are the least of any peer's.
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

_MODERN = ["mobilenet_v2", "mobilenet_v3", "efficientnet_b0", "densenet121", "resnet50", "convnext_tiny"]
_MODERN += ["vit_small", "minilm", "unet"]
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
    "train-modern": [*[(name, 8) for name in _MODERN], ("tagger", 32)],
    "infer-modern": [(name, batch) for name in (*_MODERN, "tagger") for batch in (1, 8)],
    "train-other": _OTHERS,
    "infer-other": _OTHERS,
}
# The contenders that start within seconds, and mostly include the fastest peer.
_QUICK = {"train": ["netc", "eager", "channels-last"], "infer": ["netc", "export", "openvino"]}


def serve(pipe, task, contender, name, batch, threads):
    warnings.simplefilter("ignore")
    sys.stdout = sys.stderr
    try:
        runs = CONTENDERS[task][contender](name, batch, threads)
        runs[0]()
    except (ImportError, NotImplementedError) as error:
        print(f"{contender} cannot run {name}: {error!r}")
        return pipe.send(False)
    pipe.send(True)
    for run in runs:
        run()
    pipe.send(True)
    while seconds := pipe.recv():
        times = []
        while sum(times) < seconds:
            start = time.perf_counter()
            for run in runs:
                run()
            times.append(time.perf_counter() - start)
        pipe.send(1000 * statistics.median_low(times) / len(runs))
    return pipe.send(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)


def compete(task, contenders, name, batch, options):
    """By contender: milliseconds for a batch, seconds to the first result, and peak megabytes."""
    pipes, first = {}, {}
    for contender in contenders:
        pipe, far_end = multiprocessing.Pipe()
        arguments, start = (far_end, task, contender, name, batch, options.threads), time.perf_counter()
        multiprocessing.get_context("spawn").Process(target=serve, args=arguments).start()
        far_end.close()
        if pipe.recv():
            pipes[contender], first[contender] = pipe, time.perf_counter() - start
            # It has warmed up.
            pipe.recv()
    rounds = {contender: [] for contender in pipes}
    for turn in range(options.rounds):
        for contender, pipe in pipes.items():
            if turn < 2 or not is_far_behind(contender, rounds):
                time.sleep(0.05)
                pipe.send(options.seconds)
                rounds[contender].append(pipe.recv())
    for pipe in pipes.values():
        pipe.send(0)
    times = {contender: statistics.median(each) for contender, each in rounds.items()}
    return times, first, {contender: pipe.recv() for contender, pipe in pipes.items()}


def is_far_behind(contender, rounds):
    """Whether it is a peer that cannot be the fastest any more."""
    peers = peers_of(rounds)
    return contender in peers and min(peers[contender]) > 2 * min(map(statistics.median, peers.values()))


def peers_of(figures):
    return {contender: each for contender, each in figures.items() if not contender.startswith("netc")}


def least_of_peers(figures):
    return min(peers_of(figures).values(), default=float("nan"))


def parse_options():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("--only", nargs="+", metavar="NET[:BATCH]")
    parser.add_argument("--with", dest="contenders", nargs="+", metavar="NAME", help="default: all")
    parser.add_argument("--quick", action="store_true", help="netc and the two likeliest peers")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.3, help="of each turn, which is at least one run")
    options = parser.parse_args()
    options.task = task = options.suite.partition("-")[0]
    options.contenders = options.contenders or (_QUICK[task] if options.quick else list(CONTENDERS[task]))
    if not {"netc"} <= set(options.contenders) <= set(CONTENDERS[task]):
        parser.error(f"--with takes netc, and any of {', '.join(CONTENDERS[task])}")
    cases = {f"{name}:{batch}": (name, batch) for name, batch in SUITES[options.suite]}
    if unknown := set(options.only or ()) - {*cases, *[name for name, _ in cases.values()]}:
        parser.error(f"{options.suite} has no {', '.join(unknown)}; it has {' '.join(cases)}")
    options.cases = [
        case for key, case in cases.items() if not options.only or {key, case[0]} & {*options.only}
    ]
    return options


def main():
    options = parse_options()
    # Every library sizes its pool by the cores that it may use.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.threads])
    contenders = options.contenders
    ours = [contender for contender in contenders if contender.startswith("netc")]
    print(
        "| net, batch |",
        *[f"{c} ms |" for c in contenders],
        *[f"peer / {c} |" for c in ours],
        "first s, netc / peer | MB, netc / peer |",
    )
    print("|---" * (3 + len(contenders) + len(ours)) + "|")
    ratios = {contender: [] for contender in ours}
    for name, batch in options.cases:
        times, first, memory = compete(options.task, contenders, name, batch, options)
        cells = [f"{float(f'{times[c]:.3g}'):g}" if c in times else "" for c in contenders]
        for contender in ours:
            ratios[contender].append(least_of_peers(times) / times[contender])
            cells.append(f"**{ratios[contender][-1]:.2f}**")
        cells.append(f"{first[ours[0]]:.1f} / {least_of_peers(first):.1f}")
        cells.append(f"{memory[ours[0]]:.0f} / {least_of_peers(memory):.0f}")
        print(f"| {name}, {batch} |", *[f"{cell} |" for cell in cells], flush=True)
    means = [f"**{statistics.geometric_mean(ratios[c]):.2f}** |" for c in ours]
    print("| geometric mean |" + " |" * len(contenders), *means, "| |")


if __name__ == "__main__":
    main()
