"""Scores one model, or several as an ensemble, on a data set."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

import numpy as np

from netc.runtime.backend.ranks import ALONE, Ranks
from netc.runtime.data.binding import dataset_from
from netc.runtime.data.dataset import Batch, Dataset
from netc.runtime.data.needs import Needs
from netc.runtime.data.sources import Arrays, Source
from netc.runtime.inference.ensemble import common_labels
from netc.runtime.inference.model import OpenModel
from netc.runtime.inference.scores import Scores
from netc.runtime.schema.metadata import class_count
from netc.runtime.schema.objective import Floats, Objective
from netc.runtime.schema.signature import Signature
from netc.spec.ir import dims
from netc.spec.ir.graph import Type
from netc.spec.ir.net import Range
from netc.spec.support.errors import NetcError

# The values, in and out, that a batch aims at.
_BATCH_VALUES = 2**20


@dataclass
class Member:
    """A model with the data as it takes them: an ensemble's models may want different image sizes."""

    model: OpenModel
    data: Dataset
    objective: Objective | None

    def run(self, batch: Batch) -> Batch:
        return self.model.execute({name: batch[name] for name in self.model.signature.types})

    def predict(self, outputs: Batch) -> Floats:
        assert self.objective is not None
        return self.objective.prediction(outputs[self.objective.output])


def members_for(models: Sequence[OpenModel], source: Source) -> list[Member]:
    """Checks the data against each model, and the models against each other."""
    labels = common_labels(models)
    everyone = [_needs(model, source, labels) for model in models]
    if len(models) > 1:
        _check_ensemble(models, everyone)
    members: list[Member] = []
    for at, (model, needs) in enumerate(zip(models, everyone, strict=True)):
        twins = [members[i].data for i in range(at) if _take_the_same(everyone[i], needs)]
        members.append(
            Member(model, twins[0] if twins else dataset_from(source, needs), needs.metadata.objective)
        )
    return members


def evaluate(
    members: Sequence[Member],
    batch: int | None = None,
    between: Callable[[], None] = lambda: None,
    ranks: Ranks = ALONE,
) -> Scores:
    """The loss is the net's own where there is one net, and otherwise that of the mean prediction."""
    first, scores = members[0], Scores()
    objective = first.objective
    grouped = next((member.data for member in members if member.data.groups is not None), first.data)
    whole = grouped.split(batch or min(map(_batch_size, members)))
    split = whole[ranks.rank :: ranks.size]
    with ExitStack() as stack, np.errstate(all="ignore"):
        streams = {id(m.data): stack.enter_context(closing(m.data.batches(split))) for m in members}
        for batches in zip(*streams.values(), strict=True):
            between()
            by_data = dict(zip(streams, batches, strict=True))
            outputs = [member.run(by_data[id(member.data)]) for member in members]
            own_loss = len(members) == 1 and "loss.count" in outputs[0]
            if own_loss:
                scores.add_loss(float(outputs[0]["loss"]), float(outputs[0]["loss.count"]))
            if objective and not (own_loss and objective.loss in ("mse", "mae")):
                prediction = objective.average([m.predict(o) for m, o in zip(members, outputs, strict=True)])
                target = batches[0][objective.target]
                scores.add_predictions(objective, prediction, target)
                if not own_loss and len(losses := objective.losses(prediction, target)):
                    scores.add_loss(float(losses.mean()), len(losses))
    # Ranks meet in `between`, so one that has a batch fewer must call it as often as the others.
    if len(split) * ranks.size < len(whole):
        between()
    scores, *others = ranks.gather(scores)
    for other in others:
        scores.add(other)
    scores.examples = len(first.data)
    return scores


def _batch_size(member: Member) -> int:
    example, sizes = member.data.signature.arrange(member.data.take(member.data.rows[:1]))
    outputs = [dims.substitute(dims.product(shape), sizes) for shape in member.model.outputs.values()]
    values = sum(array.size for array in example.values()) + sum(n for n in outputs if isinstance(n, int))
    return min(max(_BATCH_VALUES // values, 1), 256)


def _needs(model: OpenModel, source: Source, labels: tuple[str, ...] | None) -> Needs:
    """The model's inputs, and the target that its objective reads if the graph does not take that."""
    signature, metadata = model.signature, replace(model.metadata, labels=labels)
    if model.with_loss:
        return Needs(signature, metadata, model.net)
    objective = metadata.objective or _presumed_objective(model, source)
    shape, name = model.outputs[objective.output], objective.target
    types, ranges = dict(signature.types), list(signature.ranges)
    if name not in types:
        batch = next(iter(types.values()))[1][:1]
        target: Type = ("float32", batch + shape[1:])
        if objective.loss == "cross_entropy":
            target = ("int64", batch + (shape[2:] if len(shape) == 4 else shape[1:-1]))
            ranges.append(Range(name, "label", 0, (class_count(shape) or 0) - 1, objective.ignore))
        types[name] = target
    complete = Signature(types, ranges, types.keys() - signature.types.keys())
    return Needs(complete, replace(metadata, objective=objective), model.net)


def _presumed_objective(model: OpenModel, source: Source) -> Objective:
    """A model that names no loss is taken for a classifier, if the data has labels for it."""
    target = "label"
    if isinstance(source, Arrays) and not source.idx_files:
        spare = [
            n for n, a in source.arrays.items() if n not in model.signature.types and a.dtype.kind in "iu"
        ]
        target = spare[0] if len(spare) == 1 else target if target in spare else ""
    output = model.outputs[model.first_output]
    if not target or len(output) < 2 or model.metadata.scores in ("values", "binary_logits"):
        raise NetcError(
            f"{model.name} does not say what to compare its output with",
            "evaluate one SPEC that has a `loss`, with --weights; a classifier needs only an array `label`",
        )
    probabilities = None if model.metadata.scores is None else model.metadata.scores == "probabilities"
    return Objective("cross_entropy", model.first_output, target, probabilities=probabilities)


def _check_ensemble(models: Sequence[OpenModel], everyone: Sequence[Needs]) -> None:
    tasks = []
    for model, needs in zip(models, everyone, strict=True):
        objective = needs.metadata.objective
        assert objective is not None
        sizes = [size if isinstance(size, int) else "_" for size in model.outputs[objective.output]]
        tasks.append(f"{dims.show(sizes)} for {objective.loss}")
        if tasks[-1] != tasks[0]:
            raise NetcError(
                f"{models[0].name} gives {tasks[0]}, but {model.name} gives {tasks[-1]}, so they cannot vote"
            )


def _take_the_same(a: Needs, b: Needs) -> bool:
    return (a.signature.types, a.signature.ranges, a.metadata) == (
        b.signature.types,
        b.signature.ranges,
        b.metadata,
    )
