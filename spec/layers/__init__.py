"""The built-in layers. Defining a subclass of Layer with a `name` adds it to LAYERS."""

# The order is that of the reference.
# isort: off
from netc.spec.layers.base import LAYERS, Layer
from netc.spec.layers import (
    weighted,
    pools,
    norms,
    activations,
    combining,
    shapes,
    recurrent,
    attention,
    noise,
    augment,
    losses,
)

__all__ = [
    "LAYERS",
    "Layer",
    "activations",
    "attention",
    "augment",
    "combining",
    "losses",
    "noise",
    "norms",
    "pools",
    "recurrent",
    "shapes",
    "weighted",
]
