"""The graph around several models or crops: it cuts the crops, and averages what the models make of them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from netc.compiler.passes.constant_folding import array
from netc.compiler.passes.finish import finish
from netc.spec.ir.dims import Shape
from netc.spec.ir.graph import Graph, Node, Primitive, Type, Value, Writer, primitive
from netc.spec.ir.primitives.elementwise import unary
from netc.spec.ir.primitives.indexing import Gather
from netc.spec.ir.primitives.leaves import Input
from netc.spec.ir.primitives.movement import concat, reshape
from netc.spec.ir.primitives.reductions import Softmax, mean
from netc.spec.ir.task import Task

# The operator that holds a model's place until it is spliced in.
MEMBER = "Member"
# The rows and the columns of an image that make a crop.
Window = tuple[np.ndarray, np.ndarray]
# An image with no pixels to spare is shifted by this part of its size.
_SHIFT = 1 / 24


class Ballot(NamedTuple):
    """The output of a model that is averaged."""

    task: Task
    shape: Shape

    @property
    def result(self) -> str:
        """The name of the average."""
        return self.task.output if self.task.kind == "values" else "probabilities"

    def vote(self, y: Value) -> Value:
        """Probabilities, or a regression's values."""
        task = self.task
        if task.kind == "values" or task.activation in ("softmax", "sigmoid"):
            return y
        return unary("Sigmoid", y) if task.kind == "labels" else Softmax(task.axis or 0, log=False)(y)


def windows(size: Sequence[int], crop: Sequence[int], count: int) -> list[Window]:
    """The centre; for 5 and 10 also the corners; for 2 and 10 each mirrored too."""
    lines = []
    for whole, part in zip(size, crop, strict=True):
        # Its edge is repeated in place of what the shift would bring in.
        shift = max(1, round(part * _SHIFT)) if whole == part else 0
        starts = (round((whole - part) / 2), -shift, whole - part + shift)
        lines.append([np.clip(np.arange(part) + start, 0, whole - 1) for start in starts])
    places = [(0, 0), (1, 1), (1, 2), (2, 1), (2, 2)][: 5 if count >= 5 else 1]
    found = [(lines[0][down], lines[1][across]) for down, across in places]
    return found + [(rows, columns[::-1]) for rows, columns in found if count % 2 == 0]


@primitive
class Member(Primitive):
    index: int
    shape: Shape

    def types(self, *inputs: Value) -> Sequence[Type]:
        return [("float32", self.shape)]

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        return writer.op(MEMBER, *inputs, index=self.index)


def voting_graph(
    types: Mapping[str, Type], ballots: Sequence[Ballot], image: str | None, crops: Sequence[Window]
) -> Graph:
    """With an `image`, the models take all its crops as one batch."""
    inputs = {name: Input(name, *type)() for name, type in types.items()}
    fed, shape = list(inputs.values()), ballots[0].shape
    if image:
        cut = [Gather(3)(Gather(2)(inputs[image], array(rows)), array(columns)) for rows, columns in crops]
        fed = [concat(cut if name == image else [x] * len(crops), 0) for name, x in inputs.items()]
    votes = []
    for index, ballot in enumerate(ballots):
        y = Member(index, (len(crops) * shape[0], *shape[1:]) if image else shape)(*fed)
        votes.append(ballot.vote(y))
    result = sum(votes[1:], votes[0]) / len(votes)
    if image:
        result = mean(reshape(result, (len(crops), *shape)), [0])
    return finish(Graph("ensemble", inputs, {ballots[0].result: result}))
