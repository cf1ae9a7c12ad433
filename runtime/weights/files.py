"""The former home of these names."""

from netc.runtime.weights.formats.base import Entry
from netc.runtime.weights.formats.safetensors import WeightFile, write_weight_file

__all__ = ["Entry", "WeightFile", "write_weight_file"]
