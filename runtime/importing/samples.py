"""Random inputs for the trial of an imported net, in sizes that it can take."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from netc.compiler.importer import limits
from netc.spec.diagnostics.diagnostic import SpecError
from netc.spec.ir import dims
from netc.spec.ir.net import CheckedNet, Range

# The lengths of symbolic sizes in the two runs. Later pairs are for nets that the first does not fit.
_SEQUENCES = ((7, 12), (64, 96), (512, 640), (16_000, 20_000), (2, 3))
_IMAGES = ((32, 64), (96, 128), (224, 256), (384, 448), (8, 16))

Arrays = dict[str, np.ndarray]


def sample_pairs(net: CheckedNet, stated: Sequence[Range]) -> Iterator[list[Arrays]]:
    """The inputs of two runs, for each pair of sizes that fits. `stated` are the file's own ranges."""
    shapes = {y.shape for step in net.root.walk() for y in step.outputs}
    shapes |= {x.shape for x in net.inputs.values()}
    only_batch = set(net.symbols) <= {net.batch, "N"}
    for attempt in range(1 if only_batch else len(_IMAGES)):
        pair = [_sizes(net, attempt, run) for run in range(2)]
        if max(dims.evaluate(dims.product(shape), pair[1]) for shape in shapes) > limits.ELEMENTS:
            if attempt == 0:
                raise limits.past_limit("the size of a tensor", limits.ELEMENTS)
        elif only_batch or all(_fits(net, sizes) for sizes in pair):
            yield [_sample(net, [*net.ranges, *stated], sizes, run) for run, sizes in enumerate(pair)]


def _sizes(net: CheckedNet, attempt: int, run: int) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for x in net.inputs.values():
        for name, factor in filter(None, map(dims.multiple_of_symbol, x.shape)):
            lengths, spacing = (_IMAGES, 32) if x.rank > 3 else (_SEQUENCES, 1)
            # In the second run no two sizes are equal, which could hide a mistake.
            others = len(sizes.keys() - {net.batch, "N"})
            length = 0 if name in (net.batch, "N") else lengths[attempt][run] + run * others * spacing
            sizes.setdefault(name, max(1 + run, length // factor))
    return sizes


def _fits(net: CheckedNet, sizes: Mapping[str, int]) -> bool:
    try:
        net.with_sizes(sizes)
    except SpecError:
        return False
    return True


def _sample(net: CheckedNet, ranges: Sequence[Range], sizes: Mapping[str, int], run: int) -> Arrays:
    """The first run has floats in 0..1, which suit a logarithm too. Integers stay in their ranges."""
    random = np.random.default_rng(run)
    arrays = {}
    for name, x in net.inputs.items():
        shape = [dims.evaluate(size, sizes) for size in x.shape]
        own = [each for each in ranges if each.name == name and dims.names(each.high) <= set(sizes)]
        array: np.ndarray
        if x.dtype == "float32":
            array = (random.standard_normal if run else random.random)(shape, dtype=np.float32)
        elif own:
            low = max(0, *[allowed.low for allowed in own])
            high = min(dims.evaluate(allowed.high, sizes) for allowed in own)
            array = random.integers(low, max(low, high) + 1, shape)
        else:
            # A mask, most likely, and one that hides everything would mean nothing.
            array = np.asarray(random.random(shape) < 0.8)
            np.atleast_1d(array)[..., 0] = True
        arrays[name] = np.asarray(array, x.dtype)
    return arrays
