"""Runs a net on one set of sequences, padded in several ways and one by one."""

import numpy as np
from graph_runs import Model, assert_close, model_bytes, normal, random_weights

from netc.compiler import pipeline
from netc.spec.ir import dims


def sequences(net, lengths, rng):
    """One list of arrays for each input and target, as it would be given for each example alone."""
    found = {}
    for name, x in (net.inputs | net.targets).items():
        high = min([2, *[r.high for r in net.ranges if r.name == name and isinstance(r.high, int)]])
        shapes = [[dims.evaluate(size, {"N": 1, "T": n, "S": 3}) for size in x.shape] for n in lengths]
        found[name] = [
            normal(rng, s) if x.dtype == "float32" else rng.integers(0, high + 1, s) for s in shapes
        ]
        if any(r.name == name and r.role == "probability" for r in net.ranges):
            found[name] = [np.abs(np.tanh(array)) for array in found[name]]
    return found | {"lengths": [np.array([n]) for n in lengths]}


def batch(net, examples, steps, rng, scale=1.0):
    """The examples in arrays of this many steps, with random numbers of this scale in the padding."""
    arrays = {}
    for name, x in (net.inputs | net.targets).items():
        parts = examples[name]
        shape = [dims.evaluate(size, {"N": len(parts), "T": steps, "S": 3}) for size in x.shape]
        if x.dtype == "float32":
            arrays[name] = np.float32(scale) * np.tanh(normal(rng, shape))
        else:
            arrays[name] = rng.integers(0, 2, shape).astype(x.dtype)
        for row, part in enumerate(parts):
            arrays[name][(slice(row, row + 1), *map(slice, part.shape[1:]))] = part
    return arrays


def within(array, shape):
    return array[tuple(map(slice, shape))]


def check_outputs(net, lengths, target="portable", seed=0):
    """Each sequence of a padded batch gets the outputs that it gets alone, whatever the padding holds."""
    rng = np.random.default_rng(seed)
    model = Model(model_bytes(pipeline.inference_graph(net, target), random_weights(net)))
    examples = sequences(net, lengths, rng)
    alone = [model({name: parts[i] for name, parts in examples.items()}) for i in range(len(lengths))]
    for steps in (max(lengths), max(lengths) + 3):
        found = model(batch(net, examples, steps, rng))
        assert_close(model(batch(net, examples, steps, rng, 3e38)), found, 0, "other padding")
        for row, expected in enumerate(alone):
            own = {name: within(y[row : row + 1], expected[name].shape) for name, y in found.items()}
            assert_close(own, expected, 2e-4, f"example {row} in {steps} steps")


def check_training(net, lengths, target="portable", seed=0):
    """The loss, the gradients and the next running statistics do not depend on the padding. Gives them."""
    rng = np.random.default_rng(seed)
    model = Model(model_bytes(pipeline.gradient_graph(net, target=target), {}))
    examples, given = sequences(net, lengths, rng), random_weights(net) | {"seed": np.array(5)}
    first, *others = [
        model(batch(net, examples, max(lengths) + extra, rng, scale) | given)
        for extra, scale in ((0, 0), (1, 1), (4, 3e38))
    ]
    assert all(np.isfinite(array).all() for array in first.values())
    for found in others:
        assert_close(found, first, 3e-4, "other padding")
    return first
