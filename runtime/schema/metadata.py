"""What travels with a model, in the metadata of its ONNX file and of its weights file.

Every key starts with `netc.` and holds JSON. A later release may add keys, which this one passes over;
it raises `netc.format` only where an old reader would get a wrong result.
"""

from __future__ import annotations

import ast
import json
import operator
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Literal, TypeAlias, get_args

from netc.compiler.parallel.data_parallel import outputs_split
from netc.runtime.schema.labels import read_labels
from netc.runtime.schema.objective import Objective, objective_of
from netc.runtime.schema.padded import padded_arrays
from netc.runtime.schema.preprocessing import Preprocessing, preprocessing_for
from netc.runtime.schema.scaling import Scaling
from netc.spec.diagnostics.diagnostic import Problem
from netc.spec.ir.dims import Dim, Shape, show, symbol
from netc.spec.ir.net import CheckedNet, Range
from netc.spec.support.errors import NetcError

FORMAT = 1
# In `Metadata.scaling`: every image input that has no entry of its own.
ANY = "*"

# What the first output holds: logits for a softmax, logits for a sigmoid each, probabilities, or no classes.
Scores: TypeAlias = Literal["logits", "binary_logits", "probabilities", "values"]

_OPERATORS: dict[type, Callable[[Any, Any], Dim]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


@dataclass(frozen=True)
class Metadata:
    # The class names, in the order of the first output.
    labels: tuple[str, ...] | None = None
    preprocessing: Preprocessing | None = None
    # How numbers and photos become each float input and target, by its name. ANY stands for the others.
    scaling: Mapping[str, Scaling] = field(default_factory=dict)
    # Some weights were drawn at random and never trained.
    untrained: bool = False
    # The next five describe a graph, and come from `for_net`.
    scores: Scores | None = None
    ranges: tuple[Range, ...] = ()
    # Examples do not affect each other, so a batch may be split.
    per_example: bool = False
    # What the net's loss compares, so that a file without the loss can be evaluated.
    objective: Objective | None = None
    # Each padded sequence with the input that holds its lengths.
    padded: Mapping[str, str] = field(default_factory=dict)
    # The colour components that training measured, by the path of their `pca_color` layer.
    colors: Mapping[str, Sequence[Sequence[float]]] = field(default_factory=dict)

    def for_net(self, net: CheckedNet) -> Metadata:
        """These facts about weights, fitted to a net and completed with those of its graph."""
        images = [preprocessing_for((v.dtype, v.shape), self.preprocessing) for v in net.inputs.values()]
        classes = class_count(next(iter(net.outputs.values())).shape)
        return replace(
            self,
            labels=self.labels if self.labels and _names_fit(self.labels, classes) else None,
            preprocessing=next(filter(None, images), None),
            scores=_scores(net),
            ranges=tuple(net.ranges),
            per_example=outputs_split(net),
            objective=objective_of(net),
            padded=padded_arrays(net),
        )

    def of_weights(self) -> Metadata:
        """Without what describes a graph, since weights may be loaded into another."""
        return Metadata(self.labels, self.preprocessing, self.scaling, self.untrained, colors=self.colors)

    def with_labels(self, labels: Sequence[str] | str | os.PathLike[str], output: Shape) -> Metadata:
        """With class names, or a file of them, that the user gave for an output of this shape."""
        labels = read_labels(labels) if isinstance(labels, str | os.PathLike) else list(map(str, labels))
        if not _names_fit(labels, class_count(output)):
            raise NetcError(f"there are {len(labels)} class names, but the model's output is {show(output)}")
        return replace(self, labels=tuple(labels))

    def encode(self) -> dict[str, str]:
        values = {
            "format": FORMAT,
            "labels": self.labels,
            "preprocessing": self.preprocessing and asdict(self.preprocessing),
            "untrained": self.untrained,
            "colors": dict(self.colors),
            "scores": self.scores,
            "ranges": [allowed._asdict() for allowed in self.ranges],
            "per_example": self.per_example,
            "objective": self.objective and asdict(self.objective),
            "padded": dict(self.padded),
        }
        return {f"netc.{key}": json.dumps(value, default=str) for key, value in values.items() if value}

    @staticmethod
    def decode(stored: Mapping[str, str], file: object) -> Metadata:
        try:
            version = int(stored.get("netc.format", FORMAT))
            if version > FORMAT:
                raise NetcError(f"{file} was written by a newer netc (format {version})", "upgrade netc")
            found = {f.name: json.loads(stored.get(f"netc.{f.name}", "null")) for f in fields(Metadata)}
            return Metadata(
                labels=tuple(map(str, found["labels"] or ())) or None,
                preprocessing=Preprocessing(**found["preprocessing"]) if found["preprocessing"] else None,
                untrained=bool(found["untrained"]),
                colors={
                    path: [list(map(float, row)) for row in rows]
                    for path, rows in dict(found["colors"] or {}).items()
                },
                scores=found["scores"] if found["scores"] in get_args(Scores) else None,
                ranges=tuple(_range(**allowed) for allowed in found["ranges"] or ()),
                per_example=bool(found["per_example"]),
                objective=Objective(**found["objective"]) if found["objective"] else None,
                padded=dict(found["padded"] or {}),
            )
        except (ValueError, TypeError, RecursionError) as error:
            raise NetcError(f"the metadata of {file} is damaged") from error


def class_count(output: Shape) -> Dim | None:
    """The classes of [N, K], [N, T, K] or [N, K, H, W], as `cross_entropy` reads them."""
    return output[1 if len(output) == 4 else -1] if len(output) > 1 else 1 if output else None


def parse_size(size: int | str) -> Dim:
    """A size from its text, such as `16 * H`. Text that is no arithmetic is taken as one name."""

    def value(node: ast.expr) -> Dim:
        match node:
            case ast.Constant(bool() | None) | ast.Name():
                return symbol(ast.unparse(node))
            case ast.Constant(int(number)):
                return number
            case ast.UnaryOp(ast.USub(), operand):
                return -value(operand)
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](value(left), value(right))
        raise ValueError(size)

    if isinstance(size, int):
        return size
    try:
        return value(ast.parse(size, mode="eval").body)
    except (SyntaxError, ValueError, ZeroDivisionError, RecursionError, Problem):
        return symbol(size)


def _range(name: str, role: str, low: int, high: int | str, ignore: int | None, window: list[Any]) -> Range:
    slices = tuple((int(axis), parse_size(start), parse_size(stop)) for axis, start, stop in window)
    return Range(
        str(name), str(role), int(low), parse_size(high), None if ignore is None else int(ignore), slices
    )


def _names_fit(labels: Sequence[str], classes: Dim | None) -> bool:
    # One logit tells two classes apart.
    return len(labels) == classes or (classes == 1 and len(labels) == 2)


def _scores(net: CheckedNet) -> Scores:
    output = next(iter(net.outputs.values()))
    layers = [step for step in net.root.walk() if step.kind == "layer"]
    if any(step.title in ("softmax", "sigmoid") and output in step.outputs for step in layers):
        return "probabilities"
    titles = {step.title for step in layers if output in step.inputs} or {step.title for step in layers}
    if "cross_entropy" in titles:
        return "logits"
    if "binary_cross_entropy" in titles:
        return "binary_logits"
    return "values" if net.loss is not None or class_count(output.shape) == 1 else "logits"
