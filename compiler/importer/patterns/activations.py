"""Finds activations by what they compute, since each has many spellings.

Any run of elementwise steps on one tensor is a function of one number. It is tried on a row of probes, and
where the results are those of a known activation, that takes its place: `x * (erf(x / 1.414) + 1) * 0.5`
becomes `gelu`.
"""

from functools import cache
from typing import Any

import numpy as np

from netc.compiler.importer.graph.evaluation import ELEMENTWISE
from netc.compiler.importer.graph.terms import Rule, Term, Uses, call

_FAR = np.geomspace(8, 1e9, 24)
_PROBES = np.concatenate([-_FAR, np.arange(-40, 41) / 5, _FAR])
_KNOWN: list[tuple[str, dict[str, Any]]] = [
    *[(name, {}) for name in ("relu", "relu6", "silu", "mish", "hardswish", "sigmoid")],
    ("hardsigmoid", {"slope": 1 / 6, "offset": 0.5}),
    ("hardsigmoid", {"slope": 0.2, "offset": 0.5}),
    ("gelu", {"approximate": "none"}),
    ("gelu", {"approximate": "tanh"}),
]
# How many steps back an activation may start.
_REACH = 10


@cache
def _known_curves() -> np.ndarray:
    return np.stack([ELEMENTWISE[name](_PROBES, **settings) for name, settings in _KNOWN])


def activations() -> Rule:
    # For each term, its values at the probes as a function of each earlier term that alone decides it.
    curves: dict[Term, dict[Term, np.ndarray]] = {}

    def traced(term: Term) -> dict[Term, np.ndarray]:
        tensors = [curves.get(x, {}) | {x: _PROBES} for x in term.inputs if x.number is None]
        found = {}
        for root in list(tensors[0])[-_REACH:] if tensors else []:
            if all(root in known for known in tensors):
                each = iter(tensors)
                values = [next(each)[root] if x.number is None else np.array(x.number) for x in term.inputs]
                found[root] = ELEMENTWISE[term.op](*values, **term.settings)
        return found

    def rule(term: Term, uses: Uses) -> Term | None:
        if term.op not in ELEMENTWISE or any(x.dtype != "float32" for x in (term, *term.inputs)):
            return None
        with np.errstate(all="ignore"):
            curves[term] = traced(term)
            for root, values in curves[term].items():
                # A bound that is only near 0 is there to keep a division safe, so 0 must be met exactly.
                same = np.isclose(values, _known_curves(), rtol=2e-6, atol=2e-6 * (_PROBES != 0)).all(1)
                if same.any() and root.types == term.types:
                    name, settings = _KNOWN[same.argmax()]
                    layer = call(name, root, **settings)
                    curves[layer] = curves[term]
                    return layer
        return None

    return rule
