"""The former home of these names."""

from netc.runtime.weights.comparison import compare
from netc.runtime.weights.renames import Renames

__all__ = ["Renames", "compare"]
