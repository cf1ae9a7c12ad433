"""From a checked net to graphs that are ready to emit, for each target."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Literal

from netc.compiler.passes.modes import resolve
from netc.compiler.passes.recurrence_fusion import fuse_recurrence
from netc.compiler.passes.rewrite import expand
from netc.compiler.passes.scans import prune_scans, unreshaped, unroll_scans
from netc.compiler.passes.simplify import fold_into_weights, simplify
from netc.compiler.targets.portable import avoid_slow_operators
from netc.compiler.training import graphs
from netc.compiler.training.optimizers import Optimizer
from netc.spec.ir.graph import Graph, trace
from netc.spec.ir.net import CheckedNet
from netc.spec.ir.primitives.convolution import Conv
from netc.spec.ir.primitives.leaves import scalar
from netc.spec.ir.primitives.reductions import Average
from netc.spec.support.pauses import without_collection

if TYPE_CHECKING:
    from netc.compiler.targets.cpu.conv.methods import Timer

Target = Literal["portable", "cpu", "cuda"]


def inference_graph(
    net: CheckedNet, target: Target = "portable", batch: int = 1, timer: Timer | None = None
) -> Graph:
    """`batch` is the size to tune for; the graph's stays symbolic."""
    return lower(forward_graph(net), target, tuning_sizes(net, batch), timer)


def gradient_graph(
    net: CheckedNet,
    frozen: Collection[str] = (),
    wrt: Sequence[str] = (),
    target: Target = "portable",
    batch: int = 1,
    timer: Timer | None = None,
) -> Graph:
    return lower(graphs.gradient(net, frozen, wrt), target, tuning_sizes(net, batch), timer)


def step_graph(
    net: CheckedNet,
    optimizer: Optimizer,
    frozen: Collection[str] = (),
    target: Target = "portable",
    batch: int = 1,
    timer: Timer | None = None,
) -> Graph:
    return lower(graphs.step(net, optimizer, frozen), target, tuning_sizes(net, batch), timer)


@without_collection()
def forward_graph(net: CheckedNet, with_loss: bool = False) -> Graph:
    """The net in inference mode, not yet lowered. `loss.count` is how many values the first loss averages."""
    graph = Graph(net.name, net.inputs, net.outputs)
    if with_loss and net.loss is not None:
        counts = [node.inputs[1] for node in trace([net.loss]) if isinstance(node.op, Average)]
        examples = next(iter(net.inputs.values())).shape[:1] or (1,)
        extras = {"loss": net.loss, "loss.count": counts[0] if counts else scalar(examples[0])}
        graph = Graph(net.name, net.inputs | net.targets, net.outputs | extras)
    return fold_into_weights(resolve(graph, training=False))


def tuning_sizes(net: CheckedNet, batch: int) -> dict[str, int]:
    return {net.batch: batch} if net.batch else {}


@without_collection()
def lower(
    graph: Graph, target: Target, sizes: Mapping[str, int], timer: Timer | None = None, threads: int = 2
) -> Graph:
    """`sizes` holds the values that symbolic sizes are expected to have."""
    if target == "cpu":
        from netc.compiler.targets.cpu.lowering import lower_for_cpu

        graph = lower_for_cpu(graph, sizes, timer, threads)
    elif target == "portable":
        graph = avoid_slow_operators(graph)
    return finish(fuse_recurrence(graph, target))


def finish(graph: Graph) -> Graph:
    """Leaves only primitives that can be emitted as ONNX."""
    graph = expand(graph, lambda node: node.op.has("expand") and not node.op.emits(node))
    return simplify(unroll_scans(prune_scans(graph)))


def bare_outputs(graph: Graph) -> Graph:
    """For a caller that wants only the outputs' numbers, in whatever shape."""
    return Graph(graph.name, graph.inputs, {name: unreshaped(value) for name, value in graph.outputs.items()})


def blocked_sizes(net: CheckedNet) -> list[str]:
    """The symbolic image sizes that keep convolutions from their faster lowerings on a CPU."""
    roots = [*net.outputs.values(), *([net.loss] if net.loss else [])]
    sizes = [size for node in trace(roots) if isinstance(node.op, Conv) for size in node.inputs[0].shape[2:]]
    return [
        name for name in net.symbols if any(name in size.names for size in sizes if not isinstance(size, int))
    ]
