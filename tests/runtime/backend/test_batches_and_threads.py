"""Inference gives the same results at any batch size and on any number of threads."""

import hypothesis
import numpy as np
from generated_nets import nets
from graph_runs import always_splitting, assert_close, normal, random_weights, real_shape, seeded

from netc.compiler.parallel.data_parallel import outputs_split
from netc.runtime.backend.engine import Engine
from netc.runtime.backend.executor import Executor
from netc.spec.loader import load_text

EXAMPLES = 7


def in_batches(executor, arrays, batch):
    starts = range(0, len(next(iter(arrays.values()))), batch)
    return [executor.run({name: x[start : start + batch] for name, x in arrays.items()}) for start in starts]


def check_outputs(net, arrays):
    weights = random_weights(net)
    expected = Executor(net, weights, Engine(threads=1, target="portable")).run(arrays)
    for threads in (1, 3):
        executor = Executor(net, weights, Engine(threads=threads))
        for batch in (EXAMPLES, 3, 1):
            parts = in_batches(executor, arrays, batch)
            found = {name: np.concatenate([part[name] for part in parts]) for name in expected}
            assert_close(found, expected, 1e-4, f"batch {batch} on {threads} threads")


@seeded(25)
@hypothesis.given(nets())
def test_generated_nets_give_the_same_outputs(generated):
    net = load_text(generated.text, {name: size for name, size in generated.fixed.items() if name != "N"})
    hypothesis.assume(outputs_split(net))
    sizes, random, arrays = generated.sizes[-1] | {"N": EXAMPLES}, np.random.default_rng(0), {}
    for name, x in net.inputs.items():
        shape, (low, high) = real_shape(x, sizes), (1, sizes["T"]) if name == "lengths" else (0, 3)
        arrays[name] = (
            normal(random, shape) if x.dtype == "float32" else random.integers(low, high + 1, shape)
        )
    with always_splitting():
        check_outputs(net, arrays)


def test_a_net_whose_methods_change_with_the_batch_gives_the_same_outputs():
    layers = "for n in [32, 64] { conv(n, 3, pad = 1) -> batchnorm -> relu -> maxpool(2) }"
    net = load_text(f"net n {{ input x: [N, 16, 40, 40] output y = x -> {layers} -> flatten -> dense(5) }}")
    check_outputs(net, {"x": normal(np.random.default_rng(0), (EXAMPLES, 16, 40, 40))})
