"""Compiles nets every way, runs them on a stock ONNX Runtime, and compares results.

NETC_TEST_PROVIDER=CUDAExecutionProvider runs the same tests on a GPU.
"""

import dataclasses
import os
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

import hypothesis
import numpy as np
import onnx
import onnxruntime
from blocked_kernels import forced

from netc.compiler import pipeline, targets
from netc.compiler.onnx.files import write_model
from netc.compiler.passes.rewrite import fix_sizes
from netc.compiler.targets.cpu.conv.methods import candidates
from netc.compiler.targets.cpu.target import Cpu
from netc.compiler.training import graphs as training
from netc.compiler.training.optimizers import Optimizer
from netc.runtime.backend import executor
from netc.runtime.backend.engine import Engine
from netc.runtime.backend.probe import block_width
from netc.runtime.backend.sizes import Specialiser
from netc.runtime.step import stepper
from netc.spec.ir import dims
from netc.spec.ir.primitives.leaves import Input
from netc.spec.ir.primitives.reductions import total
from netc.spec.ir.primitives.spatial.convolution import Conv, ConvTranspose

PROVIDER = os.environ.get("NETC_TEST_PROVIDER", "CPUExecutionProvider")
TARGETS = tuple(targets.TARGETS)


def seeded(count):
    """Settings for a seeded Hypothesis test. NETC_TEST_NETS and NETC_TEST_SEED draw more nets, or others."""
    settings = hypothesis.settings(
        max_examples=int(os.environ.get("NETC_TEST_NETS", count)),
        deadline=None,
        database=None,
        suppress_health_check=list(hypothesis.HealthCheck),
        # A net is one draw, which cannot shrink.
        phases=[hypothesis.Phase.generate],
    )
    return lambda test: hypothesis.seed(int(os.environ.get("NETC_TEST_SEED", 0)))(settings(test))


def model_bytes(graph, weights):
    with tempfile.TemporaryDirectory() as folder:
        write_model(graph, weights, path := Path(folder, "model.onnx"))
        return path.read_bytes()


class Model:
    """An ONNX model in a session. Calling it takes what it needs from the arrays."""

    def __init__(self, model, optimise=True, provider=PROVIDER):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        if not optimise:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        settings = {"use_tf32": "0"} if provider == "CUDAExecutionProvider" else {}
        self.session = onnxruntime.InferenceSession(model, options, [(provider, settings)], enable_fallback=0)
        assert self.session.get_providers()[0] == provider
        self.inputs = [argument.name for argument in self.session.get_inputs()]
        self.outputs = [argument.name for argument in self.session.get_outputs()]

    def __call__(self, arrays):
        results = self.session.run(None, {name: arrays[name] for name in self.inputs})
        return dict(zip(self.outputs, results, strict=True))


class BlockedModel:
    """A graph with all that can be in the blocked layout, compiled for the sizes that it is given."""

    def __init__(self, net, graph, weights):
        self.net, self.graph, self.weights, self.models = net, graph, weights, {}
        self.inputs, self.outputs = list(graph.inputs), list(graph.outputs)

    def __call__(self, arrays):
        given = {name: arrays[name] for name in self.net.inputs | self.net.targets if name in arrays}
        sizes = Specialiser(self.net).sizes(given)
        if (key := tuple(sizes.items())) not in self.models:
            graph = forced(fix_sizes(self.graph, sizes), block_width())
            self.models[key] = Model(model_bytes(graph, self.weights))
        return self.models[key](arrays)


def graphs(net, graph, choices):
    """Each target's form of the net's graph.

    For each of the `choices`, one more cpu graph computes every convolution by its n-th method.
    """
    sizes, counts = pipeline.tuning_sizes(net, 2), []
    for target in TARGETS:
        yield target, pipeline.lower(graph, target, sizes)

    def timer(choice, conv, method, estimate):
        methods = [candidate for candidate, _ in candidates(conv)]
        counts.append(len(methods))
        return 1e12 if method is None else float(method != methods[choice % len(methods)])

    for done, choice in enumerate(choices):
        if done == 0 or done < max(counts, default=0):
            yield f"cpu, method {choice}", pipeline.lower(graph, Cpu(timer=partial(timer, choice)), sizes)


def _names_read(graph):
    for node in graph.node:
        yield from node.input
        for attribute in node.attribute:
            yield from _names_read(attribute.g)


def every_model(net, weights, wrt=None, frozen=(), choices=range(99)):
    """The checked model of each of `graphs`, optimised and not, by a name that starts with its target.

    They are of the inference graph or, given `wrt`, the gradient graph.
    """
    source = pipeline.forward_graph(net) if wrt is None else training.gradient(net, frozen, wrt)
    models, seen = {}, set()
    for name, graph in graphs(net, source, choices):
        if (model := model_bytes(graph, weights)) not in seen:
            seen.add(model)
            onnx.checker.check_model(model, full_check=True)
            # A plain session would warn of them.
            proto = onnx.load_from_string(model).graph
            assert {tensor.name for tensor in proto.initializer} <= set(_names_read(proto)), (
                "unused initializers"
            )
            models |= {f"{name}, plain": Model(model, False), f"{name}, optimised": Model(model)}
    convolves = any(isinstance(node.op, Conv | ConvTranspose) for node in source.nodes())
    if convolves and PROVIDER == "CPUExecutionProvider" and block_width():
        models["cpu, blocked"] = BlockedModel(net, source, weights)
    return models


@contextmanager
def always_splitting():
    """Makes the engines split every batch that they may, though these nets are too small for it to pay."""
    with (
        mock.patch.object(Cpu, "training_shards", lambda self, _, sizes, n, threads: min(threads, sizes[n])),
        mock.patch.object(Cpu, "inference_chunks", lambda self, _, sizes, n, threads: sizes[n]),
    ):
        yield


def executed(net, arrays):
    """The outputs, from the engine of `netc run`."""
    with always_splitting():
        return executor.Executor(net, arrays, Engine(threads=2)).run(
            {name: arrays[name] for name in net.inputs}
        )


def stepped(net, arrays):
    """What the gradient graph gives for the weights with seed 0, from a step of `netc train`'s engine."""
    with always_splitting():
        engine = stepper.Stepper(net, arrays, Optimizer("momentum"), Engine(threads=2))
        loss = engine.step({name: arrays[name] for name in net.inputs | net.targets}, lr=0)
    state = engine.state()
    found = {
        f"grad.{n}": state.get(f"opt.sum.{n}", 0 * state[n]) for n in net.weights if n not in net.updates
    }
    return {"loss": np.float32(loss)} | found | {f"next.{name}": state[name] for name in net.updates}


def with_cotangents(net):
    """The net with the loss `sum(y * y.cotangent)` over its float outputs added to its own."""
    outputs = {f"{name}.cotangent": y for name, y in net.outputs.items() if y.dtype == "float32"}
    targets = {name: Input(name, y.dtype, y.shape)() for name, y in outputs.items()}
    terms = [total(y * targets[name]) for name, y in outputs.items()] + [net.loss] * (net.loss is not None)
    return dataclasses.replace(net, targets=net.targets | targets, loss=sum(terms[1:], terms[0]))


def float_inputs(net):
    return [name for name, x in net.inputs.items() if x.dtype == "float32"]


def real_shape(value, sizes):
    return tuple(dims.substitute(size, sizes) for size in value.shape)


def normal(rng, shape):
    return np.asarray(rng.standard_normal(shape), np.float32)


def random_weights(net, seed=0):
    """Weights that keep values near 1, with no zeros or ones to hide a fault behind."""
    rng, weights = np.random.default_rng(seed), {}
    for name, value in net.weights.items():
        array = normal(rng, value.shape)
        if name.endswith("running_var"):
            array = np.abs(array) + 0.5
        weights[name] = np.asarray(array / np.sqrt(np.prod(value.shape[1:])), np.float32)
    return weights


def largest(array):
    return float(np.abs(np.asarray(array, np.float64)).max())


def assert_close(found, expected, tolerance, what="", floor=1.0):
    """Each array is within `tolerance` of the expected one's largest value, or of `floor` if that is more."""
    assert set(found) == set(expected), what
    for name, right in expected.items():
        assert np.shape(found[name]) == np.shape(right), f"{what}: {name}"
        error = largest(np.asarray(found[name], np.float64) - right)
        assert error <= tolerance * max(largest(right), floor), f"{what}: {name} is off by {error:.2g}"
