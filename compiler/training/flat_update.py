"""The optimizer's graphs over flat buffers of [rows, width], as the trainer runs them."""

from collections.abc import Callable, Sequence

from netc.compiler.training.optimizers import Optimizer
from netc.spec.diagnostics.source import Source, Span
from netc.spec.ir.graph import Graph, Value, made_by
from netc.spec.ir.net import Step
from netc.spec.ir.primitives.leaves import Input
from netc.spec.ir.primitives.reductions import total
from netc.spec.ir.primitives.scan import scan

# Names the nodes, for profiles.
_OPTIMIZER = Step("operator", "optimizer", "optimizer", Span(Source("", ""), 0, 0), None, [])


def _buffers(names: Sequence[str], shape: tuple[int, int]) -> dict[str, Value]:
    return {name: Input(name, "float32", shape)() for name in names}


def _map(
    function: Callable[[list[Value]], list[Value]], tensors: list[Value], by_rows: bool
) -> Sequence[Value]:
    return scan(lambda _, rows: ([], function(rows)), [], tensors)[1] if by_rows else function(tensors)


def clipping_graph(optimizer: Optimizer, shape: tuple[int, int], shards: int, by_rows: bool) -> Graph:
    """From `gradient0`, `gradient1`, ... to the `factor` that clips their sum."""
    inputs = _buffers([f"gradient{shard}" for shard in range(shards)], shape)
    (squares,) = _map(
        lambda parts: [total(sum(parts[1:], parts[0]) ** 2, [-1])], list(inputs.values()), by_rows
    )
    return Graph("clipping", inputs, {"factor": optimizer.clipping(total(squares))})


def update_graph(optimizer: Optimizer, shape: tuple[int, int], shards: int, by_rows: bool) -> Graph:
    """From the shards' gradients, `weights` and each slot to `next.weights` and each next slot."""
    names = ["weights", *optimizer.slots]
    buffers = _buffers([*names, *[f"gradient{shard}" for shard in range(shards)]], shape)
    step, lr, factor = (
        Input("step", "int64", ())(),
        Input("lr", "float32", ())(),
        Input("factor", "float32", ())(),
    )

    def update(tensors: list[Value]) -> list[Value]:
        g = sum(tensors[len(names) + 1 :], tensors[len(names)])
        state = dict(zip(optimizer.slots, tensors[1:], strict=False))
        weights, state = optimizer.update(
            tensors[0], g if optimizer.clip is None else g * factor, state, step, lr
        )
        return [weights, *[state[slot] for slot in optimizer.slots]]

    with made_by(_OPTIMIZER):
        results = _map(update, list(buffers.values()), by_rows)
    outputs = {f"next.{name}": value for name, value in zip(names, results, strict=True)}
    return Graph("update", buffers | {"step": step, "lr": lr, "factor": factor}, outputs)
