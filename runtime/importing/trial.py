"""Runs an imported net and its original on the same random inputs, and refuses the net if they differ."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from netc.compiler import pipeline
from netc.compiler.importer.decompile import Changes, Colors
from netc.compiler.importer.onnx_file.model import OnnxModel, read_model
from netc.runtime.importing.samples import Arrays, sample_pairs
from netc.runtime.importing.staged import run_staged
from netc.spec.ir.net import CheckedNet, Range
from netc.spec.support.errors import NetcError
from netc.spec.support.files import scratch_folder
from netc.spec.support.options import setting

TOLERANCE = 1e-4
# For each run, its outputs.
Results = list[list[np.ndarray]]


@dataclass
class Original:
    """The file, made to take and give what the imported net does."""

    model: OnnxModel
    changes: Changes
    colors: Colors | None
    # Those that its metadata states.
    ranges: Sequence[Range]

    def run(self, samples: Sequence[Arrays]) -> Results:
        results = self._run([self._feed(sample) for sample in samples])
        for outputs in results:
            for index in self.changes.turned_outputs:
                outputs[index] = outputs[index].transpose(0, 3, 1, 2)
        return results

    def _feed(self, sample: Arrays) -> Arrays:
        feed = {}
        for index, (declared, array) in enumerate(zip(self.model.graph.inputs, sample.values(), strict=True)):
            if self.colors and index in self.changes.normalized:
                mean, std = (np.array(side, np.float32).reshape(-1, 1, 1) for side in self.colors)
                array = (array - mean) / std
            if index in self.changes.turned_inputs:
                array = array.transpose(0, 2, 3, 1)
            feed[declared.name] = np.asarray(array, declared.dtype, order="C")
        return feed

    def _run(self, feeds: Sequence[Arrays]) -> Results:
        if not self.changes.freed_batch:
            return run_staged(self.model, feeds)
        # A file may declare any batch, and yet take only one example.
        if any(declared.shape and declared.shape[0] != 1 for declared in self.model.graph.inputs):
            with suppress(NetcError):
                return run_staged(self.model, feeds)
        batches = [
            [{name: x[i : i + 1] for name, x in feed.items()} for i in range(len(next(iter(feed.values()))))]
            for feed in feeds
        ]
        each = iter(run_staged(self.model, [example for batch in batches for example in batch]))
        grouped = [[next(each) for _ in batch] for batch in batches]
        return [[np.concatenate(parts) for parts in zip(*group, strict=True)] for group in grouped]


def largest_difference(original: Original, net: CheckedNet, weights: Mapping[str, np.ndarray]) -> float:
    """As a share of each output's largest value, where that is above 1."""
    with scratch_folder() as folder, ThreadPoolExecutor(1) as meanwhile:
        written = meanwhile.submit(_write, net, weights, folder / "imported.onnx")
        samples, expected = _expected(original, net)
        results = run_staged(written.result(), samples)
    return max(
        _difference(f"cannot import {original.model.path}: the imported net's `{name}`", a, b)
        for wanted, got in zip(expected, results, strict=True)
        for name, a, b in zip(net.outputs, wanted, got, strict=True)
    )


def _write(net: CheckedNet, weights: Mapping[str, np.ndarray], path: Path) -> OnnxModel:
    from netc.compiler.onnx.files import write_model

    write_model(pipeline.inference_graph(net), weights, path)
    return read_model(path)


def _expected(original: Original, net: CheckedNet) -> tuple[list[Arrays], Results]:
    """The first samples that both can take, and what the original makes of them."""
    path = original.model.path
    refusal = NetcError(f"cannot import {path}: none of the sizes that were tried fits it")
    for samples in sample_pairs(net, original.ranges):
        # The file has no other size to try, so one batch with an example from each run will do.
        if original.changes.freed_batch and len(net.symbols) == 1:
            samples = [{name: np.concatenate([each[name][:1] for each in samples]) for name in net.inputs}]
        try:
            expected = original.run(samples)
        except NetcError as error:
            refusal = error
            continue
        if not any(np.isfinite(array).any() for outputs in expected for array in outputs):
            raise NetcError(f"{path} gives no finite numbers, so its weights are probably damaged")
        return samples, expected
    if sizes := " ".join(setting(name) for name in net.symbols if name != net.batch):
        raise NetcError(refusal.message, f"if the model works only at some sizes, fix them: {sizes}")
    raise refusal


def _difference(subject: str, expected: np.ndarray, got: np.ndarray) -> float:
    if expected.shape not in (got.shape, (*got.shape, 1, 1)):
        raise NetcError(f"{subject} is {list(got.shape)}, and the original's is {list(expected.shape)}")
    with np.errstate(all="ignore"):
        a, b = expected.reshape(got.shape).astype(np.float64), got.astype(np.float64)
    finite = np.isfinite(a)
    if not np.isfinite(b[finite]).all():
        raise NetcError(f"{subject} is not finite where the original's is")
    difference, scale = (float(np.abs(x).max(initial=0)) for x in (a[finite] - b[finite], a[finite]))
    # Small outputs, such as the probabilities of many classes, must also agree in their leading digits.
    if difference > min(TOLERANCE * max(1, scale), 1e-2 * scale + 1e-7):
        raise NetcError(
            f"{subject} differs from the original's by {difference:.2g}, where values reach {scale:.2g}"
        )
    return difference / max(1, scale)
