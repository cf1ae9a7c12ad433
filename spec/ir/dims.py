"""Sizes: plain integers, or exact polynomials over named sizes and floor divisions.

Arithmetic keeps one normal form, so `==` answers "provably equal".
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from functools import cached_property, lru_cache
from typing import NamedTuple, TypeAlias

from netc.spec.diagnostics import limits
from netc.spec.diagnostics.diagnostic import Problem, past_limit
from netc.spec.diagnostics.source import Span
from netc.spec.support.options import setting

# A product of this many sizes above 1 is past the limit on integers.
_HIGHEST_POWER = 63
# The layers of a net repeat the same few sums and divisions.
_remembered = lru_cache(maxsize=1024, typed=True)

# While a spec is checked, this counts the arithmetic against the limit on evaluation steps.
meter: ContextVar[Callable[[int], None] | None] = ContextVar("meter", default=None)
# While a net is built, this collects (size, bound) for each symbolic size taken to be `bound` or more.
assumed: ContextVar[set[tuple[Dim, int]] | None] = ContextVar("assumed", default=None)


class Atom(NamedTuple):
    """A named size, or the floor of `numerator / divisor`. `text` identifies it."""

    text: str
    numerator: Dim | None = None
    divisor: Dim = 1


Product: TypeAlias = tuple[Atom, ...]


class Symbolic:
    """A sum of products of atoms, each with an integer factor. Never a constant: those are ints."""

    def __init__(self, terms: dict[Product, int]) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda t: (-len(t[0]), [a.text for a in t[0]])))
        nested = [size for product in terms for atom in product for size in (atom.numerator, atom.divisor)]
        self.term_count: int = len(terms) + sum(s.term_count for s in nested if isinstance(s, Symbolic))
        if self.term_count > limits.SIZE_TERMS:
            raise past_limit("the number of terms in a symbolic size", limits.SIZE_TERMS)
        if any(abs(f) >= limits.INTEGER or len(p) > _HIGHEST_POWER for p, f in terms.items()):
            raise past_limit("this size", limits.INTEGER - 1)
        _spend(2 + sum(1 + len(atom.text) // 32 for product in terms for atom in product))

    @cached_property
    def text(self) -> str:
        return _spell(self.terms)

    @cached_property
    def names(self) -> frozenset[str]:
        found: set[str] = set()
        for product in self.terms:
            for atom in product:
                found |= (
                    {atom.text} if atom.numerator is None else names(atom.numerator) | names(atom.divisor)
                )
        return frozenset(found)

    def __repr__(self) -> str:
        return self.text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Symbolic) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __add__(self, other: Dim) -> Dim:
        if not isinstance(other, int | Symbolic):
            return NotImplemented
        return _sum(self, other) if other != 0 else self

    def __mul__(self, other: Dim) -> Dim:
        if not isinstance(other, int | Symbolic):
            return NotImplemented
        return _product(self, other) if other != 1 else self

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        if not isinstance(other, int | Symbolic):
            return NotImplemented
        return self + -other

    def __rsub__(self, other: int) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        _assume(other, 1)
        return _floor(self, other)

    def __rfloordiv__(self, other: int) -> Dim:
        _assume(self, 1)
        return _floor(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: int) -> Dim:
        return other - other // self * self


Dim: TypeAlias = int | Symbolic
Shape: TypeAlias = tuple[Dim, ...]


def symbol(name: str) -> Symbolic:
    return Symbolic({(Atom(name),): 1})


def names(size: Dim) -> frozenset[str]:
    return size.names if isinstance(size, Symbolic) else frozenset()


def multiple_of_symbol(size: Dim) -> tuple[str, int] | None:
    """`("H", 16)` for `16 * H`: the only sizes from which an input reveals a name's value."""
    match list(_terms(size).items()):
        case [((Atom(name, None),), factor)] if factor > 0:
            return name, factor
    return None


def product(sizes: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for size in sizes:
        result = result * size
    return result


def substitute(size: Dim, values: Mapping[str, Dim]) -> Dim:
    """The size with some names replaced; an int once none is left."""
    if isinstance(size, int):
        return size

    def value(atom: Atom) -> Dim:
        if atom.numerator is None:
            return values.get(atom.text, symbol(atom.text))
        return substitute(atom.numerator, values) // substitute(atom.divisor, values)

    return sum(factor * product(map(value, atoms)) for atoms, factor in size.terms.items())


def is_below(size: Dim, bound: int) -> bool:
    """Whether the size is provably less than `bound`. A size that grows with its names is assumed to fit."""
    if isinstance(size, int):
        return size < bound
    _assume(size, bound)
    if any(atoms and (factor > 0 or not _is_natural(atoms)) for atoms, factor in size.terms.items()):
        return False
    # A name is 1 or more, and a quotient may be 0.
    return sum(f for atoms, f in size.terms.items() if all(a.numerator is None for a in atoms)) < bound


def _assume(size: Dim, bound: int) -> None:
    if isinstance(size, Symbolic) and (bounds := assumed.get()) is not None:
        bounds.add((size, bound))


def _is_natural(atoms: Product) -> bool:
    """Whether the product can never be negative."""
    parts = [part for atom in atoms if atom.numerator is not None for part in (atom.numerator, atom.divisor)]
    return all(factor > 0 and _is_natural(inner) for part in parts for inner, factor in _terms(part).items())


def fixed(size: Dim, decides: str) -> int:
    """The size as an int, where it must be known at compile time."""
    if isinstance(size, int):
        return size
    raise not_fixed(size, decides)


def not_fixed(size: Symbolic, decides: str, span: Span | None = None) -> Problem:
    unknown = sorted(size.names)[:4]
    options = " ".join(setting(name) for name in unknown)
    help = f"give {' and '.join(unknown)} a number in the net's input, or pass `{options}`"
    return Problem("symbolic-size", f"the symbolic size {size} cannot decide {decides}", help, span=span)


def period(size: Dim) -> int:
    """A number whose multiples, put in for the names, leave no remainder in any division."""
    atoms = [atom for product in _terms(size) for atom in product]
    return math.lcm(*[d * period(n) for _, n, d in atoms if n is not None and isinstance(d, int)])


def evaluate(size: Dim, values: Mapping[str, int]) -> int:
    """The size as a number, where `values` has all its names."""
    return fixed(substitute(size, values), "a number")


def show(shape: Iterable[object]) -> str:
    return f"[{', '.join(map(str, shape))}]"


def _terms(size: Dim) -> dict[Product, int]:
    return size.terms if isinstance(size, Symbolic) else {(): size} if size else {}


def _spend(steps: int) -> None:
    if spend := meter.get():
        spend(steps)


@_remembered
def _sum(a: Dim, b: Dim) -> Dim:
    return _collect([*_terms(a).items(), *_terms(b).items()])


@_remembered
def _product(a: Dim, b: Dim) -> Dim:
    if len(_terms(a)) * len(_terms(b)) > 16 * limits.SIZE_TERMS:
        raise past_limit("the number of terms in a symbolic size", limits.SIZE_TERMS)
    return _collect(
        (tuple(sorted(p + q, key=lambda atom: atom.text)), m * n)
        for p, m in _terms(a).items()
        for q, n in _terms(b).items()
    )


def _collect(terms: Iterable[tuple[Product, int]]) -> Dim:
    total: dict[Product, int] = {}
    work = 0
    for atoms, factor in terms:
        total[atoms] = total.get(atoms, 0) + factor
        work += 2 + len(atoms)
    _spend(work // 4)
    total = {atoms: factor for atoms, factor in total.items() if factor}
    return Symbolic(total) if any(total) else total.get((), 0)


@_remembered
def _floor(numerator: Dim, divisor: Dim) -> Dim:
    if isinstance(divisor, Symbolic):
        quotient = _exact_quotient(numerator, divisor)
        return _floor_atom(numerator, divisor) if quotient is None else quotient
    if divisor < 0:
        return _floor(-numerator, -divisor)
    # Whole multiples of the divisor leave the floor, so what stays has factors in 0..divisor-1.
    whole = _collect((atoms, factor // divisor) for atoms, factor in _terms(numerator).items())
    rest = numerator - whole * divisor
    if isinstance(rest, int):
        return whole
    common = math.gcd(divisor, *(factor for atoms, factor in rest.terms.items() if atoms))
    if common > 1:
        return whole + _collect((atoms, f // common) for atoms, f in rest.terms.items()) // (
            divisor // common
        )
    for atoms, factor in rest.terms.items():
        match atoms:
            # (a // b + c) // d is (a + b * c) // (b * d), so strided layers do not nest their floors.
            case (Atom(_, Symbolic() as inner, int(inner_divisor)),) if factor == 1:
                others = rest - Symbolic({atoms: 1})
                return whole + (inner + others * inner_divisor) // (inner_divisor * divisor)
    return whole + _floor_atom(rest, divisor)


def _floor_atom(numerator: Dim, divisor: Dim) -> Symbolic:
    if isinstance(divisor, int) and divisor >= limits.INTEGER:
        raise past_limit("the divisor of this size", limits.INTEGER - 1)
    return Symbolic({(Atom(f"{_operand(numerator)} // {_operand(divisor)}", numerator, divisor),): 1})


def _exact_quotient(numerator: Dim, divisor: Symbolic) -> Dim | None:
    """Long division of polynomials; None where something remains."""
    leading, leading_factor = next(iter(divisor.terms.items()))
    quotient: Dim = 0
    while numerator != 0:
        atoms, factor = next(iter(_terms(numerator).items()))
        left = list(atoms)
        for atom in leading:
            if atom not in left:
                return None
            left.remove(atom)
        if factor % leading_factor:
            return None
        term = _collect([(tuple(left), factor // leading_factor)])
        quotient, numerator = quotient + term, numerator - term * divisor
    return quotient


def _operand(size: Dim) -> str:
    return f"({size})" if " " in str(size) else str(size)


def _spell(terms: dict[Product, int]) -> str:
    match list(terms.items()):
        # `(H - 1) // 2` reads better than its normal form, `(H + 1) // 2 - 1`.
        case [((Atom(_, Symbolic() as inner, int(divisor)),), 1), ((), constant)] if (
            abs(constant * divisor) < limits.INTEGER // 2
        ):
            return f"{_operand(inner + constant * divisor)} // {divisor}"
    text = ""
    for atoms, factor in terms.items():
        parts = [str(abs(factor))] if abs(factor) != 1 or not atoms else []
        alone = len(atoms) == 1 and (factor == 1 or (factor == -1 and text))
        parts += [atom.text if atom.numerator is None or alone else f"({atom.text})" for atom in atoms]
        sign = (" - " if factor < 0 else " + ") if text else "-" * (factor < 0)
        text += sign + " * ".join(parts)
    return text
