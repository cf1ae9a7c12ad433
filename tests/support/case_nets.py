"""The net and the inputs for a case of the table in layer_cases."""

import numpy as np
from graph_runs import normal
from layer_cases import SIZES
from torch_layers import torch

from netc.spec.loader import load_text


def build(case, symbolic):
    """The net, and the sets of sizes to run it on."""
    samples = draw_inputs(case, SIZES[0], np.random.default_rng(0))
    made = case.module.eval()(*map(torch.tensor, samples.values()))
    used = {name: size for name, size in SIZES[0].items() if any(name in x for x in case.inputs.values())}
    fixed = {name: size for name, size in used.items() if name in case.fixed or not symbolic}
    net = load_text(case.spec(1 if torch.is_tensor(made) else len(made)), fixed)
    return net, [sizes | fixed for sizes in SIZES[: 1 + symbolic]]


def draw_inputs(case, sizes, rng):
    arrays = {}
    for name, text in case.inputs.items():
        dtype, _, rest = text.partition("[")
        axes, _, span = rest.partition("]")
        shape = [sizes.get(size) or int(size) for size in axes.replace(",", " ").split()]
        if not span:
            arrays[name] = normal(rng, shape)
            continue
        low, high = (sizes.get(end) or float(end) for end in span.strip().split(".."))
        numbers = rng.integers(low, high + 1, shape) if dtype else rng.uniform(low, high, shape)
        arrays[name] = np.asarray(numbers, dtype or "float32")
    return arrays
