"""Migrates metadata of format 1, so that its models give the answers that they gave."""

from collections.abc import Mapping
from typing import Any

from netc.runtime.schema.scaling import ANY
from netc.spec.ir.dims import Shape
from netc.spec.ir.task import class_axis

_KINDS = {"cross_entropy": "classes", "binary_cross_entropy": "labels", "binary_logits": "labels"}


def migrated(found: dict[str, Any], outputs: Mapping[str, Shape]) -> dict[str, Any]:
    """The keys of format 2 from those of format 1. A weights file has no `outputs`."""
    found = found | {"scaling": {ANY: {"kind": "format1"}}}
    if not outputs:
        return found
    if objective := found.get("objective"):
        loss, output = objective["loss"], objective["output"]
        kind = _KINDS.get(loss, "values")
        settings = {name: objective[name] for name in ("ignore", "smoothing") if kind == "classes"}
        squashed = {"classes": "softmax", "labels": "sigmoid"}.get(kind, "none")
        task = {"target": objective["target"], "ignore": objective["ignore"], "indices": kind == "classes"}
        task |= {"loss": loss, "settings": settings}
        task["activation"] = squashed if objective["probabilities"] else "none"
    else:
        output, scores = next(iter(outputs)), found.get("scores", "")
        kind = "classes" if scores == "probabilities" else _KINDS.get(scores, "values")
        task = {"activation": "softmax" if scores == "probabilities" else "none"}
    axis = class_axis(outputs[output])
    if kind != "classes" and axis is not None and not isinstance(outputs[output][axis], int):
        axis = None
    return found | {"task": task | {"kind": kind, "output": output, "axis": axis}}
