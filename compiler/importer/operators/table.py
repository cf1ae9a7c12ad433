"""The table of rules, and the node as a rule sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from netc.compiler.importer.graph.constants import Const
from netc.compiler.importer.graph.terms import Term, Unsupported, folded
from netc.compiler.importer.onnx_file.model import OnnxGraph, OnnxNode
from netc.spec.ir.dims import Dim, Symbolic

# A spec's numbers are finite in float32.
_LARGEST = 3.4e38


@dataclass
class Operands:
    node: OnnxNode
    # None for an optional input that is left out.
    inputs: list[Term | None]
    opset: int
    # Translates a graph among the node's attributes, on these inputs.
    run: Callable[[OnnxGraph, Sequence[Term]], list[Term]]

    @property
    def op(self) -> str:
        return self.node.op

    def __getitem__(self, index: int) -> Term:
        if (term := self.optional(index)) is None:
            raise ValueError(f"its input {index} is missing")
        return term

    def optional(self, index: int) -> Term | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def all(self) -> list[Term]:
        return [self[index] for index in range(max(1, len(self.inputs)))]

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.node.attributes.get(attribute, default)

    def const(self, index: int) -> Const:
        term = self[index]
        if term.const is None and not term.static:
            raise Unsupported(f"whose input {index} is computed at run time")
        return folded(term)

    def weight(self, index: int) -> Const:
        if (const := self.const(index)).dtype != "float32" or const.symbolic:
            raise Unsupported("on integers")
        return const

    def sizes(self, index: int, attribute: str = "") -> list[Dim]:
        """A list that is an attribute in older opsets, and an input in newer ones. Empty if it is neither."""
        values = self.get(attribute, []) if self.optional(index) is None else self.const(index).array.ravel()
        if len(values) > 4096:
            raise ValueError(f"its input {index} is too long")
        return [value if isinstance(value, Symbolic) else int(value) for value in values]

    def integers(self, index: int, attribute: str = "") -> list[int]:
        sizes = self.sizes(index, attribute)
        if not all(isinstance(size, int) for size in sizes):
            raise Unsupported(f"whose input {index} depends on a symbolic size")
        return [size for size in sizes if isinstance(size, int)]

    def number(self, index: int, attribute: str = "", default: Any = None) -> Any:
        if self.optional(index) is None:
            return self.get(attribute, default)
        value = self.const(index).array.reshape(())[()]
        return float(str(value.clip(-_LARGEST, _LARGEST))) if self[index].dtype == "float32" else int(value)

    def axis(self, default: int, rank: int | None = None) -> int:
        return from_start(self.get("axis", default), self[0].rank if rank is None else rank)

    def axes(self, index: int, rank: int) -> list[int]:
        return [from_start(axis, rank) for axis in self.integers(index, "axes")]


def from_start(axis: int, rank: int) -> int:
    if not isinstance(axis, int) or not -rank <= axis < rank:
        raise ValueError(f"there is no axis {axis} among {rank}")
    return axis % rank


Rule = Callable[[Operands], Term | Sequence[Term]]
R = TypeVar("R", bound=Rule)
RULES: dict[str, Rule] = {}


def operator(*names: str) -> Callable[[R], R]:
    def register(rule: R) -> R:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register
