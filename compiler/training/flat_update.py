"""The optimizer's graphs over flat buffers of [rows, width], which hold all weights at once."""

from collections.abc import Callable, Sequence

from netc.compiler.training.names import next_name
from netc.compiler.training.optimizers import AVERAGE, Optimizer
from netc.spec.diagnostics.source import Source, Span
from netc.spec.ir.graph import Graph, Type, Value, made_by
from netc.spec.ir.net import Step
from netc.spec.ir.primitives.leaves import Input
from netc.spec.ir.primitives.reductions import total
from netc.spec.ir.primitives.scan import scan

# Names the nodes, for profiles.
_OPTIMIZER = Step("operator", "optimizer", "optimizer", Span(Source("", ""), 0, 0), None, [])


def gradient_inputs(shards: int) -> list[str]:
    return [f"gradient{shard}" for shard in range(shards)]


def _buffers(names: Sequence[str], type: Type) -> dict[str, Value]:
    return {name: Input(name, *type)() for name in names}


def _map(
    function: Callable[[list[Value]], list[Value]], tensors: list[Value], by_rows: bool
) -> Sequence[Value]:
    return scan(lambda _, rows: ([], function(rows)), [], tensors)[1] if by_rows else function(tensors)


def clipping_graph(optimizer: Optimizer, type: Type, shards: int, by_rows: bool) -> Graph:
    """From the shards' gradients to the `factor` that clips their sum."""
    inputs = _buffers(gradient_inputs(shards), type)
    (squares,) = _map(
        lambda parts: [total(sum(parts[1:], parts[0]) ** 2, [-1])], list(inputs.values()), by_rows
    )
    return Graph("clipping", inputs, {"factor": optimizer.clipping(total(squares))})


def update_graph(optimizer: Optimizer, type: Type, shards: int, by_rows: bool) -> Graph:
    """From the shards' gradients, `weights` and each slot to the next weights and slots."""
    names = ["weights", *optimizer.slots]
    buffers = _buffers([*names, *gradient_inputs(shards)], type)
    scalars = _buffers(["step"], ("int64", ())) | _buffers(["lr", "factor"], (type[0], ()))

    def update(tensors: list[Value]) -> list[Value]:
        g = sum(tensors[len(names) + 1 :], tensors[len(names)])
        if optimizer.clip is not None:
            g = g * scalars["factor"]
        state = dict(zip(optimizer.slots, tensors[1:], strict=False))
        weights, state = optimizer.update(tensors[0], g, state, scalars["step"], scalars["lr"])
        return [weights, *[state[slot] for slot in optimizer.slots]]

    with made_by(_OPTIMIZER):
        results = _map(update, list(buffers.values()), by_rows)
    return Graph("update", buffers | scalars, dict(zip(map(next_name, names), results, strict=True)))


def average_graph(optimizer: Optimizer, type: Type) -> Graph:
    """From the running `statistics` and their moving average to the next average."""
    inputs = _buffers([AVERAGE, "statistics"], type) | _buffers(["step"], ("int64", ()))
    with made_by(_OPTIMIZER):
        return Graph("average", inputs, {next_name(AVERAGE): optimizer.averaged(*inputs.values())})
