"""One rule for each ONNX operator, which says it in the language. To add an operator, add a function."""

from netc.compiler.importer.operators import (
    arithmetic,
    indexing,
    loops,
    norms,
    products,
    recurrent,
    shapes,
    spatial,
)
from netc.compiler.importer.operators.table import RULES, Operands

__all__ = [
    "RULES",
    "Operands",
    "arithmetic",
    "indexing",
    "loops",
    "norms",
    "products",
    "recurrent",
    "shapes",
    "spatial",
]
