"""The importer's passes, in order: translate, change the layout, find layers, free the batch, and write."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from netc.compiler.importer import limits, task
from netc.compiler.importer.batch import with_free_batch
from netc.compiler.importer.graph.constants import Const
from netc.compiler.importer.graph.paths import before_weights
from netc.compiler.importer.graph.terms import (
    Term,
    Unsupported,
    allowance,
    call,
    in_order,
    is_symbolic,
    rewrite,
)
from netc.compiler.importer.inputs import declared_inputs, narrower_sizes, symbols_of, with_sizes
from netc.compiler.importer.layout import channels_first, is_turned
from netc.compiler.importer.names import identifier, unused
from netc.compiler.importer.onnx_file.model import OnnxModel
from netc.compiler.importer.patterns.recognition import with_layers
from netc.compiler.importer.text.net import Net, write_spec
from netc.compiler.importer.translate import SizeError, refuse_unknown_operators, translate
from netc.spec.diagnostics.diagnostic import Problem
from netc.spec.ir.task import Kind, Task
from netc.spec.support.errors import NetcError
from netc.spec.support.options import option, setting
from netc.spec.support.pauses import without_collection

# The mean and the deviation: one number each, or one for each channel.
Colors = tuple[Sequence[float], Sequence[float]]
# PyTorch names an output after the operator that made it.
_MADE_UP_OUTPUT = re.compile(r"[a-z_]+_\d+|linear|getitem")


class Hints(NamedTuple):
    """What the user, or the metadata of one of netc's own files, adds to the graph."""

    # Values for symbolic sizes. Other settings are passed over.
    sizes: Mapping[str, object] = {}
    # For a `normalize` layer on each image.
    colors: Colors | None = None
    kind: Kind | None = None
    task: Task | None = None


@dataclass
class Changes:
    """How the spec's inputs and outputs differ from the file's. Each is known by its place."""

    fixed_sizes: list[str] = field(default_factory=list)
    freed_batch: bool = False
    # Those that have their channels last in the file.
    turned_inputs: list[int] = field(default_factory=list)
    turned_outputs: list[int] = field(default_factory=list)
    normalized: list[int] = field(default_factory=list)


class Decompiled(NamedTuple):
    text: str
    weights: dict[str, Const]
    # The paths of the layers whose width is the setting `classes`.
    heads: list[str]
    # The comments that the text starts with.
    remarks: list[str]
    changes: Changes


@without_collection()
def decompile(model: OnnxModel, hints: Hints) -> Decompiled:
    if model.opset < limits.OLDEST_OPSET:
        raise NetcError(
            f"{model.path} has opset {model.opset}, and netc imports opset {limits.OLDEST_OPSET} and later",
            "convert it with onnx.version_converter",
        )
    refuse_unknown_operators(model)
    tensors = (model.graph.initializers | model.graph.literals).values()
    token = allowance.set([limits.COMPUTED + 4 * sum(math.prod(tensor.shape) for tensor in tensors)])
    try:
        inputs, outputs, changes = _most_general(model, hints.sizes)
        if hints.colors:
            changes.normalized, outputs = _normalized(inputs, outputs, hints.colors)
        net = _net(model, inputs, outputs, changes, hints)
        return Decompiled(*write_spec(net), net.remarks, changes)
    except (Problem, Unsupported) as error:
        raise NetcError(
            f"cannot import {model.path}: the language has no form for a step ({error})"
        ) from error
    finally:
        allowance.reset(token)


def _most_general(model: OnnxModel, given: Mapping[str, object]) -> tuple[list[Term], list[Term], Changes]:
    """The inputs and outputs, with the most general sizes that the model can take."""
    declared = declared_inputs(model)
    sizes = {name: size for name in symbols_of(declared) if type(size := given.get(name)) is int and size > 0}
    declared = with_sizes(declared, sizes)
    errors = []
    for narrower in [{}, *narrower_sizes(declared)]:
        try:
            inputs, outputs, changes = _as_layers(model, with_sizes(declared, narrower))
        except SizeError as error:
            errors.append(error)
            continue
        freed = None if "N" in (*sizes, *symbols_of(inputs)) else with_free_batch(inputs, outputs)
        changes.fixed_sizes, changes.freed_batch = list(sizes), freed is not None
        if freed or narrower != {"N": 1}:
            return *(freed or (inputs, outputs)), changes
    if symbols := symbols_of(declared):
        choices = " ".join(setting(name) for name in symbols[1:] or symbols)
        raise NetcError(errors[0].message, f"if the model works only at some sizes, fix them: {choices}")
    raise errors[0]


def _as_layers(model: OnnxModel, declared: list[Term]) -> tuple[list[Term], list[Term], Changes]:
    outputs = translate(model, declared)
    if any(0 in term.shape for term in in_order(outputs)):
        raise NetcError(f"{model.path} gives an empty tensor or a list, and a net gives only tensors")
    inputs, outputs = channels_first(declared, outputs)
    outputs = with_layers(outputs, model.producer == "netc")
    if any(term.op == "pad" and is_symbolic(term.settings["amount"]) for term in in_order(outputs)):
        raise SizeError(f"cannot import {model.path}: it pads by an amount that depends on a symbolic size")
    changes = Changes(turned_inputs=[index for index, x in enumerate(inputs) if x is not declared[index]])
    for index, y in enumerate(outputs):
        if changes.turned_inputs and is_turned(y):
            changes.turned_outputs.append(index)
            outputs[index] = y.inputs[0]
    return inputs, outputs, changes


def _normalized(inputs: list[Term], outputs: list[Term], colors: Colors) -> tuple[list[int], list[Term]]:
    """The places of the images among the inputs, and the new outputs."""
    images = [x for x in inputs if x.rank == 4 and x.dtype == "float32"]
    if not images:
        raise NetcError(f"{option('normalize')} is for images, and the model takes none")
    for image in images:
        if any(len(side) not in (1, image.shape[1]) for side in colors):
            count = max(map(len, colors))
            raise NetcError(
                f"{option('normalize')} is for {count} channels, and the model takes {image.shape[1]}"
            )
    # With a mean above 1 it takes pixels in 0..255, which the option can give it.
    if any(term.op == "normalize" and 0 < np.max(term.settings["mean"]) < 1 for term in in_order(outputs)):
        raise NetcError("the model normalises its images itself", f"use {option('normalize', 'none')}")
    mean, std = (side[0] if len(side) == 1 else list(side) for side in colors)
    outputs = rewrite(outputs, lambda x, _: call("normalize", x, mean=mean, std=std) if x in images else None)
    return [inputs.index(x) for x in images], outputs


def _net(model: OnnxModel, inputs: list[Term], outputs: list[Term], changes: Changes, hints: Hints) -> Net:
    """Adds the loss, and names what the net takes and gives."""
    declared, stated = [output.name for output in model.graph.outputs], hints.task
    is_loss_known = bool(hints.kind or (stated and stated.loss))
    fixed = before_weights(in_order(outputs))
    trainable = [index for index, y in enumerate(outputs) if y.dtype == "float32" and y not in fixed]
    objective, remarks = None, []
    if trainable:
        index = next((i for i in trainable if stated and declared[i] == stated.output), trainable[0])
        objective = task.objective(outputs[index], stated, hints.kind)
        if objective.output.shape != outputs[index].shape:
            remarks.append("The file's output has two more axes of size 1.")
        if objective.kind == "values" and not is_loss_known:
            remarks.append("The file does not say what its output means. For another task, change the loss.")
        outputs = [*outputs[:index], objective.output, *outputs[index + 1 :]]
    logits = objective.loss.inputs[0] if objective and objective.kind != "values" else None

    input_names: list[str] = [x.settings["name"] for x in inputs]
    taken = [*input_names, *symbols_of(inputs), "classes"]
    named: dict[str, Term] = {}
    for name, y in zip(declared, outputs, strict=True):
        plain = "logits" if y is logits else "probabilities" if y.op in ("softmax", "sigmoid") else "y"
        name = (
            plain
            if _MADE_UP_OUTPUT.fullmatch(name) and model.producer == "pytorch"
            else identifier(name, plain)
        )
        named[unused(name, [*taken, *named])] = y
    target = "label" if logits else "expected"
    if stated and stated.target and is_loss_known:
        target = identifier(stated.target, target)
    turned = [input_names[i] for i in changes.turned_inputs] + [
        list(named)[i] for i in changes.turned_outputs
    ]
    remarks += [f"In the file, `{name}` has its channels last." for name in turned]
    return Net(
        identifier(model.graph.name if model.producer == "netc" else model.path.stem, "model"),
        dict(zip(input_names, inputs, strict=True)),
        named,
        objective.loss if objective else None,
        unused(target, [*taken, *named]),
        logits is not None,
        remarks,
    )
