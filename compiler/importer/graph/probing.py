"""Tries terms out on small arrays, with stand-in values for symbolic sizes."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from netc.compiler.importer.graph.evaluation import FUNCTIONS
from netc.compiler.importer.graph.terms import Term
from netc.spec.diagnostics.diagnostic import Problem
from netc.spec.ir import dims
from netc.spec.ir.dims import Symbolic

_MOST_ELEMENTS = 4_000_000
_MOST_STEPS = 40
_PRIMES = (3, 5, 7, 11, 13, 17, 19, 23)


def _fixed(value: Any, sizes: Mapping[str, int]) -> Any:
    if isinstance(value, dict):
        return {name: _fixed(item, sizes) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_fixed(item, sizes) for item in value]
    return dims.evaluate(value, sizes) if isinstance(value, Symbolic) else value


def probe(source: Term, result: Term) -> tuple[np.ndarray, np.ndarray] | None:
    """The source with its elements numbered, and what the result is then. None if that cannot be told."""
    names = sorted({name for size in source.shape for name in dims.names(size)})
    period = math.lcm(*map(dims.period, source.shape))
    sizes = {name: prime * period for name, prime in zip(names, _PRIMES, strict=False)}
    pending = [result]
    for term in pending:
        pending += term.inputs if term is not source else []
        if len(pending) > _MOST_STEPS or not (term is source or term.const or term.op in FUNCTIONS):
            return None
    if len(sizes) < len(names) or any(
        not dims.names(size) <= set(sizes) for x in pending for size in x.shape
    ):
        return None
    if not all(0 < math.prod(_fixed(term.shape, sizes)) <= _MOST_ELEMENTS for term in (source, *pending)):
        return None
    shape = _fixed(source.shape, sizes)
    values = {source: np.arange(math.prod(shape), dtype=np.int32).reshape(shape)}
    try:
        for term in reversed(pending):
            if term.const:
                array = term.const.array
                values[term] = (
                    np.array(_fixed(array.tolist(), sizes), term.dtype) if term.const.symbolic else array
                )
            elif term not in values:
                values[term] = FUNCTIONS[term.op](
                    *[values[x] for x in term.inputs], **_fixed(term.settings, sizes)
                )
    except (ValueError, TypeError, IndexError, Problem):
        # The steps need larger sizes.
        return None
    return values[source], np.asarray(values[result])
