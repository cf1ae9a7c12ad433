"""Runs an imported net and its original on the same random inputs, and refuses the net if they differ."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from netc.compiler import pipeline
from netc.compiler.importer import limits
from netc.compiler.importer.decompile import Decompiled
from netc.compiler.importer.onnx_file.model import OnnxModel, read_model
from netc.runtime.importing.staged import run_staged
from netc.runtime.schema.scaling import Scaling
from netc.spec.diagnostics.diagnostic import SpecError
from netc.spec.ir import dims
from netc.spec.ir.net import CheckedNet, Range
from netc.spec.support.errors import NetcError
from netc.spec.support.files import scratch_folder
from netc.spec.support.options import setting

TOLERANCE = 1e-4
# Lengths to try for symbolic sizes, in two runs. Later pairs are for nets whose kernels need more room.
_SEQUENCES = ((7, 12), (64, 96), (512, 640), (16_000, 20_000), (2, 3))
_IMAGES = ((32, 64), (96, 128), (224, 256), (384, 448), (8, 16))

Arrays = dict[str, np.ndarray]


def largest_difference(
    model: OnnxModel,
    found: Decompiled,
    net: CheckedNet,
    weights: Mapping[str, np.ndarray],
    colors: Scaling | None,
    stated: Sequence[Range],
) -> float:
    """As a share of each output's largest value, if that is above 1. `stated` are the file's own ranges."""
    refusal = NetcError(f"cannot import {model.path}: none of the sizes that were tried fits it")
    for pair in _size_pairs(net):
        feeds = [_feed(net, [*net.ranges, *stated], sizes, run) for run, sizes in enumerate(pair)]
        # The file has no other size to try, so one batch with an example from each run will do.
        if found.freed_batch and len(net.symbols) == 1:
            feeds = [{name: np.concatenate([feed[name][:1] for feed in feeds]) for name in net.inputs}]
        try:
            expected = _original_outputs(
                model, found, [_as_original(model, found, feed, colors) for feed in feeds]
            )
        except NetcError as error:
            refusal = error
            continue
        for arrays in expected:
            for index in found.outputs_last:
                arrays[index] = arrays[index].transpose(0, 3, 1, 2)
        differences = [
            _difference(model, name, a, b)
            for wanted, got in zip(expected, _imported_outputs(net, weights, feeds), strict=True)
            for name, a, b in zip(net.outputs, wanted, got, strict=True)
        ]
        if any(np.isfinite(array).any() for arrays in expected for array in arrays):
            return max(differences)
        refusal = NetcError(f"{model.path} gives no finite numbers, so its weights are probably damaged")
    if sizes := [setting(name) for name in net.symbols if name != net.batch]:
        raise NetcError(
            refusal.message, f"if the model works only at some sizes, fix them: {' '.join(sizes)}"
        )
    raise refusal


def _size_pairs(net: CheckedNet) -> Iterator[list[dict[str, int]]]:
    factors = {
        found[0]: (found[1], x.rank > 3)
        for x in net.inputs.values()
        for size in x.shape
        if (found := dims.multiple_of_symbol(size))
    }
    free = [name for name in factors if name not in (net.batch, "N")]
    for attempt in range(len(_IMAGES) if free else 1):
        pair = []
        for run in range(2):
            sizes = dict.fromkeys(factors, run + 1)
            for index, name in enumerate(free):
                factor, in_image = factors[name]
                # In the second run no two sizes are equal, which could hide a mistake.
                length = (_IMAGES if in_image else _SEQUENCES)[attempt][run] + run * index * (
                    32 if in_image else 1
                )
                sizes[name] = max(1 + run, length // factor)
            pair.append(sizes)
        shapes = {y.shape for step in net.root.walk() for y in step.outputs} | {
            x.shape for x in net.inputs.values()
        }
        if max(dims.evaluate(dims.product(shape), pair[1]) for shape in shapes) > limits.ELEMENTS:
            if not attempt:
                raise limits.past_limit("the size of a tensor", limits.ELEMENTS)
            continue
        try:
            for sizes in pair if free else []:
                net.with_sizes(sizes)
        except SpecError:
            continue
        yield pair


def _feed(net: CheckedNet, all_ranges: Sequence[Range], sizes: Mapping[str, int], run: int) -> Arrays:
    """The first run has floats in 0..1, which suit a logarithm too. Integers stay in their ranges."""
    random = np.random.default_rng(run)
    arrays = {}
    for name, x in net.inputs.items():
        shape = [dims.evaluate(size, sizes) for size in x.shape]
        ranges = [
            allowed
            for allowed in all_ranges
            if allowed.name == name and dims.names(allowed.high) <= set(sizes)
        ]
        array: np.ndarray
        if x.dtype == "float32":
            array = (random.standard_normal if run else random.random)(shape, dtype=np.float32)
        elif ranges:
            low = max(allowed.low for allowed in ranges)
            high = min(dims.evaluate(allowed.high, sizes) for allowed in ranges)
            array = random.integers(max(low, 0), max(low, high, 0) + 1, shape)
        else:
            # A mask, most likely, and one that hides everything would mean nothing.
            array = random.random(shape) < 0.8
            np.atleast_1d(array)[..., 0] = True
        arrays[name] = np.asarray(array, x.dtype)
    return arrays


def _as_original(model: OnnxModel, found: Decompiled, feed: Arrays, colors: Scaling | None) -> Arrays:
    arrays = {}
    for index, (declared, array) in enumerate(zip(model.graph.inputs, feed.values(), strict=True)):
        if colors and index in found.normalized:
            mean, std = (np.array(side, np.float32).reshape(-1, 1, 1) for side in (colors.mean, colors.std))
            array = (array - mean) / std
        if index in found.channels_last:
            array = array.transpose(0, 2, 3, 1)
        arrays[declared.name] = np.asarray(array, declared.dtype, order="C")
    return arrays


def _original_outputs(model: OnnxModel, found: Decompiled, feeds: Sequence[Arrays]) -> list[list[np.ndarray]]:
    if not found.freed_batch:
        return run_staged(model, feeds)
    if any(declared.shape and declared.shape[0] != 1 for declared in model.graph.inputs):
        try:
            return run_staged(model, feeds)
        except NetcError:
            # It declares any batch, and takes only one example.
            pass
    counts = [len(next(iter(feed.values()))) for feed in feeds]
    singles = [
        {name: x[i : i + 1] for name, x in feed.items()}
        for feed, n in zip(feeds, counts, strict=True)
        for i in range(n)
    ]
    each = iter(run_staged(model, singles))
    return [
        [np.concatenate(parts) for parts in zip(*[next(each) for _ in range(n)], strict=True)] for n in counts
    ]


def _imported_outputs(
    net: CheckedNet, weights: Mapping[str, np.ndarray], feeds: Sequence[Arrays]
) -> list[list[np.ndarray]]:
    from netc.compiler.onnx.files import write_model

    with scratch_folder() as folder:
        write_model(pipeline.inference_graph(net), weights, folder / "imported.onnx")
        return run_staged(read_model(folder / "imported.onnx"), feeds)


def _difference(model: OnnxModel, name: str, expected: np.ndarray, got: np.ndarray) -> float:
    def refusal(what: str) -> NetcError:
        return NetcError(f"cannot import {model.path}: the imported net's `{name}` {what}")

    if expected.shape not in (got.shape, (*got.shape, 1, 1)):
        raise refusal(f"is {list(got.shape)}, and the original's is {list(expected.shape)}")
    with np.errstate(all="ignore"):
        a, b = expected.reshape(got.shape).astype(np.float64), got.astype(np.float64)
    finite = np.isfinite(a)
    if not np.isfinite(b[finite]).all():
        raise refusal("is not finite where the original's is")
    difference, scale = (float(np.abs(x).max(initial=0)) for x in (a[finite] - b[finite], a[finite]))
    # Small outputs, such as the probabilities of many classes, must also agree in their leading digits.
    if difference > min(TOLERANCE * max(1, scale), 1e-2 * scale + 1e-7):
        raise refusal(f"differs from the original's by {difference:.2g}, where values reach {scale:.2g}")
    return difference / max(1, scale)
