"""Terms: each is a tensor, as one layer or operator of the language makes it from other terms.

`call` makes one. The layer itself works out the shape, so the importer has no shape rules of its own.
Where all inputs are constants, the result is folded into a constant.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from netc.compiler.importer import limits
from netc.compiler.importer.graph import evaluation
from netc.compiler.importer.graph.constants import Const
from netc.compiler.importer.graph.sizes import Undecided, on_sizes
from netc.spec.checker.language.operators import on_tensors
from netc.spec.ir.dims import Dim, Shape, Symbolic
from netc.spec.ir.graph import DType, Type, Value, as_values
from netc.spec.ir.primitives.leaves import Input
from netc.spec.layers import LAYERS
from netc.spec.layers.base import Site

OPERATORS = frozenset([*evaluation.ARITHMETIC, *evaluation.COMPARISONS, "@"])
Path = tuple[str, ...]

# How many more elements folding may compute, as the one item of a list.
allowance: ContextVar[list[int]] = ContextVar("allowance")


class Unsupported(Exception):
    """The language has no form for this use of an operator. The message says which use: "with 4 axes"."""


@dataclass(eq=False)
class Term:
    # A layer, a block or an operator; or "input", "const", "param" or "item" (of a list of results).
    op: str
    inputs: list[Term]
    # Some hold terms, such as an attention's `mask`.
    settings: dict[str, Any]
    # One for each result.
    types: Sequence[Type]
    weights: dict[str, Const] = field(default_factory=dict)
    const: Const | None = None
    # The module of the original net that it was made in. With weights, it is what their names start with.
    scope: Path | None = None
    # It reads only constants, through operations that could be folded.
    static: bool = False

    @property
    def dtype(self) -> DType:
        return self.types[0][0]

    @property
    def shape(self) -> Shape:
        return self.types[0][1]

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def operands(self) -> list[Term]:
        return self.inputs + [term for value in self.settings.values() for term in terms_in(value)]

    @property
    def number(self) -> float | None:
        """Its value, if it is a single fixed number."""
        const = self.const
        if const is None or const.size != 1 or const.named or const.symbolic:
            return None
        value = const.array.flat[0]
        return float(str(value)) if const.dtype == "float32" else cast(int, value.item())

    @property
    def module(self) -> Path:
        """The module that holds it."""
        return (self.scope or ())[: -1 if self.weights else None]

    def reading(self, change: Callable[[Term], Term]) -> Term:
        """The same term, on other operands of the same types."""
        if all(change(term) is term for term in self.operands):
            return self
        inputs = [change(term) for term in self.inputs]
        has_terms = len(self.operands) > len(inputs)
        return replace(
            self, inputs=inputs, settings=map_terms(self.settings, change) if has_terms else self.settings
        )

    def but(self, *inputs: Term, **settings: Any) -> Term:
        """The same layer with other inputs or settings."""
        term = call(self.op, *(inputs or self.inputs), weights=self.weights, **self.settings | settings)
        return place(term, self.scope)


def terms_in(value: object) -> list[Term]:
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, Term)]


def map_terms(settings: Mapping[str, Any], change: Callable[[Term], Any]) -> dict[str, Any]:
    def mapped(value: object) -> object:
        if not terms_in(value):
            return value
        return change(value) if isinstance(value, Term) else [change(term) for term in terms_in(value)]

    return {name: mapped(value) for name, value in settings.items()}


def constant(values: Any, dtype: DType | None = None) -> Term:
    const = values if isinstance(values, Const) else Const.of(values, dtype)
    return Term("const", [], {}, [(const.dtype, const.shape)], const=const, static=not const.symbolic)


def call(op: str, *inputs: Term, weights: Mapping[str, Const] | None = None, **settings: Any) -> Term:
    foldable = op in evaluation.FUNCTIONS and not is_symbolic(list(settings.values()))
    consts = [term.const for term in inputs if term.const is not None]
    # A weight that has a name stays a weight of its own, unless a layer needs the result as one.
    keeps_names = op in ("reshape", "transpose") or not any(const.named for const in consts)
    if foldable and len(consts) == len(inputs) and keeps_names:
        with suppress(Undecided):
            return constant(_fold(op, consts, settings))
    term = Term(op, list(inputs), settings, [], dict(weights or {}))
    term.types = _types(term)
    term.static = foldable and all(x.static for x in inputs)
    return term


def items(term: Term) -> list[Term]:
    """The results of a layer that gives a list."""
    return [Term("item", [term], {"index": index}, [type]) for index, type in enumerate(term.types)]


def folded(term: Term) -> Const:
    """The value of a constant or static term."""
    values: dict[Term, Const] = {}
    for each in in_order([term]):
        values[each] = each.const or _fold(each.op, [values[x] for x in each.inputs], each.settings)
    return values[term]


def spend(elements: Dim) -> None:
    left = allowance.get()
    assert isinstance(elements, int)
    left[0] -= elements
    if elements > limits.ELEMENTS:
        raise limits.past_limit("the size of a computed constant", limits.ELEMENTS)
    if left[0] < 0:
        raise limits.past_limit("the size of all computed constants", limits.COMPUTED)


def is_symbolic(value: object) -> bool:
    return any(map(is_symbolic, value)) if isinstance(value, list) else isinstance(value, Symbolic)


def _fold(op: str, consts: Sequence[Const], settings: Mapping[str, Any]) -> Const:
    if op == "reshape":
        return consts[0].reshaped(tuple(settings["shape"]))
    if op == "transpose":
        return consts[0].transposed(tuple(settings["order"]))
    symbolic = any(const.symbolic for const in consts)
    # Arithmetic on objects is this much slower.
    slowness = 10_000 if symbolic else 20 if op in ("erf", "gelu") else 1
    if op != "repeat":
        spend(evaluation.work(op, [const.shape for const in consts], settings) * slowness)
    arrays = [const.array for const in consts]
    with np.errstate(all="ignore"):
        result = on_sizes(op, arrays, settings) if symbolic else evaluation.FUNCTIONS[op](*arrays, **settings)
    if np.size(result) > limits.ELEMENTS:
        raise limits.past_limit("the size of a computed constant", limits.ELEMENTS)
    dtype: DType | None = None
    if symbolic:
        floats = op == "/" or any(const.dtype == "float32" for const in consts)
        dtype = settings.get(
            "type", "bool" if op in evaluation.COMPARISONS else "float32" if floats else "int64"
        )
    return Const.of(result, dtype, any(const.learned for const in consts))


def _types(term: Term) -> list[Type]:
    def value(x: Term) -> Value:
        return Input("", x.dtype, x.shape)()

    if any(0 in x.shape for x in term.inputs):
        raise Unsupported("on an empty tensor")
    if term.op in OPERATORS:
        results: Value | Sequence[Value] = on_tensors(term.op, *map(value, term.inputs))
    else:
        layer = LAYERS[term.op](**map_terms(term.settings, value))
        results = layer.apply(cast(Site, _ShapeSite(term)), *map(value, term.inputs))
    return [(y.dtype, y.shape) for y in as_values(results)]


class _ShapeSite:
    """Stands in for the checker while a layer works out its shapes. It checks the shapes of the weights."""

    batch = None

    def __init__(self, term: Term) -> None:
        self._weights = term.weights

    def weight(self, name: str, shape: Shape, *_: object, **__: object) -> Value:
        if (found := self._weights[name].shape) != tuple(shape):
            raise ValueError(f"its {name} is {list(found)}, and its input needs {list(shape)}")
        return self.uniform(shape)

    statistic = weight

    def uniform(self, shape: Shape) -> Value:
        return Input("", "float32", tuple(shape))()

    def __getattr__(self, name: str) -> Callable[..., None]:
        """The site's other methods only record or check, and the real check comes later."""
        return lambda *_, **__: None


def in_order(outputs: Iterable[Term]) -> list[Term]:
    """The terms that the outputs need, each after its operands."""
    placed: dict[Term, None] = {}
    stack = list(outputs)[::-1]
    while stack:
        term = stack[-1]
        missing = [] if term in placed else [x for x in term.operands if x not in placed]
        if missing:
            stack += reversed(missing)
        else:
            placed[stack.pop()] = None
    return list(placed)


def place(term: Term, scope: Path | None) -> Term:
    """Gives a scope to the term and to the new terms that it is made from."""
    pending = [term]
    while pending:
        if (each := pending.pop()).scope is None:
            each.scope = scope or ()
            pending += each.operands
    return term


Uses = Counter[Term]
Rule = Callable[[Term, Uses], Term | None]


def count_uses(outputs: Sequence[Term]) -> Uses:
    return Counter([*outputs, *[x for term in in_order(outputs) for x in term.operands]])


def rewrite(outputs: Sequence[Term], *rules: Rule) -> list[Term]:
    """Shows each term, on its new operands, to each rule. A rule may give a term to take its place."""
    uses = count_uses(outputs)
    new: dict[Term, Term] = {}
    for old in in_order(outputs):
        term, count = old.reading(new.__getitem__), uses[old]
        for rule in rules:
            if (better := rule(term, uses)) is not None:
                term = place(better, term.scope)
        # A term that was there already keeps its other readers.
        uses[term] = count if term is old else uses[term] + count
        new[old] = term
    return [new[output] for output in outputs]
