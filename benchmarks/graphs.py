"""Records the zoo's compiled graphs, to show whether a change to the compiler alters any operator.

    python benchmarks/graphs.py before.json [NET ...] [--zoo FOLDER]
    python benchmarks/graphs.py after.json --against before.json

For each net it takes the files of `netc compile` (inference, `--grad` and `--step`, for every target), and
the graphs that sessions load to run and to train it on one and two threads. It compares each operator's
kind, attributes and inputs, in order, and each session's options; names and stored numbers do not count.
It uses only the documented interface, so it also runs on another version of netc.
"""

import argparse
import contextlib
import io
import json
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import onnxruntime

import netc
from netc.cli import main as command

# Each net's file, and the batch to run it with.
NETS = {
    "lenet5": ("lenet", 64),
    "resnet20": ("resnet", 32),
    "resnet18": ("resnet", 8),
    "resnet50": ("resnet", 2),
    "googlenet": ("googlenet", 2),
    "alexnet": ("alexnet", 4),
    "vgg16": ("vgg", 2),
    "unrolled_rnn": ("sequences", 64),
    "lstm_classifier": ("sequences", 64),
    "gru_classifier": ("sequences", 64),
    "tagger": ("sequences", 16),
    "encoder_decoder": ("sequences", 16),
}
OPTIONS = ("intra_op_num_threads", "enable_mem_reuse", "enable_mem_pattern", "execution_order")


def operators(graph, numbers):
    """One line for each operator. A computed tensor is known by its place, and a stored one by its shape."""
    numbers |= {tensor.name: f"{tensor.data_type}{list(tensor.dims)}" for tensor in graph.initializer}
    numbers |= {value.name: "input" for value in graph.input}
    lines = []
    for place, node in enumerate(graph.node):
        plain = {a.name: str(onnx.helper.get_attribute_value(a)) for a in node.attribute if not a.g.node}
        lines.append(f"{node.op_type} {plain} {[numbers.get(name) for name in node.input]}")
        for attribute in node.attribute:
            lines += operators(attribute.g, numbers)
        numbers |= {name: f"{place}.{i}" for i, name in enumerate(node.output)}
    return lines


def read(path):
    return operators(onnx.load(path, load_external_data=False).graph, {})


def compiled(spec, options):
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):
        assert command(["compile", spec, "-o", f"{folder}/model.onnx", *options]) == 0
        return read(f"{folder}/model.onnx")


def loaded(work):
    """The graphs of all sessions that `work` opens."""
    lines, real = [], onnxruntime.InferenceSession

    def opened(path, options, *others, **named):
        lines.extend([f"Session {[str(getattr(options, name)) for name in OPTIONS]}", *read(path)])
        return real(path, options, *others, **named)

    with mock.patch.object(onnxruntime, "InferenceSession", opened):
        work()
    return lines


def arrays_for(values, batch):
    sizes, random, arrays = {"N": batch, "H": 224, "W": 224}, np.random.default_rng(0), {}
    for name, value in values.items():
        shape = [size if isinstance(size, int) else sizes.get(str(size), 12) for size in value.shape]
        arrays[name] = random.random(shape, np.float32) if value.dtype == "float32" else np.ones(shape, int)
    return arrays


def run(net, batch, threads):
    net.compile(target="cpu", threads=threads).run(arrays_for(net.inputs, batch))


def train(net, batch, threads):
    netc.Trainer(net, optimizer="sgd", threads=threads).step(**arrays_for(net.inputs | net.targets, batch))


def record(spec, batch):
    net, found = netc.load(spec), {}
    sides = [f"--set={size}=224" for x in net.inputs.values() for size in x.shape if str(size) in ("H", "W")]
    for target in ("portable", "cpu", "cuda"):
        for kind in ([], ["--grad"], ["--step"]):
            options = ["--target", target, "--batch", str(batch), *kind]
            found[" ".join(options)] = compiled(spec, options + sides)
    for threads in (1, 2):
        for work, size in ((run, 1), (run, batch), (train, batch)):
            found[f"{work.__name__}, batch {size}, {threads} threads"] = loaded(
                partial(work, net, size, threads)
            )
    return found


def difference(before, after):
    kinds = Counter(line.split()[0] for line in after)
    kinds.subtract(line.split()[0] for line in before)
    changes = ", ".join(f"{count:+} {kind}" for kind, count in sorted(kinds.items()) if count)
    return changes or "the same kinds, with other attributes, inputs or order"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("nets", nargs="*", metavar="NET", default=NETS)
    parser.add_argument("--zoo", type=Path, default=Path(__file__).parents[1] / "zoo")
    parser.add_argument("--against", type=Path)
    args = parser.parse_args()
    graphs = {}
    for name in args.nets:
        file, batch = NETS[name]
        graphs |= {
            f"{name}: {what}": lines for what, lines in record(f"{args.zoo / file}.net:{name}", batch).items()
        }
    args.out.write_text(json.dumps(graphs))
    if args.against is None:
        return 0
    before = json.loads(args.against.read_text())
    changed = [name for name, lines in graphs.items() if lines != before[name]]
    for name in changed:
        print(f"{name}: {difference(before[name], graphs[name])}")
    print(f"{len(graphs) - len(changed)} of {len(graphs)} cases are the same")
    return 1 if changed else 0


if __name__ == "__main__":
    sys.exit(main())
