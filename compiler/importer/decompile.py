"""The importer's passes, in order."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from netc.compiler.importer import limits, task
from netc.compiler.importer.batch import with_free_batch
from netc.compiler.importer.graph.constants import Const
from netc.compiler.importer.graph.paths import before_weights
from netc.compiler.importer.graph.terms import (
    Term,
    Unsupported,
    Uses,
    allowance,
    call,
    in_order,
    is_symbolic,
    rewrite,
)
from netc.compiler.importer.inputs import declared_inputs, narrower_sizes, symbols_of, with_sizes
from netc.compiler.importer.layout import channels_first, is_turned
from netc.compiler.importer.onnx_file.model import OnnxModel
from netc.compiler.importer.patterns import (
    attention,
    movement,
    norms,
    own_files,
    plain_forms,
    spelling,
    weighted,
)
from netc.compiler.importer.patterns.activations import activations
from netc.compiler.importer.text import stored
from netc.compiler.importer.text.cells import extract_cells
from netc.compiler.importer.text.modules import assign_modules, freeze_tables
from netc.compiler.importer.text.names import identifier, unused
from netc.compiler.importer.text.net import Net, write_spec
from netc.compiler.importer.translate import SizeError, refuse_unknown_operators, translate
from netc.spec.diagnostics.diagnostic import Problem
from netc.spec.ir.task import Kind, Task
from netc.spec.support.errors import NetcError
from netc.spec.support.options import option, setting
from netc.spec.support.pauses import without_collection


class Wishes(NamedTuple):
    """What the user, or the metadata of one of netc's own files, adds to the graph."""

    # Values for symbolic sizes. Other settings are passed over.
    sizes: Mapping[str, object] = {}
    # The mean and the deviation for a `normalize` layer on each image.
    colors: tuple[Sequence[float], Sequence[float]] | None = None
    kind: Kind | None = None
    task: Task | None = None


@dataclass
class Decompiled:
    text: str = ""
    weights: dict[str, Const] = field(default_factory=dict)
    # The paths of the layers whose width is the setting `classes`.
    heads: list[str] = field(default_factory=list)
    # The rest says how the spec differs from the file. Inputs and outputs are known by their places.
    fixed_sizes: list[str] = field(default_factory=list)
    freed_batch: bool = False
    channels_last: list[int] = field(default_factory=list)
    outputs_last: list[int] = field(default_factory=list)
    normalized: list[int] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)


@without_collection()
def decompile(model: OnnxModel, wishes: Wishes) -> Decompiled:
    if model.opset < limits.OLDEST_OPSET:
        raise NetcError(
            f"{model.path} has opset {model.opset}, and netc imports opset {limits.OLDEST_OPSET} and later",
            "convert it with onnx.version_converter",
        )
    refuse_unknown_operators(model)
    tensors = (model.graph.initializers | model.graph.literals).values()
    token = allowance.set([limits.COMPUTED + 4 * sum(math.prod(tensor.shape) for tensor in tensors)])
    try:
        result = Decompiled()
        inputs, outputs = _translated(model, wishes, result)
        if wishes.colors:
            outputs = _normalized(inputs, outputs, wishes.colors, result)
        _write(model, inputs, outputs, wishes, result)
        return result
    except (Problem, Unsupported) as error:
        raise NetcError(
            f"cannot import {model.path}: the language has no form for a step ({error})"
        ) from error
    finally:
        allowance.reset(token)


def _translated(model: OnnxModel, wishes: Wishes, result: Decompiled) -> tuple[list[Term], list[Term]]:
    """The inputs and outputs, with the most general sizes that the model can take."""
    declared = declared_inputs(model)
    sizes = {
        name: size
        for name in symbols_of(declared)
        if type(size := wishes.sizes.get(name)) is int and size > 0
    }
    declared, result.fixed_sizes = with_sizes(declared, sizes), list(sizes)
    errors = []
    for narrower in [{}, *narrower_sizes(declared)]:
        inputs = with_sizes(declared, narrower)
        try:
            first, outputs = channels_first(inputs, _checked(model, translate(model, inputs)))
            outputs = _recognised(_undone(outputs) if model.producer == "netc" else outputs)
            if any(term.op == "pad" and is_symbolic(term.settings["amount"]) for term in in_order(outputs)):
                raise SizeError(
                    f"cannot import {model.path}: it pads by an amount that depends on a symbolic size"
                )
        except SizeError as error:
            errors.append(error)
            continue
        result.channels_last = [index for index, x in enumerate(inputs) if first[index] is not x]
        result.outputs_last = [
            index for index, y in enumerate(outputs) if result.channels_last and is_turned(y)
        ]
        outputs = [y.inputs[0] if index in result.outputs_last else y for index, y in enumerate(outputs)]
        freed = None if "N" in (*sizes, *symbols_of(first)) else with_free_batch(first, outputs)
        result.freed_batch = freed is not None
        if freed or narrower != {"N": 1}:
            return freed or (first, outputs)
    if symbols := symbols_of(declared):
        choices = " ".join(setting(name) for name in symbols[1:] or symbols)
        raise NetcError(errors[0].message, f"if the model works only at some sizes, fix them: {choices}")
    raise errors[0]


def _checked(model: OnnxModel, outputs: list[Term]) -> list[Term]:
    if any(0 in term.shape for term in in_order(outputs)):
        raise NetcError(f"{model.path} gives an empty tensor or a list, and a net gives only tensors")
    return outputs


def _undone(outputs: list[Term]) -> list[Term]:
    outputs = rewrite(outputs, own_files.guards, own_files.staged_sums, movement.one_transpose)
    outputs = rewrite(outputs, own_files.padded_recurrence, movement.one_transpose)
    return rewrite(outputs, movement.one_transpose, own_files.both_directions())


def _recognised(outputs: list[Term]) -> list[Term]:
    outputs = rewrite(
        outputs,
        plain_forms.neutral_numbers,
        plain_forms.needless_repeats,
        plain_forms.bounds,
        plain_forms.finite_masks,
        movement.whole_gather,
        movement.selections,
        movement.one_transpose,
        plain_forms.without_repeats(),
        plain_forms.powers,
    )
    outputs = rewrite(
        outputs, activations(), norms.standardized, norms.unit_length, norms.input_colors, movement.rolls
    )
    outputs = rewrite(outputs, norms.in_groups, weighted.scales, weighted.biases, weighted.padding)
    outputs = rewrite(outputs, weighted.dense_on_rows, movement.one_transpose)
    outputs = rewrite(
        outputs, norms.over_channels, weighted.biases, weighted.learned_positions, attention.dot_attention
    )
    outputs = rewrite(outputs, weighted.dense_before_transpose, movement.one_transpose, movement.selections)
    outputs = rewrite(outputs, attention.batch_first_result)
    outputs = rewrite(outputs, attention.joined_heads, movement.growing_concats())
    return rewrite(outputs, attention.attention)


def _normalized(
    inputs: list[Term],
    outputs: list[Term],
    colors: tuple[Sequence[float], Sequence[float]],
    result: Decompiled,
) -> list[Term]:
    images = [x for x in inputs if x.rank == 4 and x.dtype == "float32"]
    mean, std = (side[0] if len(side) == 1 else list(side) for side in colors)
    if not images or any(len(side) not in (1, x.shape[1]) for side in colors for x in images):
        what = f"is for {max(map(len, colors))} channels" if images else "is for images"
        raise NetcError(
            f"{option('normalize')} {what}, and the model takes {images[0].shape[1] if images else 'none'}"
        )
    result.normalized = [inputs.index(x) for x in images]
    return rewrite(outputs, lambda x, _: call("normalize", x, mean=mean, std=std) if x in images else None)


def _write(
    model: OnnxModel, inputs: list[Term], outputs: list[Term], wishes: Wishes, result: Decompiled
) -> None:
    declared = [output.name for output in model.graph.outputs]
    fixed = before_weights(in_order(outputs))
    trainable = [index for index, y in enumerate(outputs) if y.dtype == "float32" and y not in fixed]
    objective = None
    if trainable:
        index = next(
            (i for i in trainable if wishes.task and declared[i] == wishes.task.output), trainable[0]
        )
        objective = task.objective(outputs, index, wishes.task, wishes.kind)
        if objective.outputs[index].shape != outputs[index].shape:
            result.remarks.append("The file's output has two more axes of size 1.")
        outputs = [*objective.outputs, objective.loss]
    taken = [*[x.settings["name"] for x in inputs], *symbols_of(inputs), "classes"]
    for name, y in zip(declared, outputs, strict=False):
        is_logits = objective and objective.kind != "values" and y is objective.loss.inputs[0]
        plain = "logits" if is_logits else "probabilities" if y.op in ("softmax", "sigmoid") else "y"
        taken.append(
            unused(
                plain if re.fullmatch(r"[a-z]+_\d+|linear|getitem", name) else identifier(name, plain), taken
            )
        )
    output_names = taken[-len(declared) :]
    plain = "expected" if objective is None or objective.kind == "values" else "label"
    taken.append(
        target := unused(
            identifier((wishes.task and wishes.task.loss and wishes.task.target) or "", plain), taken
        )
    )

    outputs = rewrite(outputs, spelling.recurrent_results(in_order(outputs)), spelling.stored_matrices)
    outputs, shared = stored.share_layers(outputs, taken)
    outputs = rewrite(rewrite(outputs, stored.own_copies), stored.constants(), stored.sizes_as_tensors)
    outputs = rewrite(outputs, movement.splits(in_order(outputs)))
    outputs = rewrite(outputs, spelling.reshapes, spelling.numbers_in_where, spelling.settings)
    shared = {name: spelling.settings(layer, Uses()) or layer for name, layer in shared.items()}
    loss = outputs[-1] if objective else None
    classes, heads = (
        loss and objective and objective.kind != "values" and task.with_classes(loss.inputs[0])
    ) or (None, [])
    freeze_tables(outputs)
    cells = extract_cells(outputs, [*taken, *shared])
    assign_modules(outputs, heads, [*taken, *shared])
    result.heads = [".".join(head.scope or ()) for head in heads]
    for name in [taken[i] for i in result.channels_last] + [output_names[i] for i in result.outputs_last]:
        result.remarks.append(f"In the file, `{name}` has its channels last.")
    if objective and objective.kind == "values" and not (wishes.kind or (wishes.task and wishes.task.loss)):
        result.remarks.append(
            "The file does not say what its output means. To train for another task, change the loss."
        )
    name = identifier(model.graph.name if model.producer == "netc" else model.path.stem, "model")
    named = dict(zip(output_names, outputs, strict=False))
    net = Net(name, classes, {x.settings["name"]: x for x in inputs}, named, loss, target, shared, cells)
    result.text, result.weights = write_spec(net, result.remarks)
