"""The built-in layers. Defining a subclass of Layer with a `name` adds it to LAYERS."""

from importlib import import_module

from netc.spec.layers.base import LAYERS, Layer

# The modules that define layers, in the order of the reference.
FAMILIES = [
    import_module(f"{__name__}.{name}")
    for name in (
        "weighted",
        "tensors",
        "spatial.pools",
        "spatial.resizing",
        "norms",
        "activations",
        "combining",
        "reductions",
        "logic",
        "shapes",
        "indexing",
        "recurrent",
        "attention",
        "positions",
        "noise",
        "augment",
        "losses.classes",
        "losses.labels",
        "losses.values",
        "losses.ctc",
    )
]

__all__ = ["FAMILIES", "LAYERS", "Layer"]
