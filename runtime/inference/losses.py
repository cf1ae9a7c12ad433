"""The loss of a model that holds none, such as an ONNX file or an ensemble: its loss layer, applied again."""

from functools import cache
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from netc.runtime.backend.engine import Engine
from netc.runtime.backend.session import Session
from netc.spec.diagnostics.diagnostic import Problem
from netc.spec.ir.dims import symbol
from netc.spec.ir.graph import DType, Graph, Value
from netc.spec.ir.primitives.leaves import Input, scalar
from netc.spec.ir.primitives.reductions import Average
from netc.spec.ir.task import Task, class_axis
from netc.spec.layers import LAYERS
from netc.spec.layers.base import Loss, Site
from netc.spec.support.errors import NetcError


class _CheckedSite:
    """The checker has seen this layer already, and the data has been checked against its ranges."""

    def require_range(self, *_: object, **__: object) -> None:
        pass

    warn = require_range


class LossLayer:
    def __init__(self, task: Task) -> None:
        self._task = task
        self._session = cache(self._build)

    def __call__(self, prediction: NDArray[Any], target: NDArray[Any]) -> tuple[float, float]:
        """The mean loss, and how many values it is the mean of. `prediction` is what the layer reads."""
        axis = class_axis(prediction.shape) if self._task.axis is not None else None
        shape = tuple(size if at == axis else symbol(f"S{at}") for at, size in enumerate(prediction.shape))
        sizes = [size for at, size in enumerate(prediction.shape) if at != axis or not self._task.indices]
        arrays = {"prediction": prediction.astype(np.float32), "target": target.reshape(sizes)}
        results = self._session(shape, target.dtype.name).run(arrays)
        return float(results["loss"]), float(results["count"])

    def _build(self, shape: tuple[Any, ...], dtype: DType) -> Session:
        task = self._task
        sizes = tuple(size for size in shape if not (task.indices and isinstance(size, int)))
        inputs = {
            "prediction": Input("prediction", "float32", shape)(),
            "target": Input("target", dtype, sizes)(),
        }
        layer = LAYERS.get(task.loss or "")
        try:
            if layer is None or not issubclass(layer, Loss):
                raise TypeError(task.loss)
            loss = layer(**task.settings).apply(cast(Site, _CheckedSite()), *inputs.values())
        except (TypeError, ValidationError, Problem) as error:
            raise NetcError(
                f"this netc cannot compute the model's loss, `{task.loss}`", "upgrade netc"
            ) from error
        assert isinstance(loss, Value)
        count = loss.node.inputs[1] if isinstance(loss.op, Average) else scalar(shape[0])
        graph = Graph("loss", inputs, {"loss": loss, "count": count})
        return Engine(threads=1).session(graph, {})
